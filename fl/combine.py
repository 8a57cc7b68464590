"""The tensor algebra that defenses share. Rows are clients."""

import numpy as np
import torch
from torch import Tensor

from fl.defense import Round, Step

_BLOCK = 1 << 16
"""Numbers that are widened to float64 at a time, few enough to stay in the cache."""


def _blocks(rows: Tensor) -> tuple[Tensor, ...]:
    return rows.split(max(512, _BLOCK // len(rows)), dim=1)


def gram(rows: Tensor) -> Tensor:
    """All dot products, in float64, where no finite update overflows and near ones keep their distance."""
    total = torch.zeros(len(rows), len(rows), dtype=torch.float64)
    for block in _blocks(rows):
        wide = block.double()
        total.addmm_(wide, wide.T)
    return total


def norms(rows: Tensor) -> Tensor:
    return torch.stack([block.double().norm(dim=1) for block in _blocks(rows)]).norm(dim=0)


def cosines(rows: Tensor) -> Tensor:
    products = gram(rows)
    lengths = products.diagonal().sqrt()
    return products / (lengths[:, None] * lengths + 1e-12)


def cosines_to(rows: Tensor, other: Tensor) -> Tensor:
    return rows.double() @ other.double() / (norms(rows) * other.double().norm() + 1e-12)


def squared_distances(rows: Tensor) -> Tensor:
    products = gram(rows)
    return (products.diagonal()[:, None] + products.diagonal() - (products + products.T)).clamp(min=0)


def manhattan_distances(rows: Tensor) -> Tensor:
    upper = torch.zeros(len(rows), len(rows), dtype=torch.float64)
    first, second = torch.triu_indices(len(rows), len(rows), 1)
    upper[first, second] = sum(torch.pdist(block.double(), 1) for block in _blocks(rows))
    return upper + upper.T


def kth_smallest(rows: Tensor, k: int) -> Tensor:
    """Along the first dimension, counting from 1."""
    return _sorted(rows)[k - 1]


def _sorted(rows: Tensor) -> Tensor:
    # NumPy sorts short columns several times faster than torch.
    return torch.from_numpy(np.sort(rows.numpy(), axis=0))


def median(rows: Tensor) -> Tensor:
    """Along the first dimension. With an even count, the mean of the middle two, unlike `torch.median`."""
    ordered = _sorted(rows)
    return ordered[(len(rows) - 1) // 2] / 2 + ordered[len(rows) // 2] / 2


def clip_factors(lengths: Tensor, bound: Tensor | float) -> Tensor:
    """What shrinks vectors of those lengths to at most `bound`."""
    return torch.where(lengths > bound, bound / lengths, 1.0)


def weighted_step(round: Round, weights: Tensor, scales: Tensor | float = 1.0) -> Step:
    """The weighted mean. `scales` multiply the updates alone, so that variances stay positive."""
    shares = weights.double() / weights.sum()
    return Step((shares * scales).float() @ round.updates, shares.float() @ round.buffers)


def clipped_step(round: Round, weights: Tensor, bound: Tensor | float, noise: float = 0) -> Step:
    """The weighted mean of the updates shrunk to `bound`, plus Gaussian noise of `noise * bound` on each parameter."""
    update, buffers = weighted_step(round, weights, clip_factors(norms(round.updates), bound))
    return Step(update + noise * bound * round.stream.normal(update) if noise else update, buffers)


def median_step(round: Round) -> Step:
    return Step(median(round.updates), median(round.buffers))


def trimmed_step(round: Round, share: float) -> Step:
    """For each coordinate, the mean without `floor(share * n)` values at each end."""
    cut = int(share * len(round) + 1e-9)
    middles = (_sorted(rows)[cut : len(round) - cut] for rows in (round.updates, round.buffers))
    return Step(*((middle / len(middle)).sum(0) for middle in middles))


def chosen(rows: Tensor, count: int) -> Tensor:
    """A mask over `count` clients, from row numbers."""
    return torch.zeros(count, dtype=torch.bool).index_fill_(0, rows, True)
