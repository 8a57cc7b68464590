"""Inference that computes only what differs from the pass before it.

A patch on the images changes only the pixels near it in the early layers, and a change to one layer's weights leaves
the layers before it as they were. The kernel computes each pixel on its own, so the results are the same to the bit.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fl.vision.lanes.layer import Layer

Changed = frozenset[int] | None
"""The pixels of feature maps that may differ from the last pass's. None is all of them."""


class _Kept(NamedTuple):
    weights: bytes
    out: np.ndarray


class LastPass:
    """The input and each layer's output, which the next pass overwrites. A pass must use each layer once."""

    def __init__(self) -> None:
        self._images: np.ndarray | None = None
        self._kept: dict[Layer, _Kept] = {}

    def begin(self, images: np.ndarray) -> Changed:
        """Start the next pass on `[images, channels, height, width]`, which must then stay as they are."""
        before, self._images = self._images, images
        if before is None or before.shape != images.shape:
            self._kept.clear()
            return None
        differs = (before != images).any(axis=(0, 1))
        return frozenset(np.flatnonzero(differs).tolist())

    def infer(
        self, layer: Layer, x: np.ndarray, skip: np.ndarray | None, relu: bool, in_x: Changed, in_skip: Changed
    ) -> tuple[np.ndarray, Changed]:
        """The layer's output and what has changed in it, given what has in its operands."""
        weights = layer.weight_bytes()
        kept = self._kept.get(layer)
        out = kept.out if kept else layer.empty_output(x)
        self._kept[layer] = _Kept(weights, out)
        if kept is None or kept.weights != weights or in_x is None or in_skip is None:
            layer.infer(x, skip, relu, out)
            return out, None
        changed, pixels = _spread(layer, in_x, in_skip)
        if changed:
            layer.infer(x, skip, relu, out, pixels)
        return out, changed


@lru_cache(maxsize=256)
def _spread(layer: Layer, in_x: frozenset[int], in_skip: frozenset[int]) -> tuple[frozenset[int], np.ndarray]:
    """The output pixels that those reach, as a set and in order."""
    reads_a_change = np.isin(layer.sources, list(in_x)).any(axis=1)
    reached = in_skip.union(np.flatnonzero(reads_a_change).tolist())
    return reached, np.array(sorted(reached), np.uint32)
