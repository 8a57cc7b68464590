"""A real Slurm whose controller is paused or full, or whose commands fail behind a wrapper."""

import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.cli import logs, status
from orchestrator.cluster import launching, queue, submission, working
from orchestrator.cluster.jobs import submitted
from orchestrator.store import claims
from orchestrator.store.claims import Claim
from orchestrator.store.folder import RunFolder
from slurm import calling, commands
from tests.orchestrator.cluster.conftest import started_slurm
from tests.orchestrator.cluster.support import (
    AS_ANOTHER_USER,
    CLOSED,
    HANG,
    ONE_RUN,
    TIMED_OUT,
    UNREACHABLE,
    state_set,
    succeed,
    until,
)
from tests.support import call, states

pytestmark = pytest.mark.slurm
TAKE_IT = '"$real" "$@" > /dev/null; '


@pytest.mark.parametrize(
    "mishaps",
    [
        [TAKE_IT + TIMED_OUT],
        [TAKE_IT + HANG],
        [TAKE_IT + "echo 'the wrapper of this site broke' >&2; exit 1"],
        [UNREACHABLE, TIMED_OUT, TAKE_IT + TIMED_OUT],
        [TIMED_OUT, TAKE_IT + 'exec "$real" "$@"'],
    ],
    ids=["times out", "hangs", "fails", "is lost first", "arrives late"],
)
def test_each_job_is_queued_once_whatever_becomes_of_sbatch(slurm, submit, wrappers, monkeypatch, mishaps):
    monkeypatch.setattr(commands, "SBATCH_TIMEOUT", 2)
    wrappers.wrap("sbatch", *mishaps)
    done = submit(ONE_RUN)
    assert done.returncode == 0, done.stderr
    assert slurm.sizes() == [0, 1, 1]
    (job,) = slurm.queue("runs")
    assert f"job {job}: runs" in done.stdout and f"afterany:{job}" in slurm.queue("tables", "%E")[0]


def test_a_submission_that_cannot_learn_its_fate_says_so_and_repeating_adds_no_copy(
    slurm, submit, wrappers, monkeypatch
):
    wrappers.wrap("sbatch", TAKE_IT + TIMED_OUT)
    wrappers.wrap("squeue", then=UNREACHABLE)
    with monkeypatch.context() as patch:
        patch.setattr(calling, "PATIENCE", 0.1)
        unsure = submit(ONE_RUN)
    assert unsure.returncode == 2
    assert "may or may not be queued" in unsure.stderr and "Nothing was queued" not in unsure.stderr
    wrappers.wrap("squeue", TIMED_OUT, UNREACHABLE)
    assert "1 under way" in submit(ONE_RUN).stdout
    assert slurm.sizes() == [0, 1, 1]


def test_submit_and_cancel_outlast_a_paused_controller(slurm, submit, wrappers, monkeypatch):
    (controller,) = (process for process in slurm.processes() if process.name() == "slurmctld")
    said = []

    def resume_at_the_first_failure(message):
        said.append(message)
        if "Trying again" in message:
            controller.resume()

    monkeypatch.setattr(calling, "say", resume_at_the_first_failure)
    monkeypatch.setattr(calling, "FIRST_TIMEOUT", 2)
    monkeypatch.setattr(commands, "SBATCH_TIMEOUT", 2)
    try:
        controller.suspend()
        assert submit(ONE_RUN).returncode == 0
        assert slurm.sizes() == [0, 1, 1]
        controller.suspend()
        wrappers.wrap("scancel", TIMED_OUT, UNREACHABLE)
        assert "Cancelled" in succeed("cancel")
    finally:
        controller.resume()
    assert not slurm.queue()
    assert all(any(text.startswith(name) for text in said) for name in ("sbatch gave no", "squeue gave no", "scancel"))


