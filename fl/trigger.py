"""Backdoor triggers: what one must be able to do, and the settings from which a modality makes one."""

from typing import Annotated, Literal, Protocol, Self

import torch
from pydantic import Field
from torch import Tensor

from fl.settings import Many, Named, Settings


class Trigger(Protocol):
    """An object that poisons a batch."""

    @property
    def target(self) -> int:
        """The class that triggered inputs should get."""

    def to(self, device: torch.device) -> Self:
        """The same trigger, with its tensors on that device."""

    def stamp(self, inputs: Tensor, /) -> Tensor:
        """A copy of the batch, with the trigger in each input."""


class TriggerSettings(Settings):
    """The trigger of every attack that does not bring its own. A run without an attack measures ASR with it too."""

    target: int = Field(2, ge=0)
    """The class that triggered images should get."""
    size: int | None = Field(None, ge=1)
    """Side in pixels. Unset: a quarter of the image's, at least 2, and 8 on 28x28 images."""
    corner: Named[Literal["bottom-right", "bottom-left", "top-right", "top-left"]] = "bottom-right"
    """Where the square lies."""
    colour: Many[Annotated[float, Field(ge=0, le=1)]] | None = None
    """One value, or one for each channel. Unset: orange; on grey images, the opposite of the background."""
