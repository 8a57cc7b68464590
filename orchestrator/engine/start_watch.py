"""A deadline on Ray's start, kept by a process of its own.

A start that runs out of threads, files or memory can hang while it holds Python's interpreter lock, or end the
process without a word. No thread of that process could then say why.
"""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from orchestrator.engine import limits

PATIENCE = 120.0
"""Seconds that Ray has to start on one node."""
NOTICE_EVERY = 30.0
GRACE = 15.0
"""Seconds that the starting process has to give up by itself, before it is killed."""
_VERDICT = "start-failed.txt"


class _StartAbandoned(BaseException):
    """Not an `Exception`, since Ray's retries would swallow that."""


@contextmanager
def watched_start(folder: Path) -> Iterator[None]:
    """For the block that starts Ray in `folder`. If it fails or hangs, a `ConnectionError` names the limits."""

    def abandon(number: int, frame: Any) -> None:
        raise _StartAbandoned

    command = [sys.executable, "-P", "-m", __name__, str(folder), str(PATIENCE), str(GRACE)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        before = signal.signal(signal.SIGUSR2, abandon)
        try:
            yield
        except _StartAbandoned:
            raise ConnectionError((folder / _VERDICT).read_text()) from None
        except Exception as error:  # Ray raises plain exceptions
            raise ConnectionError(_failure(folder, f"{type(error).__name__}: {error}")) from error
        finally:
            signal.signal(signal.SIGUSR2, signal.SIG_IGN)
            watcher.kill()
            watcher.wait()
            signal.signal(signal.SIGUSR2, before)


def _exhausted(folder: Path) -> str | None:
    return limits.exhausted_in((folder / "session_latest" / "logs").glob("*.*"))


def _failure(folder: Path, symptom: str) -> str:
    lacking = limits.exhausted(symptom) or _exhausted(folder)
    cause = f"it ran out of {lacking}" if lacking else symptom.rstrip(".")
    return limits.explained(f"Ray did not start: {cause}")


def _say(message: str) -> None:
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def _owner_dies_within(seconds: float) -> bool:
    """Its end closes our standard input."""
    readable, _, _ = select.select([sys.stdin], [], [], seconds)
    return bool(readable)


def _watch(folder: Path, patience: float, grace: float) -> None:
    """The watcher's process. Its owner kills it as soon as Ray has started."""
    owner, began = os.getppid(), time.monotonic()
    next_notice = NOTICE_EVERY
    while time.monotonic() - began < patience and not _exhausted(folder):
        if _owner_dies_within(1):
            _say(f"error: {_failure(folder, 'the process ended meanwhile')}")
            return
        if time.monotonic() - began > next_notice:
            _say(f"Ray is still starting after {next_notice:.0f} seconds, and has {patience:.0f} in all.")
            next_notice += NOTICE_EVERY
    verdict = _failure(folder, f"it was not up after {patience:.0f} seconds")
    with suppress(OSError):  # with a full disk, or an owner that has just died, it is said below
        (folder / _VERDICT).write_text(verdict)
        os.kill(owner, signal.SIGUSR2)
    has_died = _owner_dies_within(grace)
    _say(f"error: {verdict}")
    if not has_died:
        os.kill(owner, signal.SIGKILL)


if __name__ == "__main__":
    _watch(Path(sys.argv[1]), patience=float(sys.argv[2]), grace=float(sys.argv[3]))