def test_the_array_fits_max_array_size_though_scontrol_fails_at_first(slurm, submit, wrappers):
    wrappers.wrap("scontrol", TIMED_OUT)
    submit(ONE_RUN + f"seed = {list(range(12))}", site=CLOSED + "max_parallel = 12")
    assert slurm.sizes() == [0, 10, 1]


def test_at_max_job_count_submit_gives_slurms_own_words(submit, monkeypatch):
    monkeypatch.setattr(calling, "NOTICE_AFTER", 0.2)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", os.environ["PATH"].partition(":")[2])  # without the other cluster's commands
        with started_slurm("MaxJobCount=3\nPartitionName=closed Nodes=ALL State=DOWN") as full:
            patch.setenv("PATH", f"{full.folder / 'bin'}:{os.environ['PATH']}")
            full.run("sbatch", "--partition=closed", "--wrap=true")
            refused = submit(ONE_RUN)
            (job,) = full.queue()
    assert refused.returncode == 2
    assert "sbatch: error: Slurm" in refused.stderr and "sleeping and retrying" in refused.stderr
    assert f"Queued before it: job {job}." in refused.stderr


@pytest.fixture
def before_sbatch(monkeypatch):
    """Has a function called before each job is queued, by a `submit` on another login node."""

    def arrange(action):
        sbatch, machine = commands.sbatch, claims._machine

        def after_the_action(*args):
            monkeypatch.setattr(claims, "_machine", machine)
            action(Claim.on(Path("results/jobs")))
            return sbatch(*args)

        monkeypatch.setattr(claims, "_machine", lambda: "another login node")
        monkeypatch.setattr(commands, "sbatch", after_the_action)

    return arrange


def test_a_submission_keeps_its_lock_for_longer_than_the_lease(slurm, submit, before_sbatch, monkeypatch):
    monkeypatch.setattr(claims, "HEARTBEAT", 0.05)
    monkeypatch.setattr(launching, "LOCK_PATIENCE", 0)
    others = []

    def outlast_the_lease(lock):
        os.utime(lock.path, (0, 0))
        until(lock.last_beat, "a heartbeat")
        others.append(submit(ONE_RUN))

    before_sbatch(outlast_the_lease)
    assert submit(ONE_RUN).returncode == 0
    assert ["is at work on" in other.stderr for other in others] == [True, True]
    assert slurm.sizes() == [0, 1, 1]


def test_a_submission_that_has_lost_its_lock_queues_no_more(slurm, submit, before_sbatch):
    before_sbatch(Claim.release)
    stopped = submit(ONE_RUN)
    assert stopped.returncode == 2 and "repeat it" in stopped.stderr
    assert slurm.sizes() == [0, 1, 0]


@pytest.mark.parametrize(("command", "module"), [(("status", "--watch"), status), (("logs", "--follow"), logs)])
def test_watching_asks_for_own_jobs_ever_more_rarely_and_outlasts_an_outage(
    slurm, submit, wrappers, monkeypatch, command, module
):
    submit(ONE_RUN)
    wrappers.wrap("squeue", TIMED_OUT, UNREACHABLE)
    now = 0

    def sleep(seconds):
        nonlocal now
        if now < 600 <= now + seconds:
            slurm.run("scancel", "--me")
        now += seconds

    clock = SimpleNamespace(monotonic=lambda: now, sleep=sleep)
    monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(queue, "time", clock)
    done = call(*command)
    assert done.returncode == 0 and "Socket timed out" in done.stdout + done.stderr
    assert now >= 600
    assert 10 <= len(wrappers.calls("squeue")) <= 15
    assert all(f"--user={os.getuid()} " in line for line in wrappers.calls("squeue"))


def test_the_jobs_of_a_colleague_in_the_same_folder_are_asked_for_too(submit, wrappers):
    submit(ONE_RUN)
    os.chown(next(Path("results/jobs").glob("*.json")), 65534, -1)
    wrappers.wrap("squeue")
    assert state_set("results") == {"queued"}
    assert ["--user=65534" in line for line in wrappers.calls("squeue")] == [False, True]


