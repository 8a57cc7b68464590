"""The folder for Ray's sockets, logs and home, which is removed however its owner ends.

A janitor process waits for the owner to be killed. If it is killed too, as at the end of a Slurm job, the next
owner on that machine sweeps up.
"""

import fcntl
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_LONGEST_FOLDER = 36
"""Ray's sockets lie some 70 bytes below its folder, and a socket's path has at most 107."""


def _lock_name() -> str:
    """With the host's name, since a lock says nothing about other machines that share a TMPDIR."""
    return f".held-on-{socket.gethostname()}"


def _sweep(parent: Path) -> None:
    """Remove the folders of this user's processes that were killed before they could."""
    for folder in parent.glob("fm-????????"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / _lock_name()).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)


def _clean_up_after_owner(folder: Path) -> None:
    """Ray's agents would outlive their node by a minute, trying to report its death."""
    sys.stdin.read()
    ours = {"cwd": str(folder.resolve()), "exe": psutil.Process().exe()}
    for process in psutil.process_iter(list(ours)):
        if process.info == ours:
            with suppress(psutil.Error):
                process.kill()
    for _ in range(3):  # dying processes may still write their logs
        time.sleep(0.2)
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def private_folder() -> Iterator[Path]:
    """A short path that only this user can enter."""
    parent = Path(tempfile.gettempdir())
    parent = parent if len(os.fsencode(parent)) + 12 <= _LONGEST_FOLDER else Path("/tmp")
    _sweep(parent)
    folder = Path(tempfile.mkdtemp(prefix="fm-", dir=parent))
    command = [sys.executable, "-P", "-m", __name__, str(folder)]
    janitor = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    try:
        with (folder / ".held").open("w") as lock:
            with suppress(OSError):  # where there are no locks, the folder is never swept
                fcntl.flock(lock, fcntl.LOCK_EX)
                (folder / ".held").rename(folder / _lock_name())
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        janitor.kill()
        janitor.communicate()


if __name__ == "__main__":
    _clean_up_after_owner(Path(sys.argv[1]))
