"""CIFAR's own files. They are pickles, which torchvision opens only if their checksums are the published ones."""

from pathlib import Path

import numpy as np

from fl.data.importing.account import Account
from fl.data.importing.files import InputFile
from fl.data.importing.samples import Samples, Splits, splits_of
from fl.errors import DamagedFileError

_CIFAR10_FOLDER, _CIFAR100_FOLDER = "cifar-10-batches-py", "cifar-100-python"


def cifar_files(files: list[InputFile], dataset: str, path: Path) -> list[InputFile]:
    """Those in the folder of the CIFAR that the data set's name asks for. Other names take either."""
    if dataset.startswith("cifar100"):
        wanted = [_CIFAR100_FOLDER]
    elif dataset.startswith("cifar10"):
        wanted = [_CIFAR10_FOLDER]
    else:
        wanted = [_CIFAR10_FOLDER, _CIFAR100_FOLDER]
    top = path.resolve().name
    for folder_name in wanted:
        found = [file for file in files if (top, *file.folder)[-1] == folder_name]
        if found:
            return [file for file in found if file.folder == found[0].folder]
    return []


def read_cifar(files: list[InputFile], path: Path, scratch: Path, account: Account) -> Splits:
    """`files` are what `cifar_files` found in the input at `path`."""
    from torchvision.datasets import CIFAR10, CIFAR100

    folder = files[0].folder or (path.resolve().name,)
    kind = CIFAR100 if folder[-1] == _CIFAR100_FOLDER else CIFAR10
    # torchvision wants them in a folder of that name, and they may lie behind links or in an unpacked archive.
    linked = scratch / kind.base_folder
    linked.mkdir()
    for file in files:
        (linked / file.base_name).symlink_to(file.location)
    try:
        train, test = kind(scratch, train=True), kind(scratch, train=False)
    except RuntimeError:
        raise DamagedFileError(f"{'/'.join(folder)} is incomplete or damaged: its checksums are not CIFAR's") from None

    read = {name for name, _ in kind.train_list + kind.test_list} | {kind.meta["filename"]}
    account.use(file.name for file in files if file.base_name in read)
    source = "/".join(folder)
    return splits_of(
        Samples(values=np.ascontiguousarray(train.data), labels=np.array(train.targets), source=source),
        Samples(values=np.ascontiguousarray(test.data), labels=np.array(test.targets), source=source),
        label_names=tuple(train.classes),
    )