def test_doctor_finds_no_fault_in_a_site_that_hides_its_nodes(slurm, wrappers):
    login = " ".join(slurm.login[2:])
    wrappers.wrap("sinfo", then=f'exec {login} {AS_ANOTHER_USER} /usr/bin/sinfo "$@"')
    assert "none are shown: sinfo failed" in succeed("doctor")


@pytest.fixture
def cut_off(slurm, run_job, wrappers, monkeypatch):
    """Does the newest `runs` job as one that is warned before it gets anywhere, and that Slurm never requeues."""
    monkeypatch.setattr(working.JobWork, "_execute", lambda *_: signal.raise_signal(signal.SIGUSR1))

    def ran():
        wrappers.wrap("squeue", then=TIMED_OUT)
        wrappers.wrap("scontrol", then="echo 'Requested operation is presently disabled' >&2; exit 1", only="requeue")
        assert run_job("runs").returncode == 2
        slurm.run("scancel", *slurm.queue("runs"))

    return ran


def test_the_tables_job_submits_a_cut_off_grid_again_but_not_for_ever(
    slurm, submit, run_job, wrappers, cut_off, monkeypatch
):
    monkeypatch.setenv("SBATCH_PARTITION", "closed")
    submit(ONE_RUN, site="")
    monkeypatch.delenv("SBATCH_PARTITION")
    outcomes = []
    for _ in range(4):
        cut_off()
        wrappers.wrap("squeue", then="exit 0", only="--states=all")  # by now Slurm has forgotten how the job ended
        outcomes.append((run_job("tables").returncode, slurm.queue("runs", "%P")))
    assert outcomes == [(0, ["closed"])] * 3 + [(2, [])]
    assert "no progress in 3 submissions" in succeed("status")


@pytest.mark.parametrize(("site", "remembered"), [("", True), ("[sbatch]\nrequeue = false", False)])
def test_a_grid_that_was_cancelled_or_may_not_be_requeued_is_not_submitted_again(
    slurm, submit, run_job, wrappers, cut_off, site, remembered
):
    submit(ONE_RUN, site=CLOSED + site)
    cut_off()
    wrappers.wrap("squeue", then='exec "$real" "$@"' if remembered else "exit 0", only="--states=all")
    assert run_job("tables").returncode == 1
    assert not slurm.queue("runs")


STARTED = """echo '{"format": 1}' > results/jobs/$SLURM_JOB_NAME.$SLURM_JOB_ID.note"""
"""A line of `setup` that notes what a job does once it has started."""


def ending_with(*lines):
    """A profile whose jobs do only that, and whose tables job waits in the closed partition."""
    return f"setup = {json.dumps(lines)}\n[tables]\n{CLOSED}"


def forget_ended_jobs(wrappers):
    wrappers.wrap("squeue", then="exit 0", only="--states=all")


@pytest.mark.parametrize(
    ("lines", "is_submitted_again"),
    [([STARTED, "exit 1"], True), ([STARTED, "kill -KILL $$"], True), (["false"], False)],
)
def test_a_job_that_dies_at_work_is_made_up_for_however_late_and_one_whose_setup_fails_is_not(
    slurm, submit, run_job, wrappers, lines, is_submitted_again
):
    submit(ONE_RUN, site=ending_with(*lines))
    until(lambda: not slurm.queue("runs"), "the job to end")
    assert "(runs): it ended abruptly" in succeed("status")
    forget_ended_jobs(wrappers)
    assert ("Submitting the grid again" in run_job("tables").stderr) == is_submitted_again


def test_a_shared_job_that_dies_is_made_up_for_though_slurm_cancels_its_runs(slurm, submit, run_job):
    submit('defense = "fedavg"\n"pretrain.seed" = 11', site=ending_with(STARTED, "exit 1"))
    until(lambda: slurm.sizes() == [0, 0, 1], "Slurm to cancel the runs")
    assert "Submitting the grid again" in run_job("tables").stderr


