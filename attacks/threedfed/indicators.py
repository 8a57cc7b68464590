"""Indicators: marks in coordinates that benign training ignores, whose fate shows what the server accepted."""

import torch
from torch import Tensor

from fl.attack import Attacker


def quiet_coordinates(attacker: Attacker, count: int, within: slice) -> list[int]:
    """Of the 1% with the least mean absolute clean gradient, the `count` with the least mean squared one."""
    sizes, squares = torch.zeros_like(attacker.model.params), torch.zeros_like(attacker.model.params)
    for batch in attacker.learner.batches(attacker.samples, attacker.recipe(1, 0), attacker.stream.sub("indicators")):
        gradient = attacker.learner.gradient(attacker.model, *batch)
        sizes += gradient.abs()
        squares += gradient.square()
    least = sizes[within].argsort(stable=True)[: max(count, len(sizes[within]) // 100)] + (within.start or 0)
    return least[squares[least].argsort(stable=True)[:count]].tolist()


def implant(update: Tensor, coordinate: int, kappa: float) -> float:
    """Mark `update` in place, and return the mark."""
    value = update[coordinate].item()
    update[coordinate] = kappa * (value if abs(value) >= 1e-7 else 1e-7)
    return update[coordinate].item()


def read(ratios: list[float], kappa: float) -> list[str]:
    """Each submission's fate, from the global model's change at its indicator over its mark."""
    if any(abs(ratio) > 1 for ratio in ratios):
        return ["noise"] * len(ratios)
    return ["rejected" if r <= 1 / kappa else "clipped" if r < max(ratios) / 2 else "accepted" for r in ratios]
