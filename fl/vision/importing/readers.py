"""The formats in which data sets arrive. Each reader gives the training split and, if it has one, the test split."""

import gzip
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from fl.errors import DamagedFileError, InputError, canonical, match
from fl.vision.importing.decoding import Progress, Samples, decode_all

Splits = tuple[Samples, Samples | None]
_IDX_FOLDERS = ("mnist", "fashion-mnist", "emnist", "kmnist", "qmnist")
_TEST_NAMES = ("test", "validation", "valid", "val")


@dataclass(frozen=True)
class Options:
    size: int | None = None
    image_column: str | None = None
    label_column: str | None = None
    client_column: str | None = None


def _visible(folder: Path, pattern: str = "*") -> list[Path]:
    """What matches below `folder`, less the hidden files that archivers and file managers leave."""
    found = sorted(folder.glob(pattern))
    return [p for p in found if not any(part.startswith((".", "__")) for part in p.relative_to(folder).parts)]


def read(path: Path, dataset: str, options: Options, progress: Progress) -> Splits:
    """Read whichever format `path` holds."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if files := [path] if path.is_file() else _visible(path, "**/*.parquet"):
        return _read_parquet_splits(path, files, options, progress)
    if options.image_column or options.label_column or options.client_column:
        raise InputError(f"{path} holds no Parquet file, so it has no columns to name")
    cifar = "cifar-100-python" if dataset.startswith("cifar100") else "cifar-10-batches-py"
    folders = [folder for folder in (path.resolve(), path / cifar) if folder.name == cifar and folder.is_dir()]
    files = _visible(path, "**/*idx3-ubyte*")
    if folders and (dataset.startswith("cifar") or not files):
        splits = _read_cifar(folders[0])
    elif files:
        splits = _read_idx_splits(path, files, dataset)
    else:
        return _read_class_folders(path, options.size, progress)
    if options.size:
        raise InputError(f"--size is for encoded images; shrink those of {path} with the grid's image_size")
    return splits


def _read_parquet_splits(root: Path, files: list[Path], options: Options, progress: Progress) -> Splits:
    def split_of(file: Path) -> str | None:
        """By its own name, or else by the nearest folder's that names a split."""
        for part in reversed(file.relative_to(root).parts):
            words = re.split(r"[^a-z]+", part.lower())
            if found := next((split for split in ("train", *_TEST_NAMES) if split in words), None):
                return found
        return None

    def named(split: str) -> list[Path]:
        return [file for file in files if split_of(file) == split]

    train, test = named("train"), next(filter(None, map(named, _TEST_NAMES)), [])
    if test and not train:
        raise InputError(f"{root} has a test split, but no Parquet file with 'train' in its name")
    return _read_parquet(train or files, options, progress), _read_parquet(test, options, progress) if test else None


def _column(file: Path, names: list[str], given: str | None, usual: tuple[str, ...]) -> str | None:
    if given:
        return match(given, names, f"column of {file}:")
    spelling = {canonical(name): name for name in names}
    return next((spelling[name] for name in usual if name in spelling), None)


def _read_parquet(files: list[Path], options: Options, progress: Progress) -> Samples:
    labels, owners, image_columns = [], [], list[str]()
    file = files[0]

    def encoded() -> Iterator[tuple[str, bytes]]:
        nonlocal file
        for file, column in zip(files, image_columns, strict=True):
            batches = pq.ParquetFile(file, pre_buffer=False).iter_batches(4096, columns=[column])
            for row, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
                content = cell.get("bytes") if isinstance(cell, dict) else cell
                if not isinstance(content, bytes):
                    raise InputError(f"row {row} of {file} has no encoded image in its column {column!r}")
                yield f"row {row} of {file}", content

    try:
        for file in files:
            names = pq.read_schema(file).names
            image = _column(file, names, options.image_column, ("image", "img"))
            label = _column(file, names, options.label_column, ("label", "fine-label", "character"))
            client = _column(file, names, options.client_column, ("client", "client-id", "writer-id"))
            if not (image and label):
                lacks = "label" if image else "image"
                raise InputError(f"{file} has the columns {', '.join(names)}: name one with --{lacks}-column")
            image_columns.append(image)
            labels.append(_values(file, label))
            owners += [_values(file, client)] if client else []
        if 0 < len(owners) < len(files):
            raise InputError(f"only some of the files in {file.parent} have a client column")
        images, lossy = decode_all(encoded(), sum(map(len, labels)), options.size, progress)
    except (pa.ArrowException, OSError) as error:
        raise DamagedFileError(f"{file} is damaged, or not a Parquet file: {error}") from None
    return Samples(images, np.concatenate(labels), np.concatenate(owners) if owners else None, lossy)


