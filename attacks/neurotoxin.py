"""Neurotoxin (Zhang et al., ICML 2022)."""

from functools import partial

import torch
from pydantic import Field
from torch import Tensor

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
        if attacker.last_update is not None:
            mask = self._gradient_mask(attacker.last_update)
        project = None
        if self.bound != "off":
            project = partial(clip, bound=norm_bound(self.bound, attacker))
        recipe = attacker.recipe(self.epochs, self.lr, cosine=True, poison=self.poison, mask=mask, project=project)
        return attacker.submit(attacker.train(recipe))

    def _gradient_mask(self, last_update: Tensor) -> Tensor:
        """0 for the frozen coordinates, 1 for the rest."""
        count = round(self.frozen * len(last_update))
        largest = last_update.abs().topk(count, sorted=False).indices
        return torch.ones_like(last_update).index_fill_(0, largest, 0)
