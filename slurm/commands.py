"""Slurm's commands. None of them needs an accounting database."""

import os
import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from slurm.errors import SlurmError

PATIENCE = 120.0
"""Seconds that a command may take."""
_VARIABLE_OF = {"time": "TIMELIMIT", "array": "ARRAY_INX", "mem": "MEM_PER_NODE"}
"""Where an option's `SBATCH_` variable is not its name in capitals."""


class Entry(NamedTuple):
    """A job, or one task of an array, that has not ended."""

    id: str
    """`JOB` or `JOB_TASK`."""
    name: str
    state: str
    reason: str

    @property
    def job(self) -> str:
        return self.id.partition("_")[0]


class Peer(NamedTuple):
    """Another node of this job."""

    name: str
    address: str
    launcher: list[str]
    """Runs the command that follows it there, with this process's environment and standard input."""


def _run(*command: str, without: Collection[str] = ()) -> str:
    """`without` names environment variables. Those that filter what squeue lists or scancel ends always go."""
    hidden = ("SQUEUE_", "SCANCEL_", "SINFO_")
    environment = {k: v for k, v in os.environ.items() if k not in without and not k.startswith(hidden)}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env=environment,
            timeout=PATIENCE,
        )
    except FileNotFoundError:
        raise SlurmError(f"there is no {command[0]} on the PATH: use a login node, or load Slurm's module") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} gave no answer in {PATIENCE:.0f} seconds") from None
    if done.returncode:
        raise SlurmError(f"{command[0]} failed:\n{(done.stderr or done.stdout).strip()}")
    return done.stdout


def version() -> str:
    return _run("sbatch", "--version").strip()


def sbatch(script: Path, options: Mapping[str, str | bool]) -> str:
    """Queue a script that was rendered with these options, and return the job's id."""
    # The environment outranks a script's directives, and inside an allocation it describes the wrong job.
    without = {f"SBATCH_{_VARIABLE_OF.get(name, name.upper().replace('-', '_'))}" for name in options} | {"SBATCH_WAIT"}
    if "SLURM_JOB_ID" in os.environ:
        without |= {name for name in os.environ if name.startswith("SLURM_") and not name.startswith("SLURM_CONF")}
    # Given again, so that jobs are found, ordered and logged whatever a user's template leaves out.
    vital = ("job-name", "dependency", "kill-on-invalid-dep", "output", "open-mode")
    flags = [f"--{name}={options[name]}" for name in vital if name in options]
    answer = _run("sbatch", "--parsable", *flags, str(script), without=without)
    if not (ids := re.findall(r"^(\d+)(?:;.*)?$", answer, re.MULTILINE)):
        raise SlurmError(f"sbatch gave no job id:\n{answer.strip()}")
    return ids[-1]


def rehearse(options: Mapping[str, str | bool]) -> None:
    """Raise if Slurm would refuse such a job, or could never start it."""
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
    _run("sbatch", "--test-only", *flags, "--wrap=true")


def squeue(names: Collection[str]) -> list[Entry]:
    """By name, since ids are used again, and squeue refuses one that it has forgotten."""
    if not names:
        return []
    lines = _run("squeue", "--noheader", "--array", "--all", f"--name={','.join(names)}", "--format=%i|%j|%T|%r")
    return [Entry(*line.split("|", 3)) for line in lines.splitlines() if line.count("|") >= 3]


def scancel(jobs: Sequence[str], only_pending: bool = False) -> None:
    if jobs:
        _run("scancel", "--quiet", *(["--state=PENDING"] if only_pending else []), *jobs)


def requeue(job: str) -> None:
    _run("scontrol", "requeue", job)


def max_array_size() -> int:
    found = re.search(r"^MaxArraySize\s*=\s*(\d+)", _run("scontrol", "show", "config"), re.MULTILINE)
    return int(found[1]) if found else 1001


def partitions() -> list[list[str]]:
    """Name, time limit, nodes, and each node's cores, megabytes and generic resources."""
    return [line.split("|") for line in _run("sinfo", "--noheader", "--format=%P|%l|%D|%c|%m|%G").splitlines()]


def this_job() -> str | None:
    """The id of the job that this process is in, as `Entry.id` spells it."""
    array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{array}_{task}" if array else os.environ.get("SLURM_JOB_ID")


def peers() -> list[Peer]:
    """Each has a step of its own, so that losing one leaves the others."""
    if int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) == 1:
        return []
    listed = _run("sinfo", "--noheader", "--all", "--Node", f"--nodes={os.environ['SLURM_JOB_NODELIST']}", "-o%N %o")
    addresses = dict(line.split() for line in listed.splitlines())
    step = ["srun", "--quiet", "--overlap", "--nodes=1", "--ntasks=1", "--cpu-bind=none", "--mpi=none"]
    step.append("--export=ALL")
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):
        step.append(f"--cpus-per-task={cpus}")
    here = os.environ["SLURMD_NODENAME"]
    return [Peer(name, address, [*step, f"--nodelist={name}"]) for name, address in addresses.items() if name != here]