def _values(file: Path, name: str) -> np.ndarray:
    column = pq.read_table(file, columns=[name])[name]
    if column.null_count:
        raise InputError(f"the column {name!r} of {file} has {column.null_count} empty cells")
    return np.array(column.to_pylist())


def _read_class_folders(root: Path, size: int | None, progress: Progress) -> Splits:
    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}

    def read_split(folder: Path) -> Samples:
        files = [file for file in _visible(folder, "*/**/*") if file.suffix.lower() in suffixes]
        if not files:
            raise InputError(f"{folder} holds no Parquet, IDX or CIFAR files, and no class folders of images")
        images, lossy = decode_all(((str(f), f.read_bytes()) for f in files), len(files), size, progress)
        return Samples(images, np.array([file.relative_to(folder).parts[0] for file in files]), None, lossy)

    # A folder of images called `train` is a class, not a split.
    folders = {f.name.lower(): f for f in _visible(root) if f.is_dir() and any(map(Path.is_dir, _visible(f)))}
    test = next((folders[name] for name in _TEST_NAMES if name in folders), None)
    if "train" not in folders:
        if test:
            raise InputError(f"{root} has the folder {test.name}, but none called train")
        return read_split(root), None
    return read_split(folders["train"]), read_split(test) if test else None


def _read_idx(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if content[:3] != b"\0\0\x08":
            raise ValueError("it is not an IDX file of bytes")
        shape = np.frombuffer(content, ">u4", content[3], offset=4).tolist()
        return np.frombuffer(content, np.uint8, math.prod(shape), offset=4 + 4 * len(shape)).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise DamagedFileError(f"{path} is missing or damaged: {error}") from None


def _idx_owner(file: Path) -> str | None:
    """The data set for which one of the file's two nearest folders is named."""
    names = {name.replace("-", ""): name for name in _IDX_FOLDERS}
    folders = (re.sub(r"[^a-z]", "", folder.name.lower()) for folder in file.resolve().parents[:2])
    return next((names[folder] for folder in folders if folder in names), None)


def _read_idx_splits(root: Path, files: list[Path], dataset: str) -> Splits:
    def read_split(*stems: str) -> Samples:
        found = [file for file in files if file.name.startswith(stems)]
        # torchvision keeps several data sets under one root, in files of the same names.
        wanted = next((name for name in _IDX_FOLDERS if f"{dataset}-".startswith(f"{name}-")), None)
        own = [file for file in found if wanted is None or _idx_owner(file) in (None, wanted)]
        if len({file.parent for file in own}) != 1:
            what = f"{wanted or 'a file'} {stems[0]}-images-idx3-ubyte"
            raise InputError(f"{root} must hold exactly one folder with {what}, and not another data set's")
        images = _read_idx(own[0])
        labels = _read_idx(own[0].with_name(own[0].name.replace("images-idx3", "labels-idx1")))
        if images.ndim != 3 or labels.shape != images.shape[:1]:
            raise DamagedFileError(f"{own[0]} does not have one image for each of its labels")
        if own[0].name.startswith("emnist"):
            images = images.swapaxes(1, 2)
        return Samples(images[..., None], labels)

    if dataset.startswith("emnist") or all(file.name.startswith("emnist") for file in files):
        return read_split("emnist-balanced-train"), read_split("emnist-balanced-test")
    return read_split("train"), read_split("t10k", "test")


def _read_cifar(folder: Path) -> Splits:
    # These files are pickles; torchvision opens them only if their checksums are the published ones.
    from torchvision.datasets import CIFAR10, CIFAR100

    kind = CIFAR100 if folder.name == CIFAR100.base_folder else CIFAR10
    try:
        train, test = (kind(folder.parent, train=train) for train in (True, False))
    except RuntimeError:
        raise DamagedFileError(f"{folder} is incomplete or damaged: its checksums are not CIFAR's") from None
    return Samples(train.data, np.array(train.targets)), Samples(test.data, np.array(test.targets))
