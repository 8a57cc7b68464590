"""Convolution and BatchNorm for channels-last maps with few channels, on a CPU.

The CPU kernels vectorise over channels, so with 8 of them half of each AVX-512 register is idle, and BatchNorm
pays a loop's overhead for every 8 numbers. In channels-last memory, neighbouring pixels can be read as one
pixel with more channels. Both functions here compute the usual result that way.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_WIDE = torch.backends.cpu.get_cpu_capability() == "AVX512"
_ROW = 256
"""BatchNorm reads a map as rows of this many numbers."""
_convolution_backward = torch.ops.aten.convolution_backward
_batch_norm_backward = torch.ops.aten.native_batch_norm_backward


def _pairs(x: Tensor) -> Tensor:
    """`[n, c, h, w]` as `[n, 2c, h, w / 2]`."""
    count, channels, height, width = x.shape
    return x.permute(0, 2, 3, 1).reshape(count, height, width // 2, 2 * channels).permute(0, 3, 1, 2)


def _singles(x: Tensor) -> Tensor:
    count, channels, height, width = x.shape
    return x.permute(0, 2, 3, 1).reshape(count, height, 2 * width, channels // 2).permute(0, 3, 1, 2)


def _paired_kernel(kernel: Tensor) -> Tensor:
    """A 3x4 kernel that, at a stride of 2, gives two neighbouring outputs of the 3x3 one."""
    return torch.cat([F.pad(kernel, (0, 1)), F.pad(kernel, (1, 0))]).contiguous(memory_format=torch.channels_last)


def paired_conv(x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    """A 3x3 convolution at stride 1 and padding 1, on an even width."""
    return _singles(F.conv2d(x, _paired_kernel(kernel), None if bias is None else bias.repeat(2), (1, 2), 1))


class _PairedConv(torch.autograd.Function):
    """Autograd's own backward pass of `paired_conv` is strided, and slower than the plain one."""

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.bfloat16)
    def forward(ctx: Any, x: Tensor, kernel: Tensor) -> Tensor:
        ctx.save_for_backward(x, kernel)
        return paired_conv(x, kernel).detach()  # autograd forbids changing a function's view in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        x, kernel = ctx.saved_tensors
        wide = kernel.new_empty(2 * len(kernel), 3, 4, kernel.shape[1]).permute(0, 3, 1, 2)
        of_wide = _convolution_backward(
            _pairs(gradient), x, wide, None, (1, 2), (1, 1), (1, 1), False, (0, 0), 1, (False, True, False)
        )[1]
        left, right = of_wide.chunk(2)
        of_x = paired_conv(gradient, kernel.transpose(0, 1).flip(2, 3)) if ctx.needs_input_grad[0] else None
        return of_x, left[..., :3] + right[..., 1:]


def _rows(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).reshape(-1, _ROW)


def _like(rows: Tensor, x: Tensor) -> Tensor:
    return rows.view(x.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)


def _tiled(*per_channel: Tensor) -> tuple[Tensor, ...]:
    return torch.stack(per_channel).repeat(1, _ROW // len(per_channel[0])).unbind()


def _normalised(rows: Tensor, eps: float, *per_channel: Tensor) -> Tensor:
    mean, variance, weight, bias = _tiled(*per_channel)
    return F.batch_norm(rows, mean, variance, weight, bias, eps=eps)


class _WideBatchNorm(torch.autograd.Function):
    """BatchNorm in training. It also gives the batch's mean and biased variance."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
        rows = _rows(x)
        unused = weight.new_zeros(_ROW)
        means, variances = (
            s.view(-1, len(weight)) for s in torch.batch_norm_update_stats(rows, unused, unused.clone(), 0.0)
        )
        mean = means.mean(0)
        variance = (variances + (means - mean).square()).mean(0)
        ctx.save_for_backward(rows, weight, mean, variance)
        ctx.eps = eps
        ctx.mark_non_differentiable(mean, variance)
        ctx.set_materialize_grads(False)
        return _like(_normalised(rows, eps, mean, variance, weight, bias), x).detach(), mean, variance

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: None) -> tuple[Tensor, Tensor, Tensor, None]:
        rows, weight, mean, variance = ctx.saved_tensors
        inverse, incoming = torch.rsqrt(variance + ctx.eps), _rows(gradient)
        scale = weight * inverse
        means, inverses, scales = _tiled(mean, inverse, scale)
        sums = _batch_norm_backward(
            incoming, rows, scales, None, None, means, inverses, True, ctx.eps, (False, True, True)
        )
        of_weight, of_bias = (part.view(-1, len(weight)).sum(0) for part in sums[1:])
        share = scale * (-len(weight) / rows.numel())
        through_statistics = _normalised(rows, ctx.eps, mean, variance, share * of_weight, share * of_bias)
        return _like(through_statistics.addcmul_(incoming, scales.to(rows.dtype)), gradient), of_weight, of_bias, None


def suits(conv: nn.Conv2d, x: Tensor) -> bool:
    """Whether this module's way is both possible and faster."""
    count, _, height, width = x.shape
    numbers = height * width * conv.out_channels
    narrow = conv.out_channels in (2, 4, 8) and (conv.kernel_size, conv.stride) == ((3, 3), (1, 1))
    return _WIDE and x.is_cpu and narrow and width % 2 == 0 and numbers % _ROW == 0 and count * numbers >= 1 << 17


def train(conv: nn.Conv2d, norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """`norm(conv(x))` in training mode."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
    y, mean, variance = _WideBatchNorm.apply(_PairedConv.apply(x, conv.weight), norm.weight, norm.bias, norm.eps)
    count = y.numel() // len(mean)
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
    return y
