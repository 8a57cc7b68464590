"""Encoded images to one array."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image, ImageOps

from fl.errors import InputError
from fl.vision.datasets import LARGEST_SIDE, SMALLEST_SIDE

Progress = Callable[[int, int], None]
"""Told how many images of a split are decoded, and how many there are."""


@dataclass(frozen=True)
class Samples:
    """One split as a reader found it."""

    images: np.ndarray
    """`[samples, height, width, channels]` bytes."""
    labels: np.ndarray
    """Class numbers or names."""
    owners: np.ndarray | None = None
    lossy: bool = False
    """Whether any image was a JPEG."""

    def take(self, chosen: np.ndarray) -> "Samples":
        owners = None if self.owners is None else self.owners[chosen]
        return Samples(self.images[chosen], self.labels[chosen], owners, self.lossy)


def _decode(content: bytes, side: int | None) -> tuple[np.ndarray, bool]:
    image: Image.Image = Image.open(BytesIO(content))
    lossy = image.format in ("JPEG", "MPO")
    if image.mode.startswith(("I", "F")):
        raise ValueError("it has more than 8 bits a channel")
    if lossy:
        image = ImageOps.exif_transpose(image)
    if image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode in ("1", "LA") else "RGB")
    if side:
        image = image.resize((side, side), Image.Resampling.BILINEAR)
    if not SMALLEST_SIDE <= min(image.size) <= max(image.size) <= LARGEST_SIDE:
        raise ValueError(
            f"it is {image.width}x{image.height}, and a side must be {SMALLEST_SIDE} to {LARGEST_SIDE}: use --size"
        )
    return np.atleast_3d(np.asarray(image)), lossy


def decode_all(
    encoded: Iterable[tuple[str, bytes]], count: int, side: int | None, progress: Progress
) -> tuple[np.ndarray, bool]:
    """Decode (where from, content) pairs, and say if any was a JPEG. One colour image makes all colour."""
    images, any_lossy = np.empty((0, 0, 0, 0), np.uint8), False
    for row, (where, content) in enumerate(encoded):
        try:
            pixels, lossy = _decode(content, side)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            cause = "it is not an image" if isinstance(error, Image.UnidentifiedImageError) else error
            raise InputError(f"cannot use {where}: {cause}") from None
        if row == 0:
            images = np.empty((count, *pixels.shape), np.uint8)
        if pixels.shape[:2] != images.shape[1:3]:
            raise InputError(
                f"{where} is {pixels.shape[1]}x{pixels.shape[0]}, but the images before it are "
                f"{images.shape[2]}x{images.shape[1]}: use --size"
            )
        if pixels.shape[2] > images.shape[3]:
            images = images.repeat(3, axis=3)
        images[row] = pixels
        any_lossy |= lossy
        if row % 1000 == 0 or row + 1 == count:
            progress(row + 1, count)
    return images, any_lossy
