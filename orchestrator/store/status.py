"""How far each run of a result folder has come, read from the folder alone."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from fl.errors import DamagedFileError, InputError
from grids.run import Run
from orchestrator.store import manifest
from orchestrator.store.claims import Claim
from orchestrator.store.folder import RunFolder, shared_root

State = Literal["pending", "queued", "running", "interrupted", "failed", "done"]


@dataclass(frozen=True)
class Status:
    run: Run
    state: State
    round: int = 0
    cause: str | None = None
    failures: int = 0
    claim: Claim | None = None
    stall: str | None = None
    """For a running run, what it has long been waiting for."""


def status_of(run: Run, folder: RunFolder) -> Status:
    try:
        record = folder.verified()
    except DamagedFileError as error:
        return Status(run, "failed", cause=str(error))
    if record.state == "done":
        return Status(run, "done", record.round)
    if (claim := Claim.on(folder.path)) and claim.alive(time.time()):
        return Status(run, "running", record.round, None, record.failures, claim, claim.stall())
    state: State = "interrupted" if record.state == "started" else record.state
    return Status(run, state, record.round, record.cause, record.failures, claim)


def survey(results: Path) -> tuple[list[Status], list[Status]]:
    """The runs, those copied in without a plan included, and the work that they share."""
    if not results.is_dir():
        raise InputError(f"{results} is not a folder" if results.exists() else f"{results} does not exist")
    plan = manifest.planned(results)
    started = {path.name for path in (results / "runs").glob("[!.]*")}
    runs = list(plan.runs)
    for name in sorted(started - {run.id for run in runs}):
        if (results / "runs" / name).is_dir() and (stored := RunFolder(results / "runs" / name).config()):
            runs.append(replace(Run.restore(stored), id=name))
    if not runs:
        raise InputError(f"{results} holds no runs; give the folder that was `--out` of `fedmast run` or `submit`")
    own = [status_of(run, RunFolder.of(run, results)) if run.id in started else Status(run, "pending") for run in runs]
    return own, [_shared_status(run) for run in plan.shared]


def _shared_status(run: Run) -> Status:
    versions = list(shared_root(run.id).glob("[!.]*"))
    if not versions:
        return Status(run, "pending")
    return status_of(run, RunFolder(max(versions, key=lambda path: path.stat().st_mtime)))
