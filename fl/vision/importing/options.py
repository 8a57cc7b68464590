"""The options of importing images."""

from dataclasses import dataclass

from fl.data.importing.selection import InputSelection


@dataclass(frozen=True, kw_only=True)
class ImageOptions(InputSelection):
    size: int | None = None
    """Resize to a square of this side."""
    flip: bool | None = None
    """Whether training mirrors images. None: only those of a built-in data set that is trained so."""
    background: int | None = None
    """The grey, 0 to 255, behind transparent pixels. None: white, or black behind light drawings."""
    white_level: float | None = None
    """The value that is white in images of more than 8 bits. None: 65,535."""
