"""Running stages one after another, each in a process of its own and within its time, into one file."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_GRACE = 5.0
"""Seconds that a stage has to end once it is told to."""


def run_stages(budgets: Mapping[str, float], command: Callable[[str, float], Sequence[str]], report: Path) -> bool:
    """Whether all passed. `budgets` are in seconds, and what one stage does not use goes to the next.

    `command` gets a stage's name and its deadline. The stage writes straight to the end of the report, so that its
    lines outlast it, and this process too.
    """
    deadline, passed = time.time(), True
    for name, budget in budgets.items():
        began = time.time()
        deadline += budget
        write(report, f"\n== {name}")
        earlier = report.stat().st_size
        outcome = _run_stage(command(name, deadline), deadline, report)
        print(report.read_bytes()[earlier:].decode(errors="replace"), end="")
        write(report, f"-- {outcome} after {time.time() - began:.0f} s")
        passed = passed and outcome == "passed"
    return passed


def write(report: Path, line: str) -> None:
    print(line, flush=True)
    with report.open("a") as file:
        print(line, file=file)


def _run_stage(command: Sequence[str], deadline: float, report: Path) -> str:
    with report.open("a") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
    try:
        status = process.wait(max(0, deadline - time.time()))
    except subprocess.TimeoutExpired:
        return "CUT OFF"
    finally:
        if process.returncode is None:
            _stop(process)
    return "passed" if status == 0 else f"FAILED with status {status}"


def _stop(process: subprocess.Popen[bytes]) -> None:
    """With the commands that it has started, which share its process group and end their own Ray."""
    os.killpg(process.pid, signal.SIGTERM)
    patience = time.time() + _GRACE
    with suppress(ProcessLookupError):  # the group is empty
        while time.time() < patience:
            process.poll()
            os.killpg(process.pid, 0)
            time.sleep(0.1)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
