"""Grids that really run on Slurm, through everything that a cluster does to them. Each job proves several things."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.orchestrator.cluster.support import Gate, logged, state_set, succeed, until, write_grid, write_site
from tests.support import COMMAND, call, column, hashes, states

pytestmark = pytest.mark.slurm
MATRIX = 'defense = ["fedavg", "fedmast"]\nattack = "mine.py:Gated"\nbudget = 1\nrounds = 8\n'
HOSTILE = "a b'c\"d $HOME `id` %j #;é"


@pytest.fixture(scope="module")
def reference(running_slurm, tmp_path_factory):
    """The grid, and its result from `fedmast run`."""
    folder = tmp_path_factory.mktemp("reference")
    succeed("run", grid := write_grid(folder, MATRIX), "--out", folder / "results", "--no-ray")
    return grid, folder / "results"


@pytest.fixture
def gate(slurm, reference, tmp_path, monkeypatch):
    monkeypatch.setenv("GATE", str(tmp_path / "gate"))
    (gate := Gate(tmp_path / "gate")).hold_at(0)
    return gate


def assert_same(results, reference):
    assert state_set(results) == {"done"}, logged(results)
    assert hashes(results) == hashes(reference)
    for name in ("round", "client", "accepted"):
        assert column(results, "updates", name) == column(reference, "updates", name)
    assert {json.loads(path.read_text())["failures"] for path in results.glob("runs/*/state.json")} == {0}


def test_an_array_gives_the_hashes_of_run_through_time_limit_requeue_kills_and_cancel(
    slurm, reference, gate, tmp_path, monkeypatch
):
    monkeypatch.setenv("FEDMAST_DATA", str(tmp_path / HOSTILE / "cache"))  # so pretraining is still to do
    for name in ("slurm", "grids", "orchestrator"):
        Path(name).mkdir()
        Path(name, "__init__.py").write_text("raise ImportError('the user has a package of this name')")
    site = write_site('time = "20:00"\ncpus = 1\nmemory = "2G"\nmax_parallel = 2\nsetup = "echo set up"')
    submit = ("submit", reference[0], "--site", site, "--out", results := tmp_path / HOSTILE / "results")
    succeed(*submit)
    assert [len(slurm.queue(stage)) for stage in ("shared", "runs", "tables")] == [1, 2, 1]
    assert state_set(results) == {"queued"}

    gate.advance_to(3, attackers=2)
    assert state_set(results) == {"running"}
    (shared,) = results.glob("logs/*shared*")
    assert logged(results).count("pretraining on") == shared.read_text().count("pretraining on") == 1
    assert {seat["home"] for seat in gate.seen()} == {os.environ["HOME"]}
    assert {seat["token"] for seat in gate.seen()} - {None} and len({seat["token"] for seat in gate.seen()}) == 2
    queued = slurm.queue()
    assert "2 under way" in succeed(*submit)
    assert slurm.queue() == queued

    # Slurm itself sends the signal, as the shortened limit is near. The other task is preempted meanwhile.
    warned, preempted = slurm.queue("runs")
    slurm.run("scontrol", "update", f"JobId={warned}", "TimeLimit=2")
    slurm.run("scontrol", "requeuehold", preempted)
    until(lambda: slurm.queue("runs", "%T") == ["PENDING", "PENDING"], "the job to requeue itself")
    slurm.run("scontrol", "update", f"JobId={warned}", "TimeLimit=20")
    slurm.run("scontrol", "release", preempted)
    (log,) = (path.read_text() for path in results.glob(f"logs/*-{warned}.log"))
    assert "The time limit is near.\nRequeueing this job." in log and "no new checkpoint" not in log
    assert state_set(results) == {"queued"}

    gate.advance_to(4, attackers=2)
    assert logged(results).count("set up") == 5, "a requeued job appends to its log"
    assert "after 2 of 8" in logged(results), "the signal's checkpoint has every finished round"
    slurm.processes("ray::Client")[0].kill()
    slurm.processes("ray::Aggregator")[0].terminate()
    gate.advance_to(6, attackers=2)

    slurm.run("scancel", *slurm.queue("tables"), *slurm.queue("runs"))
    assert "2 submitted" in succeed(*submit)
    gate.advance_to(7, attackers=2)
    (driver,) = slurm.processes("orchestrator job", SLURM_ARRAY_TASK_ID="0")
    driver.kill()
    until(lambda: len(slurm.queue("runs")) == 1, "the killed task to end")
    gate.hold_at(99)
    slurm.drain()

    assert_same(results, reference[1])
    assert (results / "tables" / "main.csv").exists()
    assert not slurm.processes("ray")
    assert "2 done" in succeed(*submit)
    assert not slurm.queue()


def test_a_cluster_job_gives_the_hashes_of_run_through_a_dead_node_a_requeue_and_cancel(
    slurm, reference, gate, tmp_path
):
    site = write_site('mode = "cluster"\nnodes = 2\ncpus = 2\ngpus = 1\nmemory = "4G"')
    submit = ("submit", reference[0], "--site", site, "--out", results := tmp_path / "results", "--device", "cpu")
    succeed(*submit)
    gate.advance_to(2, attackers=2)

    actors = slurm.processes("ray::Client")
    assert len(actors) == 4
    assert len({Path(f"/proc/{actor.pid}/ns/uts").readlink() for actor in actors}) == 2, "they are on both nodes"
    assert {(seat["share"]["GPU"], seat["share"]["CPU"], seat["devices"]) for seat in gate.seen()} == {(0.5, 1, "0")}
    if len(os.sched_getaffinity(0)) == 2:  # only then is the allocation all that the job can see
        assert {len(seat["cores"]) for seat in gate.seen()} == {1}
    (token,) = {seat["token"] for seat in gate.seen()}
    assert not slurm.processes(token)
    folders = {Path(process.environ()["RAY_TMPDIR"]) for process in slurm.processes("raylet/raylet")}
    files = [path for folder in (results, *folders) for path in folder.rglob("*") if path.is_file()]
    assert len(folders) == 2 and not any(token.encode() in path.read_bytes() for path in files)

    (raylet,) = slurm.processes("raylet/raylet", SLURM_STEP_ID="0")
    for process in [raylet, *raylet.children()]:
        process.kill()
    gate.advance_to(4, attackers=2)
    assert {seat["host"] for seat in gate.seen() if seat["round"] == 4} == {"node1"}

    (job,) = slurm.queue("runs")
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    until(lambda: slurm.queue("runs", "%T") == ["PENDING"], "the job to requeue itself")
    assert not any(folder.exists() for folder in folders)
    gate.advance_to(5, attackers=2)

    assert "Cancelled" in succeed("cancel", results)
    assert not slurm.queue()
    assert state_set(results) == {"interrupted"}
    assert min(run["round"] for run in states(results)) >= 2
    gate.hold_at(99)
    succeed(*submit, "--client-actors", 2)
    assert "2 done" in succeed("status", results, "--watch")
    assert_same(results, reference[1])
    assert not slurm.processes("ray")


EXISTING_CLUSTER = """
import subprocess, sys
from orchestrator.engine import ray_cluster
from orchestrator.engine.signals import Stop
from slurm.commands import Peer

