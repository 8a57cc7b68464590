"""The work of a `tables` job, which is the last of its submission."""

import signal
from dataclasses import replace

from grids.run import Plan
from orchestrator.analysis.tables import write_all
from orchestrator.cluster import requeueing
from orchestrator.cluster.jobs import JobRecord
from orchestrator.cluster.submission import SubmitRequest, submit
from orchestrator.engine.signals import Stop
from orchestrator.store.folder import RunFolder
from orchestrator.store.status import status_of
from slurm.calling import say
from slurm.errors import SlurmError
from slurm.site import Site


def do_tables(record: JobRecord, plan: Plan, task_id: str, stop: Stop) -> int:
    """Returns the exit status: 1 if runs of its own plan are not done, and no job is coming for them."""
    states = [status_of(run, RunFolder.of(run, record.results)).state for run in plan.runs]
    done = states.count("done")
    left = len(states) - done
    try:
        goes_on = left > 0 and _submit_again_if_cut_off(record, plan, task_id, stop)
    finally:
        files = write_all(record.results, plan)
        say(f"Wrote {len(files)} files in {record.results}.")
        record.update_note(task_id, written=True, runs_done=done)
    if left:
        say(f"{left} runs are not done, and are missing from the tables: see `fedmast status`.")
    return 1 if left and not goes_on else 0


def _submit_again_if_cut_off(record: JobRecord, plan: Plan, task_id: str, stop: Stop) -> bool:
    """Stand in for the requeue of a job that ended before Slurm granted it. Returns whether it did."""
    spec = record.spec
    if spec.site is None:
        return False
    site = Site.model_validate(spec.site)
    if not site.allows_requeue:
        return False
    cut_off = requeueing.cut_off(JobRecord(record.results, name) for name in spec.after)
    if not cut_off or signal.SIGTERM in stop.heard:
        return False
    history = [*spec.earlier_progress, requeueing.progress(plan.shared + plan.runs, record.results)]
    recent = history[-requeueing.MOST_STALLS :]
    if len(recent) == requeueing.MOST_STALLS and len(set(recent)) == 1:
        raise SlurmError(
            f"the grid made no progress in {len(recent)} submissions in a row, and is not submitted again: "
            "see `fedmast logs`, or give it a longer time"
        )
    say(f"Job {', '.join(cut_off)} ended with work left, and was not requeued. Submitting the grid again.")
    request = SubmitRequest(
        plan=plan,
        results=record.results,
        site=site,
        spec=replace(spec, after=[], earlier_progress=recent),
        report=say,
        submitted_by=task_id,
    )
    submit(request)
    return True
