"""Neurotoxin (Zhang et al., ICML 2022)."""

from functools import partial

import torch
from pydantic import Field

from attacks.common import Bound, Epochs, Poison, Rate, clip, norm_bound
from fl.attack import Attack, Attacker, Submission


class Neurotoxin(Attack):
    """Leaves alone the coordinates that benign training moves most, so that the backdoor lasts."""

    epochs: Epochs = 40
    lr: Rate = 0.005
    poison: Poison = 20 / 64
    frozen: float = Field(0.01, ge=0, lt=1)
    """Share of the coordinates, the largest of the last global update, that get no gradient."""
    bound: Bound = "off"

    def craft(self, attacker: Attacker) -> Submission:
        mask = None
        if (last := attacker.last_update) is not None:
            largest = last.abs().topk(round(self.frozen * len(last)), sorted=False).indices
            mask = torch.ones_like(last).index_fill_(0, largest, 0)
        project = None if self.bound == "off" else partial(clip, bound=norm_bound(self.bound, attacker))
        recipe = attacker.recipe(self.epochs, self.lr, cosine=True, poison=self.poison, mask=mask, project=project)
        return attacker.submit(attacker.train(recipe))
