"""Work on each column of `[clients, parameters]` alone, in blocks, so that no second copy of a round is needed."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fl.allocation import empty

_NUMBERS_AT_ONCE = 1 << 18
"""Few enough to stay in the cache."""
_WIDTH_STEP = 64
"""Sums over rows add in one order for columns that fill vector registers, and in another for those left over. So
blocks are multiples of four registers' width, and the last one takes the rest: each column then rounds as in the whole.
"""
_MOST_ROWS_BY_EXCHANGES = 24
_LEAST_COLUMNS_BY_EXCHANGES = 2048


def by_columns(reduce: Callable[[Tensor], Tensor], rows: Tensor, among: Tensor | None = None) -> Tensor:
    """`reduce(rows[among])`, for a function that makes one number of each column. By default all rows count."""
    if rows.dim() != 2:
        return reduce(rows if among is None else rows[among])
    count, columns = len(rows if among is None else among), rows.shape[1]
    steps = _NUMBERS_AT_ONCE // (max(1, count) * _WIDTH_STEP)
    width = _WIDTH_STEP * (steps | 1)  # odd, or else a column's values compete for one place in the cache
    starts = [block * width for block in range(max(1, columns // width))]

    result = None
    for start, stop in pairwise([*starts, columns]):
        block = rows[:, start:stop]
        reduced = reduce(block if among is None else block.index_select(0, among))
        if result is None:
            result = empty(columns, dtype=reduced.dtype)
        result[start:stop] = reduced
    assert result is not None
    return result


def sorted_columns(rows: Tensor, places: slice) -> Tensor:
    """Those rows of a copy that rises along the first dimension, with NaNs last. 0.0 and -0.0 count as one value."""
    # NumPy sorts short columns several times faster than torch, but still one column at a time.
    if rows.dim() != 2 or len(rows) > _MOST_ROWS_BY_EXCHANGES or rows.shape[1] < _LEAST_COLUMNS_BY_EXCHANGES:
        return torch.from_numpy(np.sort(rows.numpy(), axis=0)[places])
    ordered = list(rows.numpy())
    for low, high in _exchanges(len(rows)):
        # `fmin` passes over a NaN, and `maximum` keeps it.
        ordered[low], ordered[high] = np.fmin(ordered[low], ordered[high]), np.maximum(ordered[low], ordered[high])
    return torch.from_numpy(np.stack(ordered[places]))


@cache
def _exchanges(count: int) -> list[tuple[int, int]]:
    """Pairs of places which sort any `count` values, if each pair in turn is put in order: Batcher's odd-even merge."""
    pairs = []
    run = 1
    while run < count:  # merge sorted runs of that length, two by two
        gap = run
        while gap:
            for first in range(gap % run, count - gap, 2 * gap):
                for low in range(first, min(first + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        pairs.append((low, low + gap))
            gap //= 2
        run *= 2
    return pairs
