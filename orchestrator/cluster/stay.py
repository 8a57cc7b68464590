"""One stay of a job on its nodes: from Slurm starting it to its end, or to its requeue."""

import os
import signal
import socket
import time
from contextlib import suppress
from functools import partial

from rich.console import Console

from fl.errors import InputError
from grids.run import Plan
from orchestrator.cluster import requeueing
from orchestrator.cluster.jobs import JobRecord
from orchestrator.cluster.working import JobWork
from orchestrator.engine.signals import Stop
from orchestrator.store import manifest
from slurm import commands
from slurm.calling import say
from slurm.errors import NoAnswerError


def run_job(record: JobRecord, log: Console, stop: Stop) -> int:
    """Returns the exit status. The task's note then says how it ended, for `status` and the tables job."""
    task_id = commands.this_job() or "none"
    restarts = os.environ.get("SLURM_RESTART_COUNT")
    again = f", restart {restarts}" if restarts else ""
    say(f"job {task_id} ({record.stage}) on {socket.gethostname()} at {time.strftime('%F %T')}{again}")
    record.update_note(task_id, ended=False, error=None, needs_requeue=False)
    try:
        plan = manifest.read(record.results / "manifest" / record.spec.plan)
        if record.stage == "tables":
            from orchestrator.cluster.tabulating import do_tables  # the other jobs need not load the analysis

            exit_status = do_tables(record, plan, task_id, stop)
        else:
            exit_status = _work_and_requeue(JobWork(record, plan, task_id, log, stop))
    except (InputError, OSError) as error:
        record.update_note(task_id, ended=True, error=str(error))
        raise
    record.update_note(task_id, ended=True)
    return exit_status


def _work_and_requeue(work: JobWork) -> int:
    record, task_id, stop = work.record, work.task_id, work.stop
    stop.at_each = partial(_note_signal, record, task_id)
    progress_before = _progress(record, work.plan)
    exit_status, mishap = 1, None
    try:
        exit_status = work.do_shared() if record.stage == "shared" else work.do_runs()
    except (ConnectionError, NoAnswerError) as error:
        mishap = str(error)

    if stop.by and stop.by != signal.SIGUSR1:
        requeueing.note_why_it_ends(record, task_id)
        return 128 + stop.by
    if not stop.by and not mishap:
        return exit_status

    say(mishap or "The time limit is near.")
    made_progress = _progress(record, work.plan) != progress_before
    stalls = 0 if made_progress else record.note(task_id).stalls + 1
    if stalls >= requeueing.MOST_STALLS:
        record.update_note(task_id, needs_requeue=False)
        advice = mishap or "see `fedmast logs`, or give it a longer time"
        raise InputError(f"it made no progress in {stalls} stays in a row, and is not requeued: {advice}")
    record.update_note(task_id, stalls=stalls, error=mishap)
    requeueing.requeue(record, task_id, stop)
    return 1


def _note_signal(record: JobRecord, task_id: str, number: signal.Signals) -> None:
    """At once: Slurm signals Ray's processes too, and Ray may end this one as soon as they are gone."""
    if number == signal.SIGUSR1:
        record.update_note(task_id, needs_requeue=True)
        return
    record.update_note(task_id, ended=True)
    message = f"Stopped by {number.name}. Unless Slurm requeues it, the same `submit` goes on from here.\n"
    with suppress(OSError):
        os.write(2, message.encode())  # a signal's handler may have interrupted a `print`


def _progress(record: JobRecord, plan: Plan) -> int:
    """Of all the tasks of this job."""
    work = [run for run in plan.shared + plan.runs if run.id in record.spec.work]
    return requeueing.progress(work, record.results)
