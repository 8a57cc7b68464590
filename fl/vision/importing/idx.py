"""The IDX files of MNIST and its relatives."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from fl.data.importing.account import Account
from fl.data.importing.files import InputFile
from fl.data.importing.samples import Samples, Splits, splits_of
from fl.errors import DamagedFileError, InputError

_DATA_SETS = ("mnist", "fashion-mnist", "emnist", "kmnist", "qmnist")


def is_idx_images(file: InputFile) -> bool:
    return "idx3-ubyte" in file.base_name


def read_idx(files: list[InputFile], dataset: str, path: Path, account: Account) -> Splits:
    """`files` are all those of the input at `path`, which may hold several data sets."""
    image_files = [file for file in files if is_idx_images(file)]
    train_starts: tuple[str, ...] = ("train",)
    test_starts: tuple[str, ...] = ("t10k", "test")
    if dataset.startswith("emnist") or all(file.base_name.startswith("emnist") for file in image_files):
        variant = _emnist_variant(image_files, dataset)
        train_starts, test_starts = (f"emnist-{variant}-train",), (f"emnist-{variant}-test",)
    train = _read_split(_choose(image_files, train_starts, dataset, path), files, account)
    test = _read_split(_choose(image_files, test_starts, dataset, path), files, account)
    return splits_of(train, test)


def _emnist_variant(image_files: list[InputFile], dataset: str) -> str:
    """The one that the data set's name has, as `emnist-letters`; or the only one; or else `balanced`."""
    variants = {file.base_name.split("-")[1] for file in image_files if file.base_name.startswith("emnist-")}
    for word in dataset.split("-")[1:]:
        if word in variants:
            return word
    if len(variants) == 1 and dataset != "emnist":
        return variants.pop()
    return "balanced"


def _choose(image_files: list[InputFile], starts: tuple[str, ...], dataset: str, path: Path) -> InputFile:
    """torchvision keeps several data sets under one root, in files of the same names."""
    wanted = next((name for name in _DATA_SETS if f"{dataset}-".startswith(f"{name}-")), None)
    found = [file for file in image_files if file.base_name.startswith(starts)]
    if wanted:
        found = [file for file in found if _data_set_of(file, path) in (None, wanted)]
    # Kaggle's copies have each file once more, in a folder of its own name.
    folders = {tuple(name for name in file.folder if "ubyte" not in name) for file in found}
    if len(folders) != 1:
        what = f"{wanted or 'a file'} {starts[0]}-images-idx3-ubyte"
        raise InputError(f"{path} must hold exactly one folder with {what}, and not another data set's")
    return found[0]


def _data_set_of(file: InputFile, path: Path) -> str | None:
    """The data set for which one of the file's two nearest folders is named."""
    names = {name.replace("-", ""): name for name in _DATA_SETS}
    for folder in reversed((*path.resolve().parts, *file.folder)[-2:]):
        letters = re.sub(r"[^a-z]", "", folder.lower())
        if letters in names:
            return names[letters]
    return None


def _read_split(image_file: InputFile, files: list[InputFile], account: Account) -> Samples:
    label_name = re.sub(r"images([-.])idx3", r"labels\1idx1", image_file.name).removesuffix(".gz")
    label_file = next((file for file in files if file.name in (label_name, f"{label_name}.gz")), None)
    if label_file is None:
        raise InputError(f"{label_name} is missing: it has the labels of {image_file.name}")
    images, labels = _read_array(image_file), _read_array(label_file)
    if images.ndim != 3 or labels.shape != images.shape[:1]:
        raise DamagedFileError(f"{image_file.name} does not have one image for each of its labels")
    if image_file.base_name.startswith("emnist"):
        images = np.ascontiguousarray(images.swapaxes(1, 2))
    account.use([image_file.name, label_file.name])
    return Samples(values=images[..., None], labels=labels, source=image_file.name)


def _read_array(file: InputFile) -> np.ndarray:
    try:
        content = gzip.decompress(file.read()) if file.suffix == ".gz" else file.read()
        if content[:3] != b"\0\0\x08":
            raise ValueError("it is not an IDX file of bytes")
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
        return np.frombuffer(content, np.uint8, count=math.prod(shape), offset=4 + 4 * len(shape)).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise DamagedFileError(f"{file.name} is damaged: {error}") from None
