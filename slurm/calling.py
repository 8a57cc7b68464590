"""Running one of Slurm's commands, whose controller may be slow or away for minutes.

Every wait is announced on standard error, which in a job is its log.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from slurm import variables
from slurm.errors import NoAnswerError, SlurmError

Answer = TypeVar("Answer")

PATIENCE = 300.0
"""Seconds for which a command that a person waits for is tried again."""
TIMEOUT = 30.0
"""Seconds that a command may take, if it is tried only once."""
FIRST_TIMEOUT, LONGEST_TIMEOUT = 10.0, 60.0
"""Of a command that is tried again. They grow, so that a controller which is always slow is heard in the end."""
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 20.0
NOTICE_AFTER = 5.0

_CONTROLLER_AWAY = re.compile(
    r"timed out|unable to contact|connection (refused|reset|failure)|connect failure|(send|receive|shutdown) failure"
    r"|zero bytes|transport endpoint|unexpected (message|msg)|standby mode|protocol authentication|backoff",
    re.IGNORECASE,
)
_FINAL = re.compile(
    r"permission denied|invalid (job id|user)|presently disabled|configuration source|unrecognized option",
    re.IGNORECASE,
)
_QUEUE_FULL = "sleeping and retrying"
"""sbatch says so at MaxJobCount, and then tries for two minutes."""


def say(message: str) -> None:
    with suppress(OSError):  # a log on a full disk must not cost the requeue
        print(message, file=sys.stderr, flush=True)


def controller_is_away(words: str) -> bool:
    """Whether a command's error output tells of a failure to reach the controller, rather than of a refusal."""
    return bool(_CONTROLLER_AWAY.search(words))


def require(program: str) -> None:
    if not shutil.which(program):
        raise SlurmError(f"there is no {program} on the PATH: use a login node, or load Slurm's module")


def run(command: Sequence[str], timeout: float, environment: Mapping[str, str] | None = None) -> str:
    """Returns its output. Raises `NoAnswerError` if another try may succeed, and `SlurmError` if it was refused."""
    program = command[0]
    require(program)
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        env=variables.for_queries() if environment is None else environment,
        process_group=0,
    ) as process:
        try:
            output, errors = _finish(process, program, timeout)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)  # at many sites it is a script, with children of its own
    if process.returncode == 0:
        return output
    words = (errors or output).strip() or f"exit status {process.returncode}"
    # Sites word their refusals of a job freely. The other commands have only a few reasons to refuse.
    may_pass = controller_is_away(words) if program == "sbatch" else not _FINAL.search(words)
    kind = NoAnswerError if may_pass else SlurmError
    raise kind(f"{program} failed: {words}")


def _finish(process: subprocess.Popen[str], program: str, timeout: float) -> tuple[str, str]:
    """Returns its output and its error output."""
    deadline = time.monotonic() + timeout
    is_announced = False
    while True:
        try:
            return process.communicate(timeout=min(NOTICE_AFTER, deadline - time.monotonic()))
        except subprocess.TimeoutExpired as expiry:
            words = (expiry.stderr or b"").decode(errors="replace").strip()
        if _QUEUE_FULL in words:
            raise SlurmError(f"{words}\nThe cluster's queue is full, as at its MaxJobCount: try again later.")
        if time.monotonic() >= deadline:
            raise NoAnswerError(f"{program} gave no answer in {timeout:.0f} seconds" + (f": {words}" if words else ""))
        if not is_announced:
            is_announced = True
            say(f"Waiting for {program} to answer.")


def retrying(attempt: Callable[[float], Answer], patience: float | None = None) -> Answer:
    """Call `attempt` with a time-out until Slurm answers it, for `patience` seconds, by default `PATIENCE`."""
    patience = PATIENCE if patience is None else patience
    began, pause = time.monotonic(), FIRST_PAUSE
    tries = 0
    while True:
        tries += 1
        try:
            return attempt(min(tries * FIRST_TIMEOUT, LONGEST_TIMEOUT))
        except NoAnswerError as error:
            waited = time.monotonic() - began
            if waited + pause > patience:
                raise NoAnswerError(f"{error}\nGave up after {tries} tries in {waited:.0f} seconds.") from None
            say(f"{error}\nTrying again in {pause:.0f} s.")
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)
