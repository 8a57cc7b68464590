"""Getting a job that has work left back into the queue.

A job requeues itself. If Slurm ends it before it can, the tables job that waits for it submits the grid again.
"""

import signal
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from fl.errors import DamagedFileError
from grids.run import Run
from orchestrator.cluster.jobs import JobRecord
from orchestrator.engine import preflight
from orchestrator.engine.signals import Stop
from orchestrator.store.folder import MOST_FAILURES
from slurm import calling, commands
from slurm.commands import SlurmJob
from slurm.errors import NoAnswerError, SlurmError

MOST_STALLS = 3
"""Stays in a row without progress, after which a job is no longer requeued."""
REQUEUE_PATIENCE = 3600.0
"""Seconds. A controller that is away enforces no time limit, so the job can go on asking."""


def progress(work: Iterable[Run], results: Path) -> int:
    """A count that grows with each round, epoch, failure or finished run that is stored for that work."""
    total = 0
    for task in preflight.tasks(list(work), results):
        with suppress(DamagedFileError):
            record = task.folder.record()
            total += record.round + min(record.failures, MOST_FAILURES)
            if record.state == "done":
                total += 1
    return total


def requeue(record: JobRecord, task_id: str, stop: Stop) -> None:
    """Ask until Slurm agrees or ends this task. Until it agrees, the task's note says that it needs requeueing."""
    cause = record.note(task_id).error
    record.update_note(task_id, needs_requeue=True)

    def attempt(timeout: float) -> None:
        if _is_ending(record, task_id, stop):
            return
        calling.say("Requeueing this job.")
        try:
            commands.requeue(task_id, timeout)
        except NoAnswerError as error:
            record.update_note(task_id, error=f"it could not requeue itself: {error}")
            raise
        record.update_note(task_id, needs_requeue=False, error=cause)

    calling.retrying(attempt, REQUEUE_PATIENCE)
    if record.note(task_id).needs_requeue:
        note_why_it_ends(record, task_id)


def _is_ending(record: JobRecord, task_id: str, stop: Stop) -> bool:
    """Requeueing would bring back a job that the user has cancelled meanwhile."""
    if signal.SIGTERM in stop.heard:
        return True
    try:
        listed = _listed(record, task_id)
    except SlurmError as error:
        calling.say(str(error))
        return signal.SIGTERM in stop.heard  # Slurm sends it to every job that it ends
    return listed is None or listed.state not in ("RUNNING", "SUSPENDED", "STOPPED")


def _listed(record: JobRecord, task_id: str) -> SlurmJob | None:
    jobs = commands.squeue([record.name], calling.FIRST_TIMEOUT)
    return next((job for job in jobs if job.id == task_id), None)


def note_why_it_ends(record: JobRecord, task_id: str) -> None:
    """For a task that Slurm is ending: at its time limit it needs requeueing, but not if it is cancelled."""
    with suppress(SlurmError):
        listed = _listed(record, task_id)
        if listed and listed.reason == "TimeLimit":
            cause = record.note(task_id).error or "its time limit came before it could requeue itself"
            record.update_note(task_id, needs_requeue=True, error=cause)
        else:
            record.update_note(task_id, needs_requeue=False, error=None)


def cut_off(records: Iterable[JobRecord]) -> list[str]:
    """The ids of those ended jobs' tasks that had work left, and that nobody cancelled."""
    records = [record for record in records if record.stage != "tables"]
    notes = {task_id: note for record in records for task_id, note in record.notes().items()}
    found = {task_id for task_id, note in notes.items() if note.needs_requeue}
    ask = partial(commands.squeue, [record.name for record in records], ended=True)
    for job in calling.retrying(ask, REQUEUE_PATIENCE):
        # Ray can make a process exit without a word when its node dies.
        exited_midway = job.reason == "NonZeroExitCode" and job.id in notes and not notes[job.id].ended
        if job.state == "CANCELLED":
            found.discard(job.id)
        elif job.state == "TIMEOUT" or exited_midway:
            found.add(job.id)
    return sorted(found)
