"""Zip and tar files, unpacked so that nothing in them can write outside a scratch folder."""

import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from fl.data.importing.account import Account
from fl.data.importing.files import Folder, InputFile, list_files
from fl.errors import InputError

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# zipfile raises RuntimeError for a password, or for a compression that it lacks.
_FAILURES = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)


def is_archive(file: InputFile) -> bool:
    return file.base_name.lower().endswith(_SUFFIXES)


def unpack(archive: InputFile, scratch: Path, within: Folder, account: Account) -> list[InputFile]:
    """The archive's files, written to a new folder in `scratch`. Their names begin with the folders `within`."""
    target = Path(tempfile.mkdtemp(dir=scratch))
    try:
        for name, content in _members(archive, account):
            path = target / _safe_path(archive, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists():
                account.leave_out(name, f"replaced by a later file of that name in {archive.name}")
            with path.open("wb") as written:
                shutil.copyfileobj(content, written)
    except _FAILURES as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"cannot unpack {archive.name}: {cause}. "
            "If it is damaged or cut off, get it again; if the temporary folder is full, set TMPDIR"
        ) from None
    account.use([archive.name])
    return list_files(target, account, within)


def _safe_path(archive: InputFile, name: str) -> PurePosixPath:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"{archive.name} holds {name}, which lies outside it: unpack it yourself, if you trust it")
    return path


def _members(archive: InputFile, account: Account) -> Iterator[tuple[str, IO[bytes]]]:
    """The name and content of each ordinary file."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive.location) as zipped:
            for entry in zipped.infolist():
                if not entry.filename.endswith(("/", "\\")):
                    with zipped.open(entry) as content:
                        yield entry.filename, content
        return
    with tarfile.open(archive.location) as tarred:
        for member in tarred:
            extracted = tarred.extractfile(member) if member.isfile() else None
            if extracted:
                yield member.name, extracted
            elif not member.isdir():
                account.leave_out(member.name, f"a link or device in {archive.name}; unpack it yourself to keep links")
