"""What a job does once Slurm has started it."""

import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from rich.console import Console

from fl.errors import DamagedFileError, InputError
from grids.run import Plan
from orchestrator.cluster.jobs import Job, Queue
from orchestrator.engine import execution, preflight
from orchestrator.engine.options import ExecutionOptions
from orchestrator.engine.signals import Stop
from orchestrator.engine.task import Task
from orchestrator.store import manifest
from orchestrator.store.claims import Claim
from orchestrator.store.folder import MOST_FAILURES, RunFolder, given_up
from orchestrator.store.status import Status, status_of, survey
from slurm import commands

MOST_STALLS = 3
"""Stays in a row without progress, after which a job no longer requeues itself."""


@dataclass
class Worker:
    job: Job
    log: Console
    stop: Stop
    id: str = field(default_factory=lambda: commands.this_job() or "none")
    failed: dict[str, str] = field(default_factory=dict)
    """What has failed in this stay, and is not tried again in it."""

    def run(self) -> int:
        """Returns the exit status."""
        again = f", restart {count}" if (count := os.environ.get("SLURM_RESTART_COUNT")) else ""
        self._say(f"job {self.id} ({self.job.stage}) on {socket.gethostname()} at {time.strftime('%F %T')}{again}")
        try:
            if self.job.stage == "tables":
                return self._tables()
            began = self._progress()
            try:
                status = self._shared() if self.job.stage == "shared" else self._runs()
            except ConnectionError as error:
                self._say(str(error))
                return self._requeue(began)
            if self.stop.by == signal.SIGUSR1:
                self._say("The time limit is near.")
                return self._requeue(began)
        except (InputError, OSError) as error:
            with suppress(OSError):
                self.job.note(self.id, error=str(error))
            raise
        if self.stop.by:
            self._say(f"Stopped by {self.stop.by.name}. Unless Slurm requeues it, the same `submit` goes on from here.")
            return 128 + self.stop.by
        return status

    def _say(self, message: str) -> None:
        with suppress(OSError):
            self.log.print(message, soft_wrap=True)

    @cached_property
    def _plan(self) -> Plan:
        return manifest.read(self.job.results / "manifest" / self.job.order.plan)

    def _unfinished(self) -> list[Task]:
        return preflight.unfinished(self._plan, self.job.results)

    def _look(self, tasks: list[Task]) -> tuple[list[Status], Queue | None]:
        """Their states, after ending the claims of dead jobs and of this job's earlier stays."""
        statuses = [status_of(task.run, task.folder) for task in tasks]
        if not any(each.claim for each in statuses):
            return statuses, None
        try:
            queue = Queue.now(self.job.results)
        except OSError as error:
            self._say(f"{error}\nDead jobs' claims will expire instead.")
            return statuses, None
        queue = Queue(queue.jobs, [entry for entry in queue.entries if entry.id != self.id])
        queue.release_dead(statuses)
        return [status_of(t.run, t.folder) if s.claim else s for t, s in zip(tasks, statuses, strict=True)], queue

    def _execute(self, tasks: list[Task]) -> None:
        order, siblings = self.job.order, int(os.environ.get("SLURM_ARRAY_TASK_COUNT", 1))
        options = ExecutionOptions(
            device=order.device,
            client_actors=order.client_actors,
            wait=False,
            peers=commands.peers(),
            most_runs=-(-len(tasks) // siblings),
            failed_before=order.work,
        )
        execution.check_device(tasks, options)
        if not self.stop.by:
            self.failed |= execution.execute(tasks, options, self.log, self.stop).failed

    def _shared(self) -> int:
        """Succeeds if any run can go ahead, since the runs' job starts only then."""
        if tasks := [task for task in self._unfinished() if task.id in self.job.order.work]:
            self._look(tasks)
            self._execute(tasks)
        if not self.failed or self.stop.by:
            return 0
        runs = [task for task in self._unfinished() if task.run.kind == "run"]
        blocked = {task: need for task in runs for need in reversed(task.run.needs) if need in self.failed}
        for task, need in blocked.items():
            if claim := Claim.take(task.folder.path):
                task.folder.fail(claim, f"it needs {need}, which failed: {self.failed[need]}", None)
                claim.release()
        return int(len(blocked) == len(runs))

    def _runs(self) -> int:
        """Each pass takes what is free, so a later one takes over what a dead job has left."""
        while not self.stop.by:
            unfinished = self._unfinished()
            missing = {task.id for task in unfinished if task.run.kind != "run"}
            ordered = [task for task in unfinished if task.id in self.job.order.work]
            tasks = [task for task in ordered if missing.isdisjoint(task.run.needs)]
            statuses, queue = self._look(tasks)
            left = {
                task: each
                for task, each in zip(tasks, statuses, strict=True)
                if not given_up(task.run, each.state, each.failures, self.job.order.work[task.id])
            }
            if free := [task for task, each in left.items() if each.state != "running" and task.id not in self.failed]:
                self._execute(free)
                continue
            claims = [each.claim for each in left.values() if each.claim and each.state == "running"]
            if self._all_beat([claim for claim in claims if not (queue and queue.owner_lives(claim))]):
                if len(tasks) < len(ordered):
                    self._say(f"{len(ordered) - len(tasks)} runs lack their shared work: see `fedmast status`.")
                if not left:
                    self._dismiss_waiting_tasks()
                self._say("Nothing is left for this job.")
                return int(bool(self.failed) or len(tasks) < len(ordered))
        return 0

    def _all_beat(self, claims: list[Claim]) -> bool:
        """Watch claims that Slurm cannot vouch for, until each shows a heartbeat or one ends."""
        silent = {claim: claim.last_beat() for claim in claims}
        while silent and not self.stop.by:
            time.sleep(1)
            if not all(claim.alive(time.time()) for claim in silent):
                return False
            silent = {claim: beat for claim, beat in silent.items() if claim.last_beat() == beat}
        return not silent

    def _dismiss_waiting_tasks(self) -> None:
        """They would wait for nodes only to find nothing to do, and hold up the tables meanwhile."""
        if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
            with suppress(OSError):
                commands.scancel([array], only_pending=True)

    def _tables(self) -> int:
        from orchestrator.analysis.tables import write_all

        self._say(f"Wrote {len(write_all(self.job.results))} files in {self.job.results}.")
        self.job.note(self.id, written=True)
        if left := sum(each.state != "done" for each in survey(self.job.results)[0]):
            self._say(f"{left} runs are not done, and are missing from the tables: see `fedmast status`.")
        return int(bool(left))

    def _progress(self) -> int:
        """Grows with each round, epoch or run that any task of this job stores."""
        if self.job.stage == "runs":
            folders = [RunFolder(path) for path in (self.job.results / "runs").glob("*")]
            folders = [folder for folder in folders if folder.path.name in self.job.order.work]
        else:
            folders = [task.folder for task in preflight.tasks(self._plan.shared, self.job.results)]
        total = 0
        for folder in folders:
            with suppress(DamagedFileError):
                record = folder.record()
                total += record.round + (record.state == "done") + min(record.failures, MOST_FAILURES)
        return total

    def _requeue(self, began: int) -> int:
        stalls = 0 if self._progress() != began else self.job.notes().get(self.id, {}).get("stalls", 0) + 1
        if stalls >= MOST_STALLS:
            raise InputError(
                f"it made no progress in {stalls} stays in a row, and is not requeued: "
                "see `fedmast logs`, or give it a longer time"
            )
        self.job.note(self.id, stalls=stalls)
        # Requeueing would bring back a job that the user has cancelled meanwhile.
        if any(entry.id == self.id and entry.state == "RUNNING" for entry in commands.squeue([self.job.name])):
            self._say("Requeueing this job.")
            commands.requeue(self.id)
        return 1
