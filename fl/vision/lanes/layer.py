"""A convolution with its BatchNorm, and the arrays on which the kernels compute it."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from fl.vision.lanes.convolution import convolve, sources, targets
from fl.vision.lanes.normalisation import fold
from fl.vision.lanes.vectors import LANES

_NO_AFFINE = np.empty((0, 0), np.float32)


def as_array(tensor: Tensor) -> np.ndarray:
    """On the same memory. NumPy has no bfloat16, so int16 holds its bits."""
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def as_tensor(array: np.ndarray) -> Tensor:
    """The inverse of `as_array`."""
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == np.int16 else tensor


def empty_like(array: np.ndarray, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """From torch, whose memory starts at a cache line. NumPy's would make every load of a register touch two."""
    dtype = torch.int16 if array.dtype == np.int16 else torch.float32
    return torch.empty(shape or array.shape, dtype=dtype).numpy()


@cache
def _every_pixel(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.uint32)


class Layer:
    """For inputs of one height and width. Its arrays share the memory of the modules' tensors.

    Feature maps are `[blocks, channels, pixels + 1, LANES]`.
    """

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, height: int, width: int) -> None:
        assert norm.running_mean is not None and norm.running_var is not None
        self.size, stride = conv.kernel_size[0], conv.stride[0]
        self.output_height, self.output_width = -(-height // stride), -(-width // stride)
        self.sources = sources(height, width, self.size, stride)
        self._targets = targets(height, width, self.size, stride)
        self.parameters = conv.weight, norm.weight, norm.bias
        self.rows = as_array(conv.weight.permute(0, 2, 3, 1).view(conv.out_channels, -1, conv.in_channels))
        self._norm_arrays = [as_array(part) for part in (norm.weight, norm.bias, norm.running_mean, norm.running_var)]
        self.norm = (*self._norm_arrays, norm.eps, norm.momentum)

    def weight_bytes(self) -> bytes:
        """A copy of all of its own that decides its output at inference."""
        return b"".join(array.data for array in (self.rows, *self._norm_arrays))

    def empty_output(self, x: np.ndarray) -> np.ndarray:
        return empty_like(x, (len(x), len(self.rows), len(self.sources), LANES))

    def convolve(self, x: np.ndarray) -> np.ndarray:
        """The convolution alone."""
        y = self.empty_output(x)
        convolve(x, self.rows, False, self.sources, _every_pixel(len(self.sources)), _NO_AFFINE, x[:0], False, y)
        return y

    def infer(
        self, x: np.ndarray, skip: np.ndarray | None, relu: bool, out: np.ndarray, pixels: np.ndarray | None = None
    ) -> None:
        """`out = relu(norm(conv(x)) + skip)` with the running statistics, at those pixels or at all."""
        if pixels is None:
            pixels = _every_pixel(len(self.sources))
        added = x[:0] if skip is None else skip
        convolve(x, self.rows, False, self.sources, pixels, fold(*self.norm[:5]), added, relu, out)

    def carry_back(self, of_y: np.ndarray, of_x: np.ndarray, add: bool) -> None:
        """Write the gradient of the convolution's input into `of_x`, or add it to what is there."""
        pixels = _every_pixel(len(self._targets))
        convolve(of_y, self.rows, True, self._targets, pixels, _NO_AFFINE, of_x if add else of_x[:0], False, of_x)
