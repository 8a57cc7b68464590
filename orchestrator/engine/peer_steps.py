"""The Slurm steps that keep Ray running on a job's other nodes."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from slurm import calling
from slurm.commands import Peer

DISMISSAL_PATIENCE = 5.0


class PeerStep:
    """It runs `command` on the peer until its standard input is closed."""

    def __init__(self, peer: Peer, command: Sequence[str], log: Path) -> None:
        self.name = peer.name
        self._command, self._log = [*peer.launcher, *command], log
        self._pause = calling.FIRST_PAUSE
        self._launch()

    def _launch(self) -> None:
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        self._relaunch_at: float | None = None

    def words(self) -> str:
        """The end of what srun and the node have printed."""
        lines = self._log.read_text(errors="replace").strip().splitlines()
        return "\n".join(lines[-5:]) or "no word from it"

    def keep_starting(self) -> None:
        """Launch it again if Slurm's controller was away. Raises `ConnectionError` if it has failed otherwise."""
        if self._process.poll() is None:
            return
        if not calling.controller_is_away(self.words()):
            raise ConnectionError(f"Ray did not start on {self.name}: {self.words()}")
        if self._relaunch_at is None:
            calling.say(f"{self.words()}\nTrying {self.name} again in {self._pause:.0f} s.")
            self._relaunch_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, calling.LONGEST_PAUSE)
        elif time.monotonic() >= self._relaunch_at:
            self.dismiss()
            self._launch()

    def dismiss(self) -> None:
        """Tell the node to end, by closing its input. A signal would make srun kill it before it had cleaned up."""
        assert self._process.stdin
        self._process.stdin.close()

    def wait(self, deadline: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(deadline - time.monotonic())


@contextmanager
def running_on(peers: Sequence[Peer], command: Sequence[str], folder: Path) -> Iterator[list[PeerStep]]:
    """Yields a step for each peer, whose log lies in `folder`."""
    steps: list[PeerStep] = []
    try:
        for number, peer in enumerate(peers):
            steps.append(PeerStep(peer, command, folder / f"step-{number}.log"))
        yield steps
    finally:
        for step in steps:
            step.dismiss()
        deadline = time.monotonic() + DISMISSAL_PATIENCE
        for step in steps:
            step.wait(deadline)
