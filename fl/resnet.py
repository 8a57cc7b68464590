"""ResNet-18 (He et al., CVPR 2016) for small images, with torchvision's parameter names."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fl import narrow
from fl.model import Model


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv


def _norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, momentum=0.05)


def conv_norm(conv: nn.Conv2d, norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """`norm(conv(x))`. Fixed statistics fold into the kernel, which saves a pass over the images."""
    if norm.training:
        return narrow.train(conv, norm, x) if narrow.suits(conv, x) else norm(conv(x))
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    kernel, bias = conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
    if narrow.suits(conv, x):
        return narrow.paired_conv(x, kernel, bias)
    return F.conv2d(x, kernel, bias, conv.stride, conv.padding)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, outputs, 3, stride), _norm(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs, 3), _norm(outputs)
        self.downsample = nn.Sequential(_conv(inputs, outputs, 1, stride), _norm(outputs)) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        y = conv_norm(self.conv2, self.bn2, conv_norm(self.conv1, self.bn1, x).relu_())
        if self.downsample is not None:
            conv, norm = self.downsample
            assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            x = conv_norm(conv, norm, x)
        return y.add_(x).relu_()


def _stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    return nn.Sequential(BasicBlock(inputs, outputs, stride), BasicBlock(outputs, outputs, 1))


class ResNet18(nn.Module):
    def __init__(self, channels: int, classes: int, width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(channels, width, 3), _norm(width)
        self.layer1 = _stage(width, width, 1)
        self.layer2 = _stage(width, 2 * width, 2)
        self.layer3 = _stage(2 * width, 4 * width, 2)
        self.layer4 = _stage(4 * width, 8 * width, 2)
        self.fc = nn.Linear(8 * width, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = conv_norm(self.conv1, self.bn1, x).relu_()
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


class TinyResNet18(Model):
    """ResNet-18 with a 3x3 stem and no max-pool; 176,402 parameters on CIFAR-10."""

    width: int = Field(8, ge=1, le=128)
    """Channels of the first stage; each later stage doubles them."""

    def build(self, shape: tuple[int, int, int], classes: int) -> nn.Module:
        return ResNet18(shape[0], classes, self.width)
