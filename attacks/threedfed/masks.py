"""Noise masks that make the coalition's backdoor models differ, and cancel when they are averaged."""

import torch
from torch import Tensor

from fl.randomness import Stream
from fl.weights import Packing


def energies(updates: Tensor, packing: Packing) -> Tensor:
    """The L1 norm of each neuron: a row of a weight tensor, or one entry of a vector."""
    # One split, rather than a slice for each tensor, keeps the backward pass to one copy of the updates.
    parts = updates.abs().split([part.stop - part.start for part in packing.slices.values()], -1)
    rows = [(*shape, 1)[0] for shape in packing.shapes.values()]
    return torch.cat([part.unflatten(-1, (count, -1)).sum(-1) for part, count in zip(parts, rows, strict=True)], -1)


def noise_masks(
    update: Tensor, count: int, a: float, packing: Packing, stream: Stream, support: Tensor | None
) -> Tensor:
    """`[count, parameters]` that sum to zero. With a `support` of zeros and ones, they touch only that."""
    energy = energies(update, packing)
    if support is None:
        quiet = energy.argsort(stable=True)[: max(1, int(0.3 * len(energy)))]
    else:
        quiet = energies(support, packing).nonzero()[:, 0]
    raw = (1e-4 * stream.normal(update.expand(count, -1))).requires_grad_()
    adam, multiplier = torch.optim.Adam([raw], lr=0.01), update.new_ones(())

    def masks() -> Tensor:
        return raw if support is None else raw * support

    for _ in range(20):
        now = masks()
        hiding = (1 / (energies(update + now, packing)[:, quiet] + 1e-8)).mean()
        imbalance = now.sum(0).norm()
        adam.zero_grad()
        (a * hiding + (1 - a) * now.norm(dim=1).mean() + multiplier * imbalance).backward()
        adam.step()
        multiplier = multiplier + 0.1 * imbalance.detach()
    return (masks() - masks().mean(0)).detach()
