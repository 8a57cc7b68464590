"""Downloading the built-in data sets."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fl.errors import InputError

_SILENCE_SECONDS = 60
"""A server that sends nothing for this long has failed."""


class _HubFiles(NamedTuple):
    repository: str
    revision: str
    files: tuple[str, ...]


_HUB = {
    "cifar10": _HubFiles(
        repository="uoft-cs/cifar10",
        revision="0b2714987fa478483af9968de7c934580d0bb9a2",
        files=("plain_text/train-00000-of-00001.parquet", "plain_text/test-00000-of-00001.parquet"),
    ),
    "femnist": _HubFiles(
        repository="flwrlabs/femnist",
        revision="df739a2b09df2b5cc1ec93107659b9a9a8566487",
        files=("data/train-00000-of-00001.parquet",),
    ),
}
_TORCHVISION_ARCHIVES = {"cifar100": ("CIFAR100", "tgz_md5"), "emnist": ("EMNIST", "md5")}
"""Those that are one archive: torchvision's class, and its attribute that holds the checksum."""
_TORCHVISION_FILES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}


def download(name: str, folder: Path) -> None:
    """Raises `InputError`, which says where the files are and how to import them, whatever went wrong."""
    try:
        with _quiet_and_impatient():
            _download(name, folder)
    except Exception as error:  # noqa: BLE001 (the HTTP libraries share no base class, and change between versions)
        cause = " ".join(str(error).split()) or type(error).__name__
        addresses = _addresses(name)
        path = addresses[0].rpartition("/")[2] if len(addresses) == 1 else "FOLDER"
        lines = [
            f"could not download {name}: {cause}",
            f"Get it another way, then run `fedmast data import {name} {path}`. It is at",
            *(f"  {address}" for address in addresses),
        ]
        raise InputError("\n".join(lines)) from None


@contextmanager
def _quiet_and_impatient() -> Iterator[None]:
    """Hugging Face logs each retry, and torchvision sets no time-out."""
    import huggingface_hub.utils.logging  # noqa: F401 (it sets the logger's level when first imported)

    logger = logging.getLogger("huggingface_hub")
    level, timeout = logger.level, socket.getdefaulttimeout()
    logger.setLevel(logging.CRITICAL)
    socket.setdefaulttimeout(_SILENCE_SECONDS)
    try:
        yield
    finally:
        logger.setLevel(level)
        socket.setdefaulttimeout(timeout)


def _torchvision_class(class_name: str) -> Any:
    from torchvision import datasets

    return getattr(datasets, class_name)


def _download(name: str, folder: Path) -> None:
    if name in _HUB:
        from huggingface_hub import hf_hub_download

        repository, revision, files = _HUB[name]
        for file in files:
            hf_hub_download(repository, file, repo_type="dataset", revision=revision, local_dir=folder)
    elif name in _TORCHVISION_ARCHIVES:
        from torchvision.datasets.utils import download_url

        class_name, checksum = _TORCHVISION_ARCHIVES[name]
        kind = _torchvision_class(class_name)
        download_url(kind.url, folder, md5=getattr(kind, checksum))
    else:
        _torchvision_class(_TORCHVISION_FILES[name])(folder, download=True)


def _addresses(name: str) -> list[str]:
    if name in _HUB:
        repository, revision, files = _HUB[name]
        return [f"https://huggingface.co/datasets/{repository}/resolve/{revision}/{file}" for file in files]
    if name in _TORCHVISION_ARCHIVES:
        class_name, _ = _TORCHVISION_ARCHIVES[name]
        return [_torchvision_class(class_name).url]
    kind = _torchvision_class(_TORCHVISION_FILES[name])
    return [f"{kind.mirrors[0]}{file}" for file, _ in kind.resources]
