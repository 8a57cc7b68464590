"""Queueing what is neither finished nor queued: shared work, then runs, then tables."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fl.errors import InputError
from fl.files import cache_folder, versioned_json, write_bytes
from grids.run import Plan
from orchestrator.cluster.jobs import JOBS, LOGS, Job, Order, Queue, Stage
from orchestrator.engine import preflight
from orchestrator.store import manifest
from orchestrator.store.claims import LEASE, Claim
from orchestrator.store.folder import given_up
from orchestrator.store.status import Status, status_of
from slurm import commands, script
from slurm.errors import SlurmError
from slurm.script import Batch
from slurm.site import Site

_PURPOSES = {
    "shared": "Makes the pretrained models and frozen histories that the runs share.",
    "runs": "Takes unfinished runs, costliest first, until none is left.",
    "tables": "Merges the results and writes the tables.",
}


@dataclass(frozen=True)
class Submission:
    plan: Plan
    results: Path
    """An absolute path."""
    site: Site
    order: Order
    """The device and the actors; the rest is filled in for each job."""
    report: Callable[[str], object]
    retry_failed: bool = False
    dry_run: bool = False
    """Report the scripts, and write nothing."""

    def submit(self) -> Counter[str]:
        """Returns how many runs were `submitted`, are `done`, `under way` already, or `given up`."""
        script.render(self.site, self._batch(Job.new(self.results, "runs", 0)))  # a bad template or path stops us here
        if not self.dry_run:
            commands.version()
        tasks = preflight.unfinished(self.plan, self.results)
        order = self.order if self.dry_run else replace(self.order, plan=manifest.write(self.results, self.plan).name)
        with nullcontext() if self.dry_run else _alone(self.results):
            queue = Queue.settled(self.results)
            statuses = [status_of(task.run, task.folder) for task in tasks]
            if not self.dry_run:
                _release_abandoned(statuses)
            statuses = [each for each in queue.amend(statuses) if each.state != "done"]
            fates = {each.run.id: self._fate(each) for each in statuses if each.run.kind == "run"}
            runs = [each for each in statuses if fates.get(each.run.id) == "submitted"]
            needed = {need for each in runs for need in each.run.needs}
            self._queue_all([each for each in statuses if each.run.id in needed], runs, queue, order)
        return Counter(fates.values()) + Counter(done=len(self.plan.runs) - len(fates))

    def _fate(self, each: Status) -> str:
        if each.state in ("queued", "running"):
            return "under way"
        return "given up" if given_up(each.run, each.state, each.failures) and not self.retry_failed else "submitted"

    def _queue_all(self, shared: list[Status], runs: list[Status], queue: Queue, order: Order) -> None:
        number = queue.jobs[-1].submission + 1 if queue.jobs else 1
        new: list[str] = []

        def add(stage: Stage, work: list[Status], **shape: Any) -> None:
            job = Job.new(self.results, stage, number)
            failures = {each.run.id: each.failures for each in work}
            new.append(self._queue(job, replace(order, work=failures), self._batch(job, **shape), new))

        # Work that is in a live job's order is `queued`, or `running` there.
        makers = {
            id: job for id, job in queue.live("shared").items() if any(each.run.id in job.order.work for each in shared)
        }
        made = {id for job in makers.values() for id in job.order.work}
        if any(each.run.id not in made or each.state not in ("queued", "running") for each in shared):
            add("shared", shared)
        if runs:
            earlier = queue.live("runs")
            free = self.site.parallel - sum(entry.job in earlier for entry in queue.entries)
            tasks = self._most_tasks(min(free if free > 0 else self.site.parallel, len(runs)))
            nodes = (self.site.nodes or 1) if self.site.mode == "cluster" else 1
            add("runs", runs, nodes=nodes, tasks=tasks, needs=list(new or makers), after=[*earlier] * (free <= 0))
        last = queue.jobs[-1] if queue.jobs else None
        written = last and any(note.get("written") for note in last.notes().values())
        if new or not (written or last in queue.live("tables").values()):
            add("tables", [], light=True, after=[*queue.live(), *new])

    def _most_tasks(self, wanted: int) -> int:
        try:
            return max(1, min(wanted, commands.max_array_size())) if wanted > 1 else 1
        except SlurmError:  # a dry run needs no Slurm, and sbatch will say if it is too many
            return wanted

    def _batch(self, job: Job, **shape: Any) -> Batch:
        # With -P, a folder of the user's that is called `slurm` does not hide ours.
        command = [sys.executable, "-P", "-m", "orchestrator", "job", str(job.path())]
        environment = {"FEDMAST_DATA": str(cache_folder())}
        return Batch(job.name, _PURPOSES[job.stage], command, self.results / LOGS, environment, **shape)

    def _queue(self, job: Job, order: Order, batch: Batch, earlier: list[str]) -> str:
        """Returns the job's id or, in a dry run, a word that stands for it."""
        text = script.render(self.site, batch)
        if self.dry_run:
            self.report(text)
            return f"{job.stage.upper()}_JOB"
        write_bytes(job.path(), versioned_json(asdict(order), indent=None))
        write_bytes(job.path(".sh"), text.encode(errors="surrogateescape"))
        try:
            job_id = commands.sbatch(job.path(".sh"), script.options(self.site, batch))
        except SlurmError as error:
            went_in = f"Queued before it: job {', '.join(earlier)}." if earlier else "Nothing was queued."
            hint = " Options for that job alone go under [tables] in the profile." if batch.light else ""
            raise SlurmError(
                f"the {job.stage} job ({job.path('.sh')}) was refused. {error}\n"
                f"{went_in} The same command submits what is missing.{hint}"
            ) from None
        size = f"{batch.tasks} tasks" if batch.tasks > 1 else f"{batch.nodes} node{'s' * (batch.nodes > 1)}"
        self.report(f"job {job_id}: {job.stage}" + (f" ({len(order.work):,}, on {size})" if order.work else ""))
        return job_id


def _release_abandoned(statuses: list[Status]) -> None:
    """Only this machine can tell at once that a `fedmast run` on it was killed."""
    for each in statuses:
        if each.claim and each.state != "running":
            each.claim.release()


@contextmanager
def _alone(results: Path) -> Iterator[None]:
    """Two submissions at once would each find the queue empty."""
    (results / LOGS).mkdir(exist_ok=True)
    deadline = time.monotonic() + 2 * LEASE
    while not (claim := Claim.take(results / JOBS)):
        if time.monotonic() > deadline:
            raise InputError(f"another `fedmast submit` is at work on {results}; try again when it has ended")
        time.sleep(0.2)
    try:
        yield
    finally:
        claim.release()
