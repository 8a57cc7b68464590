"""The tensor algebra that defenses share. Rows are clients."""

import numpy as np
import torch
from torch import Tensor

from fl.defense import Round, Step

_BLOCK = 1 << 16
"""Numbers that are widened to float64 at a time, few enough to stay in the cache."""
_LEAST_BLOCK_WIDTH = 512
_TINY = 1e-12
"""Added to a product of norms, so that the cosine with a zero vector is 0."""


def _blocks(rows: Tensor) -> tuple[Tensor, ...]:
    """The columns in groups, each with all the rows."""
    return rows.split(max(_LEAST_BLOCK_WIDTH, _BLOCK // len(rows)), dim=1)


def gram(rows: Tensor) -> Tensor:
    """All dot products, `[clients, clients]`.

    They are in float64, where no finite update overflows and near ones keep their distance.
    """
    total = torch.zeros(len(rows), len(rows), dtype=torch.float64)
    for block in _blocks(rows):
        wide = block.double()
        total.addmm_(wide, wide.T)
    return total


def norms(rows: Tensor) -> Tensor:
    """Each row's L2 norm, `[clients]` in float64."""
    by_block = [block.double().norm(dim=1) for block in _blocks(rows)]
    return torch.stack(by_block).norm(dim=0)


def cosines(rows: Tensor) -> Tensor:
    """Of every pair, `[clients, clients]` in float64."""
    products = gram(rows)
    lengths = products.diagonal().sqrt()
    return products / (lengths[:, None] * lengths + _TINY)


def cosines_to(rows: Tensor, other: Tensor) -> Tensor:
    """Of each row with one vector, `[clients]` in float64."""
    return rows.double() @ other.double() / (norms(rows) * other.double().norm() + _TINY)


def squared_distances(rows: Tensor) -> Tensor:
    """Squared L2 distances, `[clients, clients]` in float64."""
    products = gram(rows)
    squares = products.diagonal()
    return (squares[:, None] + squares - (products + products.T)).clamp(min=0)


def manhattan_distances(rows: Tensor) -> Tensor:
    """L1 distances, `[clients, clients]` in float64."""
    upper = torch.zeros(len(rows), len(rows), dtype=torch.float64)
    first, second = torch.triu_indices(len(rows), len(rows), offset=1)
    upper[first, second] = sum(torch.pdist(block.double(), p=1) for block in _blocks(rows))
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
    """For each length, the factor, at most 1, that brings it within `bound`."""
    return torch.where(lengths > bound, bound / lengths, 1.0)


def weighted_step(round: Round, weights: Tensor, scales: Tensor | float = 1.0) -> Step:
    """The weighted mean. `scales` multiply the updates alone, so that variances stay positive."""
    shares = weights.double() / weights.sum()
    return Step((shares * scales).float() @ round.updates, shares.float() @ round.buffers)


def clipped_step(round: Round, weights: Tensor, bound: Tensor | float, noise: float = 0) -> Step:
    """The weighted mean of the updates shrunk to `bound`, plus Gaussian noise of `noise * bound` on each parameter."""
    update, buffers = weighted_step(round, weights, clip_factors(norms(round.updates), bound))
    if noise:
        update = update + noise * bound * round.stream.normal(update)
    return Step(update, buffers)


def median_step(round: Round) -> Step:
    """Each coordinate's median."""
    return Step(median(round.updates), median(round.buffers))


def trimmed_step(round: Round, share: float) -> Step:
    """For each coordinate, the mean without `floor(share * n)` values at each end."""
    cut = share_of(len(round), share)
    return Step(_trimmed_mean(round.updates, cut), _trimmed_mean(round.buffers, cut))


def _trimmed_mean(rows: Tensor, cut: int) -> Tensor:
    middle = _sorted(rows)[cut : len(rows) - cut]
    return (middle / len(middle)).sum(0)  # divided first, so that no sum of finite values overflows


def share_of(count: int, share: float) -> int:
    """`floor(share * count)` as it is on paper: in floats, 0.29 of 100 is just under 29."""
    return int(share * count + 1e-9)


def chosen(rows: Tensor, count: int) -> Tensor:
    """`[count]` booleans, true at those row numbers."""
    return torch.zeros(count, dtype=torch.bool).index_fill_(0, rows, True)
