"""How an imported data set's images are normalised and augmented."""

from dataclasses import replace

import numpy as np
from PIL import Image

from fl.data.catalog import BUILT_IN, family
from fl.errors import InputError
from fl.vision.augmentation import Augmentation
from fl.vision.datasets import AUGMENTATIONS, GREY, IMPORTED_COLOUR, STATISTICS
from fl.vision.modality import Images

_PIXELS_AT_ONCE = 2**20


def modality_for(name: str, images: np.ndarray, flip: bool | None) -> Images:
    """From the training images. A copy of a built-in data set is treated as that is."""
    channels = images.shape[3]
    built_in = family(name)
    if built_in and BUILT_IN[built_in].facts.shape[0] != channels:
        built_in = None
    mean, std = STATISTICS[built_in] if built_in in STATISTICS else _statistics(images)
    augmentation = _usual_augmentation(built_in, channels)
    if flip is not None and flip != augmentation.flip:
        if name in BUILT_IN:
            raise InputError(f"the augmentation of {name} is fixed: import it under another name, such as {name}-own")
        augmentation = replace(augmentation, flip=flip)
    if channels == 1 and np.median(images[:, [0, -1]]) > 127:
        augmentation = replace(augmentation, background=255)
    return Images(mean, std, augmentation)


def _usual_augmentation(built_in: str | None, channels: int) -> Augmentation:
    if built_in:
        return AUGMENTATIONS[built_in]
    return IMPORTED_COLOUR if channels == 3 else GREY


def _statistics(images: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and standard deviation, on a scale from 0 to 1."""
    channels = images.shape[3]
    pixels = images.reshape(-1, channels)
    counts = np.zeros((channels, 256))
    for start in range(0, len(pixels), _PIXELS_AT_ONCE):
        chunk = pixels[start : start + _PIXELS_AT_ONCE]
        strip = Image.frombytes("RGB" if channels == 3 else "L", (len(chunk), 1), chunk.tobytes())
        counts += np.reshape(strip.histogram(), (channels, 256))
    shares = counts / counts.sum(1, keepdims=True)
    values = np.arange(256) / 255
    mean = (shares * values).sum(1)
    std = np.sqrt((shares * (values - mean[:, None]) ** 2).sum(1))
    return tuple(mean.round(6).tolist()), tuple(std.clip(1 / 255).round(6).tolist())
