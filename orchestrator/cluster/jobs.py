"""What a result folder keeps about each job that was submitted for it.

A job's record is written before it is submitted, and Slurm is asked for the job by name, so none is ever unknown.
"""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, get_args

from fl.errors import DamagedFileError
from fl.files import read_json, versioned_json, write_bytes

Stage = Literal["shared", "runs", "tables"]
JOBS, LOGS = "jobs", "logs"
_TAIL = 4096
"""Bytes at the end of a log that hold its last line."""


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """What a job is to do. The records of the first release have only the first four fields."""

    plan: str = ""
    """The name of a file in the manifest."""
    work: dict[str, int] = field(default_factory=dict)
    """Each run or piece of shared work, with the times that it had failed."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    client_actors: int | None = None
    warning_seconds: int = 120
    """How long before its time limit the job is signalled."""
    site: dict[str, Any] | None = None
    """The profile. With the next two, it lets a tables job submit its grid again."""
    sbatch_defaults: dict[str, str] = field(default_factory=dict)
    """The `SBATCH_` variables that were set."""
    after: list[str] = field(default_factory=list)
    """The names of the jobs that a tables job waits for."""
    earlier_progress: list[int] = field(default_factory=list)
    """How far the grid had come each time that a tables job submitted it again."""


@dataclass(frozen=True, kw_only=True)
class TaskNote:
    """What one task of a job has left word of. A stay is the time from its start, or restart, to its end."""

    ended: bool = False
    """Whether its latest stay ended in order, rather than by being killed."""
    error: str | None = None
    """Why that stay ended early."""
    stalls: int = 0
    """Its stays in a row without progress."""
    needs_requeue: bool = False
    """It has work left, and Slurm has not agreed to requeue it."""
    written: bool = False
    """Whether it wrote the tables."""
    runs_done: int | None = None
    """The runs in those tables."""


def _known_fields(kind: type[JobSpec] | type[TaskNote], content: Mapping[str, Any]) -> dict[str, Any]:
    return {each.name: content[each.name] for each in fields(kind) if each.name in content}


@dataclass(frozen=True)
class JobRecord:
    """The files of one job: its spec, its script, and its tasks' notes and logs."""

    results: Path
    name: str
    """`fedmast-STAGE-SUBMISSION-TOKEN`, which is also the job's name in Slurm."""

    @classmethod
    def new(cls, results: Path, stage: Stage, submission: int) -> Self:
        return cls(results, f"fedmast-{stage}-{submission}-{secrets.token_hex(4)}")

    @property
    def stage(self) -> str:
        return self.name.split("-")[1]

    @property
    def submission(self) -> int:
        """The folder's submissions are numbered from 1."""
        return int(self.name.split("-")[2])

    def path(self, suffix: str = ".json") -> Path:
        return self.results / JOBS / f"{self.name}{suffix}"

    @cached_property
    def spec(self) -> JobSpec:
        content = read_json(self.path())
        for name in ("plan", "work"):
            if name not in content:
                raise DamagedFileError(f"{self.path()} is damaged: it has no {name!r}")
        return JobSpec(**_known_fields(JobSpec, content))

    def notes(self) -> dict[str, TaskNote]:
        """By the task's id in Slurm."""
        task_ids = [path.suffixes[-2][1:] for path in sorted(self.path().parent.glob(f"{self.name}.*.note"))]
        return {task_id: self.note(task_id) for task_id in task_ids}

    def note(self, task_id: str) -> TaskNote:
        try:
            return TaskNote(**_known_fields(TaskNote, read_json(self.path(f".{task_id}.note"))))
        except (FileNotFoundError, DamagedFileError):
            return TaskNote()

    def update_note(self, task_id: str, **changes: Any) -> None:
        with suppress(OSError):  # a full disk must not cost the requeue
            note = replace(self.note(task_id), **changes)
            write_bytes(self.path(f".{task_id}.note"), versioned_json(asdict(note)))

    def logs(self) -> dict[str, Path]:
        """By the task's id in Slurm, in the order of the tasks."""
        paths = (self.results / LOGS).glob(f"{self.name}-*.log")
        by_id = {path.stem.rpartition("-")[2]: path for path in paths}
        return {task_id: by_id[task_id] for task_id in sorted(by_id, key=lambda task_id: (len(task_id), task_id))}


def submitted(results: Path) -> list[JobRecord]:
    """The folder's jobs, oldest first."""
    records = []
    for stage in get_args(Stage):
        paths = (results / JOBS).glob(f"fedmast-{stage}-[0-9]*-????????.json")
        records += [JobRecord(results, path.stem) for path in paths]
    return sorted(records, key=lambda record: record.submission)


def last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else ""
