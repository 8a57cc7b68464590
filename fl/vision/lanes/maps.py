"""Feature maps in lanes, and the layers on them with their gradients."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fl.vision.lanes.convolution import convolve, correlate, sources, targets
from fl.vision.lanes.normalisation import differentiate, fold, normalise
from fl.vision.lanes.vectors import FEATURES, LANES

_NO_AFFINE = np.empty((0, 0), np.float32)


def _array(tensor: Tensor) -> np.ndarray:
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


class _Layer:
    """A convolution and its BatchNorm, as arrays that share their memory."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        assert norm.running_mean is not None and norm.running_var is not None
        self.size, self.stride = conv.kernel_size[0], conv.stride[0]
        self.parameters = conv.weight, norm.weight, norm.bias
        self.rows = _array(conv.weight.permute(0, 2, 3, 1).view(conv.out_channels, -1, conv.in_channels))
        arrays = map(_array, (norm.weight, norm.bias, norm.running_mean, norm.running_var))
        self.norm = (*arrays, norm.eps, norm.momentum)


class Lanes:
    """Packs batches for one network, whose kernels lie channels-last and whose tensors change only in place."""

    def __init__(self, module: nn.Module, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self._shape, self._dtype, self.layer = shape, dtype, cache(_Layer)
        kinds = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
        self._hooks = [getattr(layer, kind) for layer in module.modules() for kind in kinds]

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

    def pack(self, x: Tensor) -> "Maps":
        images, channels, height, width = x.shape
        padded = F.pad(x.flatten(2).to(self._dtype), (0, 1, 0, -channels % 4, 0, -images % LANES))
        return Maps(padded.unflatten(0, (-1, LANES)).permute(0, 2, 3, 1).contiguous(), images, height, width, self)


class Maps(NamedTuple):
    values: Tensor
    """`[blocks, channels, pixels + 1, LANES]`. The spare pixel keeps channels out of each other's cache sets.

    No result depends on it or on the lanes after the last image, so their gradients are zero.
    """
    images: int
    height: int
    width: int
    lanes: Lanes

    def mean(self) -> Tensor:
        return self.values[:, :, :-1].mean(2).transpose(1, 2).flatten(0, 1)[: self.images]

    def conv_norm(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, skip: "Maps | None", relu: bool) -> "Maps":
        layer, added = self.lanes.layer(conv, norm), None if skip is None else skip.values
        call = _Call(layer, (self.height, self.width, layer.size, layer.stride), self.images, norm.training, relu)
        if norm.training or torch.is_grad_enabled():
            out = _ConvNorm.apply(call, self.values, added, *layer.parameters)
        else:
            out = call.convolve(self.values, fold(*layer.norm[:5]), added, relu)
        return Maps(out, self.images, -(-self.height // layer.stride), -(-self.width // layer.stride), self.lanes)


class _Call(NamedTuple):
    layer: _Layer
    geometry: tuple[int, int, int, int]
    images: int
    training: bool
    relu: bool

    def convolve(self, x: Tensor, affine: np.ndarray, skip: Tensor | None, relu: bool) -> Tensor:
        values, table, rows = _array(x), sources(*self.geometry), self.layer.rows
        y = x.new_empty(len(values), len(rows), len(table), LANES)
        convolve(values, rows, False, table, affine, values[:0] if skip is None else _array(skip), relu, _array(y))
        return y


@lru_cache(maxsize=256)
def _present(images: int) -> np.ndarray:
    return (np.arange(images + -images % LANES) < images).astype(np.float32).reshape(-1, LANES)


class _ConvNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, x: Tensor, skip: Tensor | None, *parameters: Tensor) -> Tensor:
        convolved = call.convolve(x, _NO_AFFINE, None, False)
        y, out = _array(convolved), torch.empty_like(convolved)
        measured = call.images * (y.shape[2] - 1) if call.training else 0
        ctx.call, ctx.settings = call, (_present(call.images), call.layer.norm, measured, call.relu)
        ctx.statistics = normalise(y, y[:0] if skip is None else _array(skip), *ctx.settings, _array(out))
        ctx.save_for_backward(x, convolved, out)
        return out

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        """It reads the layer's weights as they are now, so it must come before any change to them."""
        if torch.is_grad_enabled():
            raise NotImplementedError("lanes have no second derivatives")
        (x, y, out), layer, geometry = ctx.saved_tensors, ctx.call.layer, ctx.call.geometry
        _, wants_x, wants_skip, wants_kernel, *_ = ctx.needs_input_grad
        of_y, of_x, of_kernel = _array(torch.empty_like(y)), None, None
        of_skip = torch.empty_like(y) if wants_skip else None
        known = *map(_array, (incoming.contiguous(), y, out)), *ctx.settings, ctx.statistics
        of_affine = differentiate(*known, of_y if of_skip is None else _array(of_skip), of_y)
        if wants_kernel:
            correlate(_array(x), of_y, sources(*geometry), of_rows := np.empty_like(layer.rows))
            of_kernel = torch.from_numpy(
                of_rows.reshape(len(of_rows), layer.size, layer.size, -1).transpose(0, 3, 1, 2)
            )
        if wants_x:
            of_x = torch.empty_like(x)
            convolve(of_y, layer.rows, True, targets(*geometry), _NO_AFFINE, of_y[:0], False, _array(of_x))
        return None, of_x, of_skip, of_kernel, *map(torch.from_numpy, of_affine)
