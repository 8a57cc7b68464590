"""The layers of the built-in models, on plain tensors or on the CPU's `fl.vision.lanes`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fl.model import Model

if TYPE_CHECKING:
    from fl.vision.lanes.maps import Maps

X = TypeVar("X", Tensor, "Maps")
Build = TypeVar("Build", bound=Callable[..., nn.Module])


def layered(build: Build) -> Build:
    """Marks a `Model.build` whose network touches its images only through `conv_norm` and `pool`.

    Its convolutions are square and padded by half their size, without bias, groups or dilation, and a pass uses
    each once. A subclass that builds something else loses the mark, and gets plain tensors.
    """
    vars(build)["layered"] = True
    return build


def is_layered(model: Model) -> bool:
    return hasattr(model.build, "layered")


def conv_norm(conv: nn.Conv2d, norm: nn.BatchNorm2d, x: X, skip: X | None = None, relu: bool = True) -> X:
    """`relu(norm(conv(x)) + skip)`. Fixed statistics fold into the kernel, which saves a pass over the images."""
    if not isinstance(x, Tensor):
        return x.conv_norm(conv, norm, skip, relu)
    if norm.training:
        y = norm(conv(x))
    else:
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        kernel, bias = conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
        y = conv._conv_forward(x, kernel, bias)
    y = y if skip is None else y.add_(skip)
    return y.relu_() if relu else y


def pool(x: X) -> Tensor:
    """`[batch, channels]`: the mean over the pixels."""
    return F.adaptive_avg_pool2d(x, 1).flatten(1) if isinstance(x, Tensor) else x.mean()
