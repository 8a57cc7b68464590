"""The jobs that were submitted for a result folder. Slurm is only asked which of them are alive.

A job's record is written before it is submitted, and the job is found by its name, so that none is ever unknown.
"""

import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

from fl.errors import DamagedFileError
from fl.files import read_json, versioned_json, write_bytes
from orchestrator.store.claims import Claim
from orchestrator.store.status import Status
from slurm import commands

Stage = Literal["shared", "runs", "tables"]
JOBS, LOGS = "jobs", "logs"
ENDING_PATIENCE = 45.0
"""Slurm gives a job 30 seconds to end, by default."""


@dataclass(frozen=True)
class Job:
    results: Path
    name: str
    """`fedmast-STAGE-SUBMISSION-TOKEN`."""

    @classmethod
    def new(cls, results: Path, stage: Stage, submission: int) -> "Job":
        return cls(results, f"fedmast-{stage}-{submission}-{secrets.token_hex(4)}")

    @property
    def stage(self) -> str:
        return self.name.split("-")[1]

    @property
    def submission(self) -> int:
        return int(self.name.split("-")[2])

    def path(self, suffix: str = ".json") -> Path:
        return self.results / JOBS / f"{self.name}{suffix}"

    @cached_property
    def order(self) -> "Order":
        content = read_json(self.path())
        try:
            return Order(*(content[name] for name in Order.__annotations__))
        except KeyError as error:
            raise DamagedFileError(f"{self.path()} is damaged: it has no {error}") from None

    def notes(self) -> dict[str, dict[str, Any]]:
        """What its tasks have left, by their Slurm ids."""
        notes = {}
        for path in sorted(self.path().parent.glob(f"{self.name}.*.note")):
            with suppress(DamagedFileError):  # a note is only a hint
                notes[path.suffixes[-2][1:]] = read_json(path)
        return notes

    def note(self, task: str, **content: Any) -> None:
        write_bytes(self.path(f".{task}.note"), versioned_json(content))


@dataclass(frozen=True)
class Order:
    """What a job is to do."""

    plan: str
    """The name of a file in the manifest."""
    work: dict[str, int] = field(default_factory=dict)
    """Each run or piece of shared work, with the times that it had failed."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    client_actors: int | None = None


def submitted(results: Path) -> list[Job]:
    """Oldest first."""
    jobs = (Job(results, path.stem) for stage in get_args(Stage) for path in _records(results, stage))
    return sorted(jobs, key=lambda job: job.submission)


def _records(results: Path, stage: str) -> Iterable[Path]:
    return (results / JOBS).glob(f"fedmast-{stage}-[0-9]*-????????.json")


@dataclass(frozen=True)
class Queue:
    """Read the folder before asking Slurm: a job that starts between the two would otherwise seem dead."""

    jobs: list[Job]
    entries: list[commands.Entry]

    @classmethod
    def now(cls, results: Path) -> "Queue":
        jobs = submitted(results)
        return cls(jobs, commands.squeue([job.name for job in jobs]))

    @classmethod
    def settled(cls, results: Path) -> "Queue":
        """Once no job is ending, as until then a cancelled job looks like a requeued one."""
        deadline = time.monotonic() + ENDING_PATIENCE
        while True:
            queue = cls.now(results)
            staying = [entry for entry in queue.entries if entry.state != "COMPLETING"]
            if staying == queue.entries or time.monotonic() > deadline:
                return cls(queue.jobs, staying)
            time.sleep(1)

    def live(self, stage: Stage | None = None) -> dict[str, Job]:
        """By Slurm's id, oldest first."""
        ids = {entry.name: entry.job for entry in self.entries}
        return {ids[job.name]: job for job in self.jobs if job.name in ids and stage in (None, job.stage)}

    def owner_lives(self, claim: Claim) -> bool | None:
        """None if the owner is not one of this folder's jobs."""
        owner = claim.owner()
        if all(job.name != owner.get("job_name") for job in self.jobs):
            return None
        return any(entry.id == owner["job"] and entry.state != "PENDING" for entry in self.entries)

    def release_dead(self, statuses: Iterable[Status]) -> None:
        """End the claims of dead owners, which another machine would otherwise have to wait out."""
        for each in statuses:
            if each.claim and self.owner_lives(each.claim) is False:
                each.claim.release()

    def amend(self, statuses: list[Status]) -> list[Status]:
        """The folder's states, with what Slurm knows. Shared work must come before what needs it."""
        ordered = {id: failures for job in self.live().values() for id, failures in job.order.work.items()}
        amended, stuck = [], set[str]()
        for each in statuses:
            if each.state == "running" and each.claim and self.owner_lives(each.claim) is False:
                each = replace(each, state="interrupted")
            if each.state not in ("done", "running"):
                if each.failures <= ordered.get(each.run.id, -1) and stuck.isdisjoint(each.run.needs):
                    each = replace(each, state="queued", cause=None)
                else:
                    stuck.add(each.run.id)
            amended.append(each)
        return amended

    def errors(self) -> list[str]:
        """Why jobs of the latest submission ended early, where they could say."""
        latest = [job for job in self.jobs if job.submission == self.jobs[-1].submission]
        return [
            f"job {task} ({job.stage}): {note['error']}"
            for job in latest
            for task, note in job.notes().items()
            if note.get("error")
        ]
