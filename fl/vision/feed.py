"""Handing images to a network: normalised, and laid out as its kernels want them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fl.model import Network
from fl.vision.kernels import lanes_for
from fl.vision.layers import is_layered

_LANES_BLOCK, _LANES_PIXELS = 32, 2048
"""A batch of inference in lanes has a block of images for each time that one image goes into that many pixels."""


class ImageFeed:
    def __init__(
        self, network: Network, mean: Sequence[float], std: Sequence[float], device: torch.device, dtype: torch.dtype
    ) -> None:
        self._mean = torch.tensor(mean, device=device)[:, None, None]
        self._std = torch.tensor(std, device=device)[:, None, None]
        self._shape = network.shape
        self._memory_format = torch.channels_last
        if device.type == "cpu":
            _avoid_strided_shortcuts(network.module)
        if not is_layered(network.model) and not self._takes_channels_last(network.module, device):
            self._memory_format = torch.contiguous_format
            _make_convolutions_contiguous(network.module)
        self.lanes = lanes_for(network, device, dtype)
        """None leaves every layer to torch's own kernels."""

    @property
    def kernels(self) -> str:
        return "lanes" if self.lanes else "torch"

    @property
    def inference_batch(self) -> int | None:
        if not self.lanes:
            return None
        _, height, width = self._shape
        return _LANES_BLOCK * max(1, _LANES_PIXELS // (height * width))

    def prepare(self, inputs: Tensor, torch_only: bool = False) -> Any:
        normalised = (inputs - self._mean) / self._std
        if self.lanes and not torch_only and self.lanes.suit(normalised):
            return self.lanes.pack(normalised)
        return normalised.contiguous(memory_format=self._memory_format)

    def _takes_channels_last(self, module: nn.Module, device: torch.device) -> bool:
        """It is the faster layout, but a network that flattens its maps with `view` fails on it."""
        images = torch.zeros(2, *self._shape, device=device).contiguous(memory_format=torch.channels_last)
        try:
            with torch.no_grad():
                module.eval()(images)
        except RuntimeError as error:
            if "view" not in str(error):
                raise
            return False
        return True


def _make_convolutions_contiguous(module: nn.Module) -> None:
    """Their kernels lie channels-last in the flat weights, and so would their outputs."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.register_forward_hook(lambda layer, inputs, output: output.contiguous())


def _avoid_strided_shortcuts(module: nn.Module) -> None:
    """Make each strided 1x1 convolution pick its pixels first.

    In torch 2.14, the CPU's backward pass of one with few channels, channels-last, overruns a buffer on large images.
    """
    for conv in module.modules():
        if type(conv) is nn.Conv2d and (conv.kernel_size, conv.padding) == ((1, 1), (0, 0)) and max(conv.stride) > 1:
            vars(conv)["_conv_forward"] = partial(_subsampled, conv.stride, conv.groups)


def _subsampled(stride: tuple[int, ...], groups: int, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    return F.conv2d(x[..., :: stride[0], :: stride[1]], kernel, bias, groups=groups)
