"""Decoded data sets, one memory-mapped file each, so that a node holds one copy however many actors read it."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fl.data.catalog import BUILT_IN, Facts
from fl.errors import DamagedFileError, InputError, canonical, suggest
from fl.files import FORMAT, cache_folder, check_format, digest, replacing
from fl.images import Augmentation


@dataclass(frozen=True)
class Description:
    facts: Facts
    mean: tuple[float, ...]
    std: tuple[float, ...]
    augmentation: Augmentation
    class_names: tuple[str, ...] = ()
    fingerprint: str = ""
    """A hash of the images, the labels and everything above."""


class Split(NamedTuple):
    images: Tensor
    """`[samples, height, width, channels]` bytes."""
    labels: Tensor


@dataclass(frozen=True)
class Dataset:
    description: Description
    train: Split
    test: Split
    owners: np.ndarray | None
    """Each training sample's natural client."""

    def to(self, device: torch.device) -> "Dataset":
        train, test = (Split(s.images.to(device), s.labels.to(device)) for s in (self.train, self.test))
        return replace(self, train=train, test=test)


def path_of(name: str) -> Path:
    return cache_folder() / "datasets" / f"{name}.safetensors"


def cached_names() -> list[str]:
    return sorted(path.stem for path in path_of("any").parent.glob("[!.]*.safetensors"))


def fingerprinted(description: Description, arrays: dict[str, np.ndarray]) -> Description:
    content = {name: hashlib.sha256(np.ascontiguousarray(a).data).hexdigest() for name, a in arrays.items()}
    return replace(description, fingerprint=digest([asdict(description), content]))


def write(path: Path, description: Description, arrays: dict[str, np.ndarray]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"format": str(FORMAT), "description": json.dumps(asdict(description))}
    with replacing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode  # safetensors ignores the umask, and groups share this cache
        safetensors.numpy.save_file({k: np.ascontiguousarray(a) for k, a in arrays.items()}, draft, metadata)
        draft.chmod(mode)


def _describe(path: Path) -> Description:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except SafetensorError as error:
        raise DamagedFileError(f"{path} is damaged ({error}); delete it, then fetch or import it again") from None
    check_format(int(metadata["format"]) if metadata.get("format", "").isdecimal() else None, path)
    stored = json.loads(metadata["description"])
    return Description(
        Facts(**stored["facts"] | {"shape": tuple(stored["facts"]["shape"])}),
        tuple(stored["mean"]),
        tuple(stored["std"]),
        Augmentation(**stored["augmentation"]),
        tuple(stored["class_names"]),
        stored["fingerprint"],
    )


def describe(name: str) -> Description:
    if not path_of(name).exists():
        copies = [other for other in cached_names() if other.startswith(f"{name}-")]
        get = f"`fedmast data fetch {name}`, or " if name in BUILT_IN else ""
        raise InputError(
            f"the data set {name} is not in {cache_folder()}: run {get}`fedmast data import {name} PATH`"
            + (f", or use the copy that is there with `--set dataset={copies[0]}`" if copies else "")
        )
    return _describe(path_of(name))


def facts(name: str) -> Facts:
    """What planning needs. A built-in data set need not be present."""
    name = canonical(name)
    if name in cached_names():
        return describe(name).facts
    if name in BUILT_IN:
        return BUILT_IN[name].facts
    raise InputError(
        f"unknown data set {name!r}; {suggest(name, [*BUILT_IN, *cached_names()])} "
        f"(`fedmast data import {name} PATH` adds your own)"
    )


def _read(path: Path) -> Dataset:
    description = _describe(path)
    with safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    train, test = (Split(tensors[f"{s}_images"], tensors[f"{s}_labels"]) for s in ("train", "test"))
    return Dataset(description, train, test, tensors["owners"].numpy() if "owners" in tensors else None)


def load(name: str, image_size: int | None = None) -> Dataset:
    """The data set, with its images shrunk to `image_size` a side. A shrunk copy is made once."""
    description = describe(name)
    if image_size is None:
        return _read(path_of(name))
    path = cache_folder() / "shrunk" / f"{description.fingerprint}-{image_size}.safetensors"
    if not path.exists():
        _write_shrunk(path, _read(path_of(name)), image_size)
    return _read(path)


def _write_shrunk(path: Path, data: Dataset, side: int) -> None:
    def shrink(images: Tensor) -> Tensor:
        small = F.interpolate(images.permute(0, 3, 1, 2).float(), (side, side), mode="bilinear", antialias=True)
        return small.round_().byte().permute(0, 2, 3, 1)

    arrays = {} if data.owners is None else {"owners": data.owners}
    for name, split in (("train", data.train), ("test", data.test)):
        arrays[f"{name}_images"] = torch.cat([shrink(part) for part in split.images.split(512)]).numpy()
        arrays[f"{name}_labels"] = split.labels.numpy()
    was = data.description
    channels, height, _ = was.facts.shape
    description = replace(
        was,
        facts=replace(was.facts, shape=(channels, side, side)),
        augmentation=replace(was.augmentation, padding=round(was.augmentation.padding * side / height)),
    )
    write(path, description, arrays)
