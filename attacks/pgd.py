"""Projected gradient descent (Wang et al., NeurIPS 2020)."""

from functools import partial

from attacks.common import Bound, Epochs, Poison, Rate, Scale, clip, norm_bound, scale_factor
from fl.attack import Attack, Attacker, Submission


class Pgd(Attack):
    """Poisoned training that stays within a ball around the global model."""

    epochs: Epochs = 5
    lr: Rate = 0.01
    poison: Poison = 20 / 64
    bound: Bound = "benign"
    scale: Scale = 1.0

    def craft(self, attacker: Attacker) -> Submission:
        project = partial(clip, bound=norm_bound(self.bound, attacker))
        trained = attacker.train(attacker.recipe(self.epochs, self.lr, poison=self.poison, project=project))
        update = scale_factor(self.scale, attacker, self.budget) * (trained.params - attacker.model.params)
        return Submission(update, trained.buffers)
