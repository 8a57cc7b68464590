"""The square patch that attacks use unless they bring their own, and that gives an attack-free run its ASR floor."""

from typing import Annotated, Literal, Self

import torch
from pydantic import Field

from fl.data.cache import Description
from fl.images import Patch
from fl.settings import Many, Named, Settings, Setup


class Trigger(Settings):
    """A square of one colour in a corner of the image."""

    target: int = Field(2, ge=0)
    """The class that triggered images should get."""
    size: int | None = Field(None, ge=1)
    """Side in pixels. Unset: a quarter of the image's, at least 2, and 8 on 28x28 images."""
    corner: Named[Literal["bottom-right", "bottom-left", "top-right", "top-left"]] = "bottom-right"
    """Where the square lies."""
    colour: Many[Annotated[float, Field(ge=0, le=1)]] | None = None
    """One value, or one for each channel. Unset: orange; on grey images, the opposite of the background."""

    def check(self, setup: Setup) -> Self:
        channels, height, width = setup.shape
        if self.target >= setup.classes:
            raise ValueError(f"trigger.target is {self.target}, but the classes are 0 to {setup.classes - 1}")
        if self.size and self.size > min(height, width):
            raise ValueError(f"trigger.size is {self.size}, but the images are {width}x{height}")
        if self.colour is not None and len(self.colour) not in (1, channels):
            raise ValueError(f"trigger.colour has {len(self.colour)} values, but the images have {channels} channels")
        return self

    def paint(self, data: Description, mask: torch.Tensor, orange: bool = True) -> Patch:
        """The trigger's colour and target on any mask."""
        plain = (1.0 - data.augmentation.background / 255,)
        colour = self.colour or ((1.0, 0.5, 0.0) if orange and data.facts.shape[0] == 3 else plain)
        return Patch(mask, torch.tensor(colour)[:, None, None], self.target)

    def patch(self, data: Description) -> Patch:
        _, height, width = data.facts.shape
        side = min(height, width)
        size = self.size or (8 if side == 28 else max(2, -(-side // 4)))
        rows = slice(size) if self.corner.startswith("top") else slice(-size, None)
        columns = slice(size) if self.corner.endswith("left") else slice(-size, None)
        mask = torch.zeros(height, width, dtype=torch.bool)
        mask[rows, columns] = True
        return self.paint(data, mask)
