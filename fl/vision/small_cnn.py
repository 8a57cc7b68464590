"""A plain network with one convolution a stage, for sweeps on small machines."""

from collections import OrderedDict

from pydantic import Field
from torch import Tensor, nn

from fl.model import Model
from fl.vision.layers import X, conv_norm, layered, pool


class _Stage(nn.Sequential):
    def forward(self, x: X) -> X:
        if isinstance(x, Tensor):
            return super().forward(x)
        conv, norm, _ = self
        assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
        return conv_norm(conv, norm, x)


class _Head(nn.Sequential):
    def forward(self, x: X) -> Tensor:
        return super().forward(x) if isinstance(x, Tensor) else self[2](pool(x))


class SmallCnn(Model):
    """Five convolutions and a linear layer. On digits, a round costs about a third of the ResNet's."""

    width: int = Field(8, ge=1, le=256)
    """Channels of the stem; the stages have 1, 2, 2 and 4 times as many."""

    @layered
    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        stages, inputs = OrderedDict[str, nn.Module](), shape[0]
        for name, times, stride in (
            ("stem", 1, 1),
            ("layer1", 1, 1),
            ("layer2", 2, 2),
            ("layer3", 2, 1),
            ("layer4", 4, 2),
        ):
            conv = nn.Conv2d(inputs, inputs := times * self.width, 3, stride, padding=1, bias=False)
            stages[name] = _Stage(conv, nn.BatchNorm2d(inputs, momentum=0.05), nn.ReLU(inplace=True))
        stages["head"] = _Head(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))
        return nn.Sequential(stages)
