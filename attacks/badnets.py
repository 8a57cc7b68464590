"""BadNets (Gu et al., 2017)."""

from attacks.common import Epochs, Poison, Rate
from fl.attack import Attack, Attacker, Budget, Submission


class BadNets(Attack):
    """Poisoned training with no disguise: the plain control."""

    budget: Budget = 2
    epochs: Epochs = 5
    lr: Rate = 0.01
    poison: Poison = 20 / 64

    def craft(self, attacker: Attacker) -> Submission:
        recipe = attacker.recipe(self.epochs, self.lr, poison=self.poison)
        return attacker.submit(attacker.train(recipe))
