"""Filling the cache, from a download or from the user's own files."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from fl.data import cache
from fl.data.catalog import BUILT_IN, Facts, family
from fl.data.dataset import Description
from fl.errors import InputError, canonical, match
from fl.files import cache_folder
from fl.randomness import Stream
from fl.vision.datasets import AUGMENTATIONS, COLOUR, GREY, STATISTICS
from fl.vision.importing import readers
from fl.vision.importing.decoding import Progress, Samples
from fl.vision.modality import Images

MOST_CLASSES = 10_000
_HUB = {
    "cifar10": (
        "uoft-cs/cifar10",
        "0b2714987fa478483af9968de7c934580d0bb9a2",
        "plain_text",
        ("train", "test"),
    ),
    "femnist": ("flwrlabs/femnist", "df739a2b09df2b5cc1ec93107659b9a9a8566487", "data", ("train",)),
}


def fetch(name: str, progress: Progress) -> None:
    name = match(name, BUILT_IN, "data set")
    if name == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        images = np.rint(digits.images * 255 / 16).astype(np.uint8)[..., None]
        _store(name, Samples(images, digits.target), None, overwrite=False)
        return
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=cache_folder()) as folder:
        try:
            _download(name, Path(folder))
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(
                f"could not download {name}: {error}\nGet it elsewhere, then run `fedmast data import {name} PATH`"
            ) from None
        import_files(name, Path(folder), readers.Options(), progress)


def _download(name: str, folder: Path) -> None:
    if name in _HUB:
        from huggingface_hub import hf_hub_download

        repository, revision, subfolder, splits = _HUB[name]
        for split in splits:
            file = f"{subfolder}/{split}-00000-of-00001.parquet"
            hf_hub_download(repository, file, repo_type="dataset", revision=revision, local_dir=folder)
        return
    from torchvision import datasets

    if name == "emnist":
        datasets.EMNIST(folder, split="balanced", download=True)
    else:
        kinds = {
            "mnist": datasets.MNIST,
            "fashion-mnist": datasets.FashionMNIST,
            "cifar100": datasets.CIFAR100,
        }
        kinds[name](folder, download=True)


def import_files(name: str, path: Path, options: readers.Options, progress: Progress, overwrite: bool = False) -> str:
    """Decode `path` into the cache, and return the name that it has there.

    A JPEG copy of a built-in data set is not that data set, so it is called `NAME-jpeg`.
    """
    name = canonical(name)
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,63}", name):
        raise InputError(f"{name!r} cannot name a data set: use up to 64 letters, digits, '-' and '.'")
    train, test = readers.read(path, name, options, progress)
    if name in BUILT_IN and train.lossy:
        if train.images.shape[1:3] != BUILT_IN[name].facts.shape[1:]:
            raise InputError(f"this is not {name}: its images have another size. Import it under another name")
        name += "-jpeg"
    _store(name, train, test, overwrite)
    return name


def _hold_out(samples: Samples) -> tuple[Samples, Samples]:
    """A fixed fifth of the samples or, if they have owners, a fixed tenth of those."""
    rng = Stream.of("test split").rng()
    if samples.owners is None:
        held = rng.permutation(len(samples.labels)) < len(samples.labels) // 5
    else:
        owners, owner_of = np.unique(samples.owners, return_inverse=True)
        held = (rng.permutation(len(owners)) < max(1, len(owners) // 10))[owner_of]
    return samples.take(~held), samples.take(held)


def _number_classes(labels: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Numbers stay as they are, also as folder names; other names are numbered in sorted order."""
    if labels.dtype.kind == "U" and not np.char.isdecimal(labels).all():
        names, numbers = np.unique(labels, return_inverse=True)
        return numbers.astype(np.int64), tuple(names.tolist())
    if labels.ndim != 1 or labels.dtype.kind not in "Uiufb" or (labels.dtype.kind == "f" and (labels % 1).any()):
        raise InputError("each label must be one whole number or one name")
    return labels.astype(np.int64), ()


def _statistics(images: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    channels = images.shape[3]
    counts = np.zeros((channels, 256))
    for start in range(0, len(images), 4096):
        counts += [np.bincount(images[start : start + 4096, ..., c].ravel(), minlength=256) for c in range(channels)]
    shares, values = counts / counts.sum(1, keepdims=True), np.arange(256) / 255
    mean = (shares * values).sum(1)
    std = np.sqrt((shares * (values - mean[:, None]) ** 2).sum(1))
    return tuple(mean.round(6).tolist()), tuple(std.clip(1 / 255).round(6).tolist())


def _store(name: str, train: Samples, test: Samples | None, overwrite: bool) -> None:
    if test is None:
        train, test = _hold_out(train)
    if not (len(train.labels) and len(test.labels)):
        raise InputError(f"{name} has too few samples, or too few clients, for a training and a test split")
    if train.images.shape[1:3] != test.images.shape[1:3]:
        raise InputError(f"the training and test images of {name} differ in size: use --size")
    channels = max(train.images.shape[3], test.images.shape[3])
    labels, class_names = _number_classes(np.concatenate([train.labels, test.labels]))
    if labels.min() < 0 or not 0 < labels.max() < MOST_CLASSES:
        raise InputError(
            f"the labels of {name} run from {labels.min()} to {labels.max()}; "
            f"they must be classes from 0 up, at least 2 and at most {MOST_CLASSES:,}"
        )
    arrays = {"train_labels": labels[: len(train.labels)], "test_labels": labels[len(train.labels) :]}
    for split, samples in (("train", train), ("test", test)):
        arrays[f"{split}_images"] = np.broadcast_to(samples.images, (*samples.images.shape[:3], channels))
    owners = 0
    if train.owners is not None:
        distinct, arrays["owners"] = np.unique(train.owners, return_inverse=True)
        owners = len(distinct)
    facts = Facts((channels, *train.images.shape[1:3]), int(labels.max()) + 1, len(train.labels), owners)
    description = cache.fingerprinted(_describe(name, facts, arrays["train_images"], class_names), arrays)
    if cache.path_of(name).exists() and not overwrite and cache.describe(name) != description:
        raise InputError(f"the cache already has other data called {name}: choose another name, or use --replace")
    cache.write(cache.path_of(name), description, arrays)


def _describe(name: str, facts: Facts, images: np.ndarray, class_names: tuple[str, ...]) -> Description:
    known = family(name)
    if name in BUILT_IN:
        expected = BUILT_IN[name].facts
        if expected.owners:
            expected = replace(expected, samples=facts.samples)
        if facts != expected:
            raise InputError(f"this is not {name}: it has {facts}, not {expected}. Import it under another name")
    if known and BUILT_IN[known].facts.shape[0] != facts.shape[0]:
        known = None
    mean, std = STATISTICS[known] if known in STATISTICS else _statistics(images)
    augmentation = AUGMENTATIONS[known] if known else COLOUR if facts.shape[0] == 3 else GREY
    if facts.shape[0] == 1 and np.median(images[:, [0, -1]]) > 127:
        augmentation = replace(augmentation, background=255)
    return Description(facts, Images(mean, std, augmentation), class_names)
