"""Feature maps in lanes, and the layers on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fl.vision.lanes.gradients import LayerPass, Operand, Origin, attached
from fl.vision.lanes.layer import Layer, as_array, as_tensor
from fl.vision.lanes.reuse import Changed, LastPass
from fl.vision.lanes.vectors import FEATURES, LANES


class Lanes:
    """Packs batches for one network, whose kernels lie channels-last and whose tensors change only in place."""

    def __init__(self, module: nn.Module, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self._shape, self._dtype, self.layer = shape, dtype, cache(Layer)
        kinds = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
        self._hooks = [getattr(layer, kind) for layer in module.modules() for kind in kinds]
        self.last_pass: LastPass | None = None

    @staticmethod
    def supports(module: nn.Module, dtype: torch.dtype) -> bool:
        """From 32 channels on, torch's own kernels fill the registers too."""
        needs = {"avx2", "fma"} if dtype == torch.float32 else {"avx512f", "avx512bf16"}
        widths = [layer.out_channels for layer in module.modules() if isinstance(layer, nn.Conv2d)]
        return needs <= FEATURES and all(width % 4 == 0 for width in widths) and min(widths) < 32

    def suit(self, x: Tensor) -> bool:
        if x.shape[1:] != self._shape or any(self._hooks):  # a hook expects plain tensors
            return False
        # Empty lanes cost as much as full ones, which only on the smallest images is less than torch's overhead.
        return len(x) >= (2 if x.shape[2] * x.shape[3] < 256 else LANES // 2)

    @contextmanager
    def reusing(self) -> Iterator[None]:
        """Inside it, each pass must be one of inference, and computes only what differs from the one before."""
        self.last_pass = LastPass()
        try:
            with torch.no_grad():
                yield
        finally:
            self.last_pass = None

    def pack(self, x: Tensor) -> "Maps":
        images, channels, height, width = x.shape
        padded = F.pad(x.flatten(2).to(self._dtype), (0, 1, 0, -channels % 4, 0, -images % LANES))
        packed = padded.unflatten(0, (-1, LANES)).permute(0, 2, 3, 1).contiguous()
        origin = packed if packed.requires_grad else None
        changed = self.last_pass.begin(as_array(x)) if self.last_pass else None
        return Maps(as_array(packed), images, height, width, self, origin, changed)


class Maps(NamedTuple):
    array: np.ndarray
    """`[blocks, channels, pixels + 1, LANES]`. The spare pixel keeps channels out of each other's cache sets.

    No result depends on it or on the lanes after the last image, so their gradients are zero.
    """
    images: int
    height: int
    width: int
    lanes: Lanes
    origin: Origin | None
    """What their gradient goes back to. None if nothing needs it."""
    changed: Changed

    @property
    def values(self) -> Tensor:
        """`array` as a tensor, through which gradients flow."""
        if isinstance(self.origin, LayerPass):
            return attached(self.origin)
        return as_tensor(self.array) if self.origin is None else self.origin

    def mean(self) -> Tensor:
        return self.values[:, :, :-1].mean(2).transpose(1, 2).flatten(0, 1)[: self.images]

    def conv_norm(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, skip: "Maps | None", relu: bool) -> "Maps":
        layer = self.lanes.layer(conv, norm, self.height, self.width)
        origin, changed = None, None
        if norm.training or torch.is_grad_enabled():
            added = Operand(skip.array, skip.origin) if skip else None
            done = LayerPass(layer, Operand(self.array, self.origin), added, self.images, norm.training, relu)
            out = done.out
            if torch.is_grad_enabled() and done.needs_gradient():
                origin = done
        else:
            out, changed = self._infer(layer, skip, relu)
        return Maps(out, self.images, layer.output_height, layer.output_width, self.lanes, origin, changed)

    def _infer(self, layer: Layer, skip: "Maps | None", relu: bool) -> tuple[np.ndarray, Changed]:
        added = skip.array if skip else None
        if self.lanes.last_pass:
            in_skip = skip.changed if skip else frozenset()
            return self.lanes.last_pass.infer(layer, self.array, added, relu, in_x=self.changed, in_skip=in_skip)
        out = layer.empty_output(self.array)
        layer.infer(self.array, added, relu, out)
        return out, None
