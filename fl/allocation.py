"""Memory for large host tensors that is cheap to touch for the first time."""

import math
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20
_LEAST_FOR_HUGE_PAGES = 4 << 20
"""NumPy asks Linux for huge pages from this many bytes on."""


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """`torch.empty` on the host. If it is large, it is in huge pages where the system has them, or is recycled.

    glibc gets every large block anew from the kernel, and torch then pays a page fault for each 4 KiB. That takes
    several times as long as a sum or a copy that fills the block.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _LEAST_FOR_HUGE_PAGES:
        return torch.empty(shape, dtype=dtype)
    recycler = _recycler.get()
    block = recycler.lend(size) if recycler else torch.from_numpy(_new_block(size))
    return block.view(dtype).view(shape)


def _new_block(size: int) -> np.ndarray:
    """That many bytes. They are aligned, as torch's are, whose sums can round differently on memory that is not."""
    # Only whole huge pages can be had, so there is room for one more at each end. What is not touched costs nothing.
    room = np.empty(size + 2 * _HUGE_PAGE, np.uint8)
    start = -room.ctypes.data % _HUGE_PAGE
    return room[start : start + size]


class Recycler:
    """For work that needs blocks of the same few sizes again and again. Even huge pages are cleared before use.

    A block comes back only when no tensor or array refers to it, so whoever gets one may keep it.
    """

    def __init__(self) -> None:
        self._free: defaultdict[int, list[np.ndarray]] = defaultdict(list)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Within it, this thread's `empty` takes its large blocks from here."""
        token = _recycler.set(self)
        try:
            yield
        finally:
            _recycler.reset(token)

    def lend(self, size: int) -> Tensor:
        """That many bytes."""
        block = self._free[size].pop() if self._free[size] else _new_block(size)
        lent = block.view()  # the tensor's storage holds the only reference to it
        weakref.finalize(lent, Recycler._take_back, weakref.ref(self), block)
        return torch.from_numpy(lent)

    @staticmethod
    def _take_back(lender: "weakref.ref[Recycler]", block: np.ndarray) -> None:
        recycler = lender()
        if recycler:
            recycler._free[len(block)].append(block)

    def release(self) -> None:
        """Give the free blocks back to the system."""
        self._free.clear()


_recycler: ContextVar[Recycler | None] = ContextVar("recycler", default=None)


def copy_of(source: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A contiguous copy on the host, in memory from `empty`."""
    return empty(*source.shape, dtype=dtype or source.dtype).copy_(source)


def stacked(rows: list[np.ndarray], width: int, room_for: int = 0) -> Tensor:
    """`[rows, width]` in float32, in memory from `empty` for at least `room_for` rows. There may be no rows."""
    stack = empty(max(len(rows), room_for), width)[: len(rows)]
    if rows:
        np.stack(rows, out=stack.numpy())
    return stack
