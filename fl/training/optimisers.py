"""How a client turns a gradient into a change of its flat parameters."""

from typing import Protocol

import torch
from torch import Tensor

from fl.recipes import Recipe


class Optimiser(Protocol):
    """It changes its tensors only in place, and reads nothing back from their device."""

    state: Tensor
    """All that it carries from one step to the next. Zeros are a fresh start."""

    def step(self, params: Tensor, gradient: Tensor, rate: Tensor) -> None:
        """Change `params` in place. It may use up `gradient`."""


class Sgd:
    """With momentum and an L2 penalty, as `torch.optim.SGD`."""

    def __init__(self, recipe: Recipe, params: Tensor) -> None:
        self._recipe = recipe
        self.state = torch.zeros_like(params)

    def step(self, params: Tensor, gradient: Tensor, rate: Tensor) -> None:
        if self._recipe.weight_decay:
            gradient.add_(params, alpha=self._recipe.weight_decay)
        if self._recipe.mask is not None:  # after the penalty, so that masked coordinates do not move at all
            gradient.mul_(self._recipe.mask)
        velocity = self.state
        torch.add(gradient, velocity, alpha=self._recipe.momentum, out=velocity)
        params.addcmul_(velocity, rate, value=-1)


def optimiser_for(recipe: Recipe, params: Tensor) -> Optimiser:
    return Sgd(recipe, params)