@pytest.mark.parametrize("signals", [[signal.SIGTERM], [signal.SIGUSR1, signal.SIGTERM]])
def test_a_cancelled_grid_stays_cancelled_though_slurm_is_silent_and_then_forgets(
    slurm, submit, run_job, wrappers, monkeypatch, signals
):
    submit(ONE_RUN)
    monkeypatch.setattr(working.JobWork, "_execute", lambda *_: [signal.raise_signal(each) for each in signals])
    wrappers.wrap("squeue", then=TIMED_OUT)
    run_job("runs")
    forget_ended_jobs(wrappers)
    (job, name) = slurm.queue("runs", "%i %j")[0].split()
    Path(f"results/logs/{name}-{job}.log").touch()
    slurm.run("scancel", job)
    assert "it was cancelled or preempted" in succeed("status")
    assert run_job("tables").returncode == 1 and not slurm.queue("runs")


def test_cancelling_an_array_outweighs_a_task_of_it_that_had_died(slurm, submit, run_job):
    submit(ONE_RUN + "seed = [0, 1]", site=CLOSED + "max_parallel = 2")
    (record,) = (record for record in submitted(Path("results")) if record.stage == "runs")
    record.update_note(slurm.queue("runs")[0], ending=None)
    slurm.run("scancel", "--name", record.name)
    assert run_job("tables").returncode == 1 and not slurm.queue("runs")


def test_a_cancelled_grid_does_not_come_back_for_another_grids_dead_job(slurm, submit, run_job, wrappers):
    submit(ONE_RUN)
    submitted(Path("results"))[0].update_note(slurm.queue("runs")[0], ending=None)
    submit(ONE_RUN + "seed = 5")
    slurm.run("scancel", *slurm.queue("runs"))
    forget_ended_jobs(wrappers)
    assert run_job("tables").returncode == 1 and not slurm.queue("runs")


def test_a_tables_job_that_is_cancelled_as_it_submits_queues_nothing(
    slurm, submit, run_job, wrappers, cut_off, monkeypatch
):
    submit(ONE_RUN)
    cut_off()
    forget_ended_jobs(wrappers)
    monkeypatch.setattr(submission, "_check_site", lambda request: signal.raise_signal(signal.SIGTERM))
    assert "it was cancelled, and submits no more" in run_job("tables").stderr
    assert slurm.sizes() == [0, 0, 1]


def test_cancel_repeats_itself_for_a_job_that_is_back_in_the_queue(slurm, submit, wrappers):
    submit(ONE_RUN)
    wrappers.wrap("scancel", "exit 0")
    assert "Cancelled" in succeed("cancel") and not slurm.queue()
    submit(ONE_RUN)
    wrappers.wrap("scancel", then="exit 0")
    assert "is still queued" in call("cancel").stderr


def test_the_live_run_of_a_colleague_whose_jobs_the_site_hides_is_left_alone(slurm, submit, wrappers, monkeypatch):
    submit(ONE_RUN)
    job, name = slurm.queue("runs", "%i %j")[0].split()
    with monkeypatch.context() as patch:
        patch.setenv("SLURM_JOB_ID", job)
        patch.setenv("SLURM_JOB_NAME", name)
        Claim.take(Path("results/runs", states("results")[0]["id"]))
    login = " ".join(slurm.login[2:])
    wrappers.wrap("squeue", then=f'exec {login} {AS_ANOTHER_USER} /usr/bin/squeue "$@"')
    assert state_set("results") == {"interrupted"}, "our own job is never hidden from us, so it is dead"
    monkeypatch.setattr(os, "getuid", lambda: 65534)
    assert state_set("results") == {"running"}


def test_a_run_that_failed_once_and_was_then_interrupted_is_still_queued(submit):
    submit(ONE_RUN)
    folder = RunFolder(Path("results/runs", states("results")[0]["id"]))
    claim = Claim.take(folder.path)
    folder.update(claim, state="started", failures=1)
    claim.release()
    assert state_set("results") == {"queued"}
