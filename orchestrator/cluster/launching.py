"""Putting single jobs into Slurm's queue, as the only submission to their folder."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from fl.errors import InputError
from fl.files import cache_folder, versioned_json
from fl.training.devices import KERNELS_VARIABLE
from orchestrator.cluster.jobs import JOBS, LOGS, JobRecord, JobSpec
from orchestrator.store.claims import Claim, ClaimLostError
from slurm import calling, commands, script
from slurm.errors import NoAnswerError, SlurmError
from slurm.script import Batch
from slurm.site import Site

LOCK_PATIENCE = 900.0
"""Seconds to wait for another submission, which may itself be waiting for Slurm."""
_PURPOSES = {
    "shared": "Makes the pretrained models and frozen histories that the runs share.",
    "runs": "Takes unfinished runs, costliest first, until none is left.",
    "tables": "Merges the results and writes the tables.",
}


def batch_for(record: JobRecord) -> Batch:
    """The job on one node, waiting for no other."""
    environment = {"FEDMAST_DATA": str(cache_folder())}
    if os.environ.get(KERNELS_VARIABLE):
        environment[KERNELS_VARIABLE] = os.environ[KERNELS_VARIABLE]
    return Batch(
        name=record.name,
        purpose=_PURPOSES[record.stage],
        # With -P, a folder of the user's that is called `slurm` does not hide ours.
        command=[sys.executable, "-P", "-m", "orchestrator", "job", str(record.path())],
        logs=record.results / LOGS,
        environment=environment,
        light=record.stage == "tables",
    )


@contextmanager
def submission_lock(results: Path) -> Iterator[Claim]:
    """Yields the claim on the folder of job records. Two submissions at once would each find the queue empty."""
    (results / LOGS).mkdir(exist_ok=True)
    claim = _wait_for_lock(results)
    try:
        with claim.kept_alive():
            yield claim
    except ClaimLostError:
        raise InputError(
            f"another `fedmast submit` took {results} over while this one stood still; repeat it"
        ) from None
    finally:
        claim.release()


def _wait_for_lock(results: Path) -> Claim:
    deadline = time.monotonic() + LOCK_PATIENCE
    announced = None
    while True:
        claim = Claim.take(results / JOBS)
        if claim:
            return claim
        standing = Claim.on(results / JOBS)
        owner = standing.owner() if standing else {}
        other = f"another `fedmast submit` (process {owner.get('pid')} on {owner.get('host')})"
        if time.monotonic() > deadline:
            raise InputError(f"{other} is at work on {results}; try again when it has ended")
        if owner and other != announced:
            calling.say(f"Waiting for {other}.")
            announced = other
        time.sleep(0.5)


@dataclass
class Launcher:
    site: Site
    report: Callable[[str], object]
    lock: Claim | None
    """None in a dry run, which reports the scripts and writes nothing."""
    is_cancelled: Callable[[], bool]
    launched: dict[str, JobRecord] = field(default_factory=dict)
    """By Slurm's id or, in a dry run, a word that stands for it."""

    def launch(self, record: JobRecord, spec: JobSpec, batch: Batch) -> str:
        """Returns the job's key in `launched`."""
        if self.is_cancelled():
            raise InputError("it was cancelled, and submits no more")
        text = script.render(self.site, batch)
        if self.lock is None:
            self.report(text)
            job_id = f"{record.stage.upper()}_JOB"
        else:
            spec = replace(spec, warning_seconds=script.warning_seconds(self.site, batch))
            # Through the lock, so that a submission which has lost it stops here.
            self.lock.write(record.path().name, versioned_json(asdict(spec), indent=None))
            self.lock.write(record.path(".sh").name, text.encode(errors="surrogateescape"))
            job_id = self._sbatch(record, spec, batch)
            self.report(f"job {job_id}: {record.stage}{_size(spec, batch)}")
        self.launched[job_id] = record
        return job_id

    def _sbatch(self, record: JobRecord, spec: JobSpec, batch: Batch) -> str:
        job = f"the {record.stage} job ({record.path('.sh')})"
        before = f"Queued before it: job {', '.join(self.launched)}. " if self.launched else ""
        try:
            return commands.sbatch(record.path(".sh"), script.options(self.site, batch), spec.sbatch_defaults)
        except NoAnswerError as error:
            raise NoAnswerError(
                f"{job} may or may not be queued. {error}\n"
                f"{before}Once Slurm answers, the same command submits what is missing, and nothing twice."
            ) from None
        except SlurmError as error:
            hint = " Options for that job alone go under [tables] in the profile." if batch.light else ""
            raise SlurmError(
                f"{job} was refused. {error}\n"
                f"{before or 'Nothing was queued. '}The same command submits what is missing.{hint}"
            ) from None


def _size(spec: JobSpec, batch: Batch) -> str:
    if not spec.work:
        return ""
    if batch.tasks > 1:
        return f" ({len(spec.work):,}, on {batch.tasks} tasks)"
    nodes = "1 node" if batch.nodes == 1 else f"{batch.nodes} nodes"
    return f" ({len(spec.work):,}, on {nodes})"
