"""The backward pass through layers in lanes.

autograd sees all the layers behind a result as one operation. That saves its bookkeeping for each, and lets a gradient
be written over the one that it comes from, which is still in the cache.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fl.vision.lanes.convolution import correlate
from fl.vision.lanes.layer import Layer, as_array, as_tensor, empty_like
from fl.vision.lanes.normalisation import differentiate, normalise
from fl.vision.lanes.vectors import LANES


class Operand(NamedTuple):
    array: np.ndarray
    origin: "Origin | None"
    """What its gradient goes back to. None if nothing needs it."""


@lru_cache(maxsize=256)
def _present(images: int) -> np.ndarray:
    return (np.arange(images + -images % LANES) < images).astype(np.float32).reshape(-1, LANES)


class LayerPass:
    """Computes `out = relu(norm(conv(x)) + skip)`, and keeps what the way back needs."""

    def __init__(self, layer: Layer, x: Operand, skip: Operand | None, images: int, training: bool, relu: bool) -> None:
        self.layer, self._x = layer, x
        self._skip_origin = skip.origin if skip else None
        self.origins = [origin for origin in (x.origin, self._skip_origin) if origin is not None]
        self._convolved = y = layer.convolve(x.array)
        self.out = empty_like(y)
        measured = images * (y.shape[2] - 1) if training else 0
        self._settings = _present(images), layer.norm, measured, relu
        self._statistics = normalise(y, skip.array if skip else y[:0], *self._settings, self.out)
        self._wants_kernel = layer.parameters[0].requires_grad

    def needs_gradient(self) -> bool:
        return bool(self.origins) or any(parameter.requires_grad for parameter in self.layer.parameters)

    def backward(self, pending: "dict[Origin, np.ndarray]") -> list[Tensor | None]:
        """Replace its own gradient in `pending` by those of its operands. Returns those of the layer's parameters.

        It reads the layer's weights as they are now, so it must come before any change to them.
        """
        incoming = pending.pop(self)  # it becomes the gradient of the sum before the ReLU
        of_y = incoming if self._skip_origin is None else empty_like(incoming)
        of_weight, of_bias = differentiate(
            incoming, self._convolved, self.out, *self._settings, self._statistics, incoming, of_y
        )
        if self._skip_origin is not None:
            _accumulate(pending, self._skip_origin, incoming)
        of_kernel = self._kernel_gradient(of_y) if self._wants_kernel else None
        if self._x.origin is not None:
            self._carry_back(of_y, pending, self._x.origin)
        return [of_kernel, torch.from_numpy(of_weight), torch.from_numpy(of_bias)]

    def _kernel_gradient(self, of_y: np.ndarray) -> Tensor:
        layer = self.layer
        of_rows = np.empty_like(layer.rows)
        correlate(self._x.array, of_y, layer.sources, of_rows)
        return torch.from_numpy(of_rows.reshape(len(of_rows), layer.size, layer.size, -1).transpose(0, 3, 1, 2))

    def _carry_back(self, of_y: np.ndarray, pending: "dict[Origin, np.ndarray]", origin: "Origin") -> None:
        # In bf16 each term is rounded before the sum, as autograd would, and the kernel rounds only after it.
        if origin in pending and of_y.dtype == np.float32:
            self.layer.carry_back(of_y, pending[origin], add=True)
            return
        of_x = empty_like(self._x.array)
        self.layer.carry_back(of_y, of_x, add=False)
        _accumulate(pending, origin, of_x)


Origin = Tensor | LayerPass
"""Feature maps come from a packed batch or from a layer."""


def _accumulate(pending: dict[Origin, np.ndarray], origin: Origin, gradient: np.ndarray) -> None:
    if origin in pending:
        as_tensor(pending[origin]).add_(as_tensor(gradient))
    else:
        pending[origin] = gradient


def attached(last: LayerPass) -> Tensor:
    """Its output, as a tensor through which autograd reaches the parameters and batches behind it."""
    history: dict[Origin, None] = {}
    _collect(last, history)
    leaves: list[Tensor] = []
    for origin in history:
        leaves.extend(origin.layer.parameters if isinstance(origin, LayerPass) else [origin])
    return _AllLayers.apply(list(history), *leaves)


def _collect(origin: Origin, history: dict[Origin, None]) -> None:
    """Add it to that ordered set, after all that it was computed from."""
    if origin in history:
        return
    if isinstance(origin, LayerPass):
        for earlier in origin.origins:
            _collect(earlier, history)
    history[origin] = None


class _AllLayers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, history: list[Any], *leaves: Tensor) -> Tensor:
        ctx.history = history
        return as_tensor(history[-1].out)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("lanes have no second derivatives")
        pending = {ctx.history[-1]: as_array(incoming.clone(memory_format=torch.contiguous_format))}
        of_leaves: list[Tensor | None] = []
        for origin in reversed(ctx.history):
            own = origin.backward(pending) if isinstance(origin, LayerPass) else [as_tensor(pending.pop(origin))]
            of_leaves[:0] = own
        return None, *of_leaves
