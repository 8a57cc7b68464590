"""The files of an input, in a fixed order, with links followed."""

import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from fl.data.importing.account import Account
from fl.errors import InputError

Folder = tuple[str, ...]
"""The names of the folders that lead to it from the top of the input."""

_SYSTEM_NAMES = {
    "@eadir",
    "@__thumb",
    "@recycle",
    "#recycle",
    "#snapshot",
    "$recycle.bin",
    "system volume information",
    "lost+found",
    "__pycache__",
    "thumbs.db",
    "desktop.ini",
}


class InputFile(NamedTuple):
    folder: Folder
    base_name: str
    location: str
    """Where its bytes are, with links resolved. Two links to one file have the same location."""

    @property
    def name(self) -> str:
        """Its path from the top of the input, by which messages and options know it."""
        return "/".join((*self.folder, self.base_name))

    @property
    def stem(self) -> str:
        return self.base_name.rpartition(".")[0] or self.base_name

    @property
    def suffix(self) -> str:
        """In lower case, with its dot."""
        return self.base_name[len(self.stem) :].lower()

    def read(self) -> bytes:
        with open(self.location, "rb", buffering=0) as file:  # noqa: PTH123 (a Path for each sample is slow)
            return file.read()


def matches(name: str, pattern: str) -> bool:
    """Whether `pattern`, a path that may have wildcards, names that file or a folder above it."""
    if pattern in (".", name) or name.startswith(f"{pattern}/"):
        return True
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")


def first_match(name: str, patterns: Iterable[str]) -> str | None:
    for pattern in patterns:
        if matches(name, pattern):
            return pattern
    return None


def list_files(path: Path, account: Account, within: Folder = ()) -> list[InputFile]:
    """The file `path`, or all the files below it, sorted by name. Their names begin with the folders `within`."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    location = os.path.realpath(path)
    if not path.is_dir():
        return [InputFile(within, path.name, location)]
    return list(_walk(within, [location], account))


def without_excluded(files: list[InputFile], patterns: Iterable[str], account: Account) -> list[InputFile]:
    for pattern in patterns:
        kept = []
        for file in files:
            if matches(file.name, pattern):
                account.leave_out(file.name, f"--exclude {pattern}")
            else:
                kept.append(file)
        if len(kept) == len(files):
            account.note(f"--exclude {pattern} matches no file")
        files = kept
    return files


def _is_clutter(name: str) -> bool:
    """Whether archivers, file managers or file servers leave it. `__background__` is a class, `__MACOSX` is not."""
    if name.startswith("__") and not name.endswith("__"):
        return True
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def _walk(folder: Folder, trail: list[str], account: Account) -> Iterator[InputFile]:
    """`trail` has the real locations of the folders that led here, with this one's last."""
    try:
        with os.scandir(trail[-1]) as found:
            entries = sorted(found, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"cannot list {trail[-1]}: {error.strerror}") from None
    if folder and not entries:
        account.leave_out("/".join(folder), "empty", unit="folder")
    for entry in entries:
        inner = (*folder, entry.name)
        location = entry.path
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.is_symlink():
            location = os.path.realpath(location)
            is_folder = Path(location).is_dir()
        if _is_clutter(entry.name):
            account.leave_out("/".join(inner), "hidden, or the system's", unit="folder" if is_folder else "file")
        elif is_folder and any(Path(passed).is_relative_to(location) for passed in trail):
            account.leave_out("/".join(inner), "leads back to a folder above it", unit="link")
        elif is_folder:
            yield from _walk(inner, [*trail, location], account)
        elif entry.is_file(follow_symlinks=False) or Path(location).is_file():
            yield InputFile(folder, entry.name, location)
        else:
            account.leave_out("/".join(inner), "a broken link, or no ordinary file")