with Stop() as stop, ray_cluster.connect(None, [Peer("second", "login", ["env"])], stop) as nodes:
    import ray

    assert len(nodes) == 2
    sys.exit(subprocess.call([*sys.argv[1:], "--address", ray.get_runtime_context().gcs_address]))
"""


def test_run_joins_an_existing_cluster_and_no_node_looks_outside_it(slurm, reference, tmp_path):
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto", "-o", "trace"]
    run = [*COMMAND, "run", reference[0], "--out", "results", "--client-actors", "2"]
    done = subprocess.run([*slurm.login, *trace, sys.executable, "-c", EXISTING_CLUSTER, *run], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    assert_same(tmp_path / "results", reference[1])
    contacted = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', Path("trace").read_text("latin-1")))
    assert "192.0.2.100" in contacted
    assert contacted <= {"192.0.2.100", "127.0.0.1", "::1"}


def test_doctor_proves_a_profile_with_the_users_own_template_and_leaves_nothing(slurm, tmp_path):
    Path("mine.j2").write_text('{% extends "job.sh.j2" %}{% block setup %}touch {{ job.name | quote }}\n{% endblock %}')
    report = succeed("doctor", "--site", write_site('cpus = 1\ntime = "2:00:00"\ntemplate = "mine.j2"'))
    assert "MaxArraySize 10" in report
    assert "a run and its tables are done, with 1 client actors" in report
    assert sorted(path.name.split("-")[1] for path in tmp_path.glob("fedmast-*")) == ["runs", "tables"]


def test_doctor_shows_the_log_of_a_profile_that_does_not_work(slurm):
    done = call("doctor", "--site", write_site('setup = "no-such-module load"'))
    assert done.returncode == 1
    assert "no-such-module: command not found" in done.stdout
