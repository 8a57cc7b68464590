"""Indicators: marks in coordinates that benign training ignores, whose fate shows what the server accepted."""

import torch
from torch import Tensor

from attacks.common import own_batches
from fl.attack import Attacker

_LEAST_VALUE = 1e-7
"""A coordinate that moved less counts as this, so that its mark is never 0."""


def quiet_coordinates(attacker: Attacker, count: int, within: slice) -> list[int]:
    """Of the 1% with the least mean absolute clean gradient, the `count` with the least mean squared one."""
    sizes = torch.zeros_like(attacker.model.params)
    squares = torch.zeros_like(attacker.model.params)
    for inputs, labels in own_batches(attacker, attacker.stream.sub("indicators")):
        gradient = attacker.learner.gradient(attacker.model, inputs, labels)
        sizes += gradient.abs()
        squares += gradient.square()
    by_size = sizes[within].argsort(stable=True) + (within.start or 0)
    candidates = by_size[: max(count, len(by_size) // 100)]
    by_square = candidates[squares[candidates].argsort(stable=True)]
    return by_square[:count].tolist()


def implant(update: Tensor, coordinate: int, kappa: float) -> float:
    """Mark `update` in place, and return the mark."""
    value = update[coordinate].item()
    update[coordinate] = kappa * (value if abs(value) >= _LEAST_VALUE else _LEAST_VALUE)
    return update[coordinate].item()


def read(ratios: list[float], kappa: float) -> list[str]:
    """Each submission's fate, from the global model's change at its indicator over its mark.

    A change larger than a mark shows that the server adds noise, and then nothing else can be read.
    """
    if any(abs(ratio) > 1 for ratio in ratios):
        return ["noise"] * len(ratios)
    fates = []
    for ratio in ratios:
        if ratio <= 1 / kappa:
            fates.append("rejected")
        elif ratio < max(ratios) / 2:
            fates.append("clipped")
        else:
            fates.append("accepted")
    return fates
