"""Slurm's commands. None of them needs an accounting database.

Those that take a `timeout` are tried once; `calling.retrying` tries them until the controller answers.
"""

import os
import re
import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from slurm import calling, variables
from slurm.calling import TIMEOUT, retrying, run, say
from slurm.errors import NoAnswerError, SlurmError

SBATCH_TIMEOUT = 60.0
"""Long, since a submission that is cut short may or may not have gone in."""
_VITAL_OPTIONS = ("job-name", "dependency", "kill-on-invalid-dep", "output", "open-mode")
"""Given again on the command line, so that jobs are found, ordered and logged whatever a template leaves out."""


class SlurmJob(NamedTuple):
    """A job, or one task of an array, as squeue lists it."""

    id: str
    """`JOB` or `JOB_TASK`."""
    name: str
    state: str
    reason: str

    @property
    def job_id(self) -> str:
        """That of the whole array, for one of its tasks."""
        return self.id.partition("_")[0]

    @property
    def condition(self) -> str:
        """Such as `running`, or `pending (Priority)`."""
        return self.state.lower() if self.reason == "None" else f"{self.state.lower()} ({self.reason})"


class SlurmPartition(NamedTuple):
    """As sinfo prints it. The last three are of each node."""

    name: str
    time_limit: str
    nodes: str
    cpus: str
    megabytes: str
    gres: str


class Peer(NamedTuple):
    """Another node of this job."""

    name: str
    address: str
    launcher: list[str]
    """Runs the command that follows it there, with this process's environment and standard input."""


def version() -> str:
    return run(["sbatch", "--version"], TIMEOUT).strip()


def sbatch(script: Path, options: Mapping[str, str | bool], defaults: Mapping[str, str]) -> str:
    """Queue a script that was rendered with these options, once, and return the job's id.

    Its job name must be new. `defaults` are `SBATCH_` variables. `NoAnswerError` means that the job may be queued.
    """
    name = str(options["job-name"])
    flags = [f"--{option}={options[option]}" for option in _VITAL_OPTIONS if option in options]
    command = ["sbatch", "--parsable", *flags, str(script)]
    environment = variables.for_sbatch(options, defaults)
    unanswered = 0

    def attempt(timeout: float) -> str:
        nonlocal unanswered
        if unanswered:
            taken = _ids_named(name, timeout)
            if taken:
                say(f"Slurm did take it, as job {taken[0]}.")
                return taken[0]
        unanswered += 1
        job_id = _job_id(run(command, SBATCH_TIMEOUT, environment))
        unanswered -= 1
        return job_id

    try:
        job_id = retrying(attempt)
    except NoAnswerError:
        raise
    except SlurmError as refusal:
        return _id_despite(refusal, name)
    if unanswered:
        _cancel_copies(name, job_id)
    return job_id


def _job_id(answer: str) -> str:
    ids = re.findall(r"^(\d+)(?:;.*)?$", answer, re.MULTILINE)
    if not ids:
        raise SlurmError(f"sbatch gave no job id: {answer.strip()}")
    return ids[-1]


def _ids_named(name: str, timeout: float) -> list[str]:
    """Oldest first, and also of jobs that have ended already."""
    return sorted({job.job_id for job in squeue([name], timeout, ended=True)}, key=int)


def _id_despite(refusal: SlurmError, name: str) -> str:
    """The id of a job that is queued although sbatch failed, as a site's wrapper can. Else it raises the refusal."""
    try:
        taken = _ids_named(name, calling.FIRST_TIMEOUT)
    except SlurmError:
        taken = []
    if not taken:
        raise refusal
    say(f"{refusal}\nSlurm did take it, as job {taken[0]}.")
    return taken[0]


def _cancel_copies(name: str, kept: str) -> None:
    """A controller that catches up may act on a submission after we have repeated it."""
    time.sleep(calling.FIRST_PAUSE)
    copies = [job_id for job_id in retrying(partial(_ids_named, name)) if job_id != kept]
    retrying(partial(scancel, copies))


def rehearse(options: Mapping[str, str | bool], timeout: float = TIMEOUT) -> None:
    """Raise if Slurm would refuse such a job, or could never start it."""
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value]
    environment = variables.for_sbatch(options, variables.sbatch_defaults())
    run(["sbatch", "--test-only", *flags, "--wrap=true"], timeout, environment)


def squeue(
    names: Collection[str], timeout: float = TIMEOUT, *, user: int | None = None, ended: bool = False
) -> list[SlurmJob]:
    """One user's jobs of those names; by default our own. With `ended`, also the ended ones that Slurm remembers.

    By name, since ids are used again. For one user, since the controller otherwise sends every job that it has.
    """
    if not names:
        return []
    command = ["squeue", "--noheader", "--array", "--all", "--format=%i|%j|%T|%r"]
    command += [f"--user={os.getuid() if user is None else user}", f"--name={','.join(names)}"]
    if ended:
        command.append("--states=all")
    lines = run(command, timeout).splitlines()
    return [SlurmJob(*line.split("|", 3)) for line in lines if line.count("|") >= 3]


def scancel(job_ids: Sequence[str], timeout: float = TIMEOUT, *, only_pending: bool = False) -> None:
    if not job_ids:
        return
    states = ["--state=PENDING"] if only_pending else []
    run(["scancel", "--quiet", *states, *job_ids], timeout)


def requeue(job_id: str, timeout: float = TIMEOUT) -> None:
    run(["scontrol", "requeue", job_id], timeout)


def max_array_size(timeout: float = TIMEOUT) -> int:
    found = re.search(r"^MaxArraySize\s*=\s*(\d+)", run(["scontrol", "show", "config"], timeout), re.MULTILINE)
    return int(found[1]) if found else 1001


def partitions(timeout: float = TIMEOUT) -> list[SlurmPartition]:
    lines = run(["sinfo", "--noheader", "--format=%P|%l|%D|%c|%m|%G"], timeout).splitlines()
    return [SlurmPartition(*line.split("|")) for line in lines if line.count("|") == 5]


def this_job() -> str | None:
    """The id of the job that this process is in, as `SlurmJob.id` spells it."""
    array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{array}_{task}" if array else os.environ.get("SLURM_JOB_ID")
