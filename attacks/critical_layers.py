"""Finding the layers that carry a backdoor (Zhuang et al., ICLR 2024), for BC-Layers and CovertLayers."""

from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from attacks.common import Epochs, Poison, Rate, honest_model
from fl.attack import Attack, Attacker
from fl.settings import Named
from fl.weights import Packing, Weights


def transplant(base: Weights, donor: Weights, names: list[str], packing: Packing, share: float = 1.0) -> Weights:
    """`base`, with `share * donor + max(0, 1 - share) * base` in the named tensors."""
    params = base.params.clone()
    for part in map(packing.slices.__getitem__, names):
        params[part] = share * donor.params[part] + max(0, 1 - share) * base.params[part]
    return Weights(params, base.buffers)


@dataclass(frozen=True)
class Analysis:
    proxies: Tensor
    """The clean proxies' parameters, `[proxies, parameters]`."""
    average: Weights
    poisoned: Weights
    success: float
    """The poisoned model's backdoor success rate."""
    ranked: list[str]
    """Weight tensors, the one whose loss hurts the backdoor most first."""
    critical: int
    """How many of those are critical."""


class CriticalLayerAttack(Attack):
    epochs: Epochs = 2
    lr: Rate = 0.1
    poison: Poison = 20 / 64
    proxies: int = Field(5, ge=2)
    """Clean models that stand in for the benign clients."""
    proxy_recipe: Named[Literal["own", "benign"]] = "own"
    """Proxies train at `epochs` and `lr` on the attacker's data, or as benign clients do on different attackers'."""
    coverage: float = Field(0.95, gt=0, le=1)
    """The critical layers give at least this share of the poisoned model's success."""

    def effort(self) -> float:
        return (self.proxies + 1) * self.epochs + 8

    def _proxy(self, attacker: Attacker, number: int) -> Weights:
        if self.proxy_recipe == "benign":
            return honest_model(attacker, f"proxy {number}", attacker.rank + number)
        return attacker.train(attacker.recipe(self.epochs, self.lr), f"proxy {number}")

    def analyse(self, attacker: Attacker) -> Analysis:
        layout = attacker.learner.layout
        params, buffers = map(torch.stack, zip(*(self._proxy(attacker, n) for n in range(self.proxies)), strict=True))
        average = Weights(params.mean(0), buffers.mean(0))
        poisoned = attacker.train(attacker.recipe(self.epochs, self.lr, poison=self.poison), start=average)
        success = attacker.success(poisoned)
        ranked = sorted(
            layout.matrices(),
            key=lambda name: attacker.success(transplant(poisoned, average, [name], layout.params)),
        )
        enough = (
            count
            for count in range(1, len(ranked))
            if attacker.success(transplant(average, poisoned, ranked[:count], layout.params)) >= self.coverage * success
        )
        return Analysis(params, average, poisoned, success, ranked, next(enough, len(ranked)))
