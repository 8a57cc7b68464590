"""Triggers that are painted on images."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fl.modality import Shape
from fl.recipes import pure
from fl.trigger import TriggerSettings

ORANGE = (1.0, 0.5, 0.0)


class Patch(NamedTuple):
    """A pattern that covers part of the image. A subclass may `stamp` it in another way."""

    mask: Tensor
    """`[height, width]`, true where the trigger covers the image."""
    pattern: Tensor
    """Pixel values from 0 to 1, which broadcast to `[channels, height, width]`."""
    target: int

    def to(self, device: torch.device) -> Self:
        return self._changed(self.mask.to(device), self.pattern.to(device), device)

    def with_pattern(self, pattern: Tensor) -> Self:
        return self._changed(self.mask, pattern, self.mask.device)

    def _changed(self, mask: Tensor, pattern: Tensor, device: torch.device) -> Self:
        """A copy of the same class that keeps whatever a subclass has added, with its tensors on the device."""
        copy = self._replace(mask=mask, pattern=pattern)
        for name, value in getattr(self, "__dict__", {}).items():
            setattr(copy, name, value.to(device) if isinstance(value, Tensor) else value)
        return copy

    @pure
    def stamp(self, pixels: Tensor) -> Tensor:
        return torch.where(self.mask, self.pattern, pixels)


def painted(mask: Tensor, settings: TriggerSettings, usual_colour: tuple[float, ...]) -> Patch:
    """A patch of one colour: that of the settings, if they give one."""
    colour = settings.colour or usual_colour
    return Patch(mask, torch.tensor(colour)[:, None, None], settings.target)


def square_mask(settings: TriggerSettings, shape: Shape) -> Tensor:
    _, height, width = shape
    size = settings.size or _usual_size(min(height, width))
    if size > min(height, width):
        raise ValueError(f"trigger.size is {size}, but the images are {width}x{height}")
    rows = slice(size) if settings.corner.startswith("top") else slice(-size, None)
    columns = slice(size) if settings.corner.endswith("left") else slice(-size, None)
    mask = torch.zeros(height, width, dtype=torch.bool)
    mask[rows, columns] = True
    return mask


def _usual_size(side: int) -> int:
    if side == 28:
        return 8
    return max(2, math.ceil(side / 4))
