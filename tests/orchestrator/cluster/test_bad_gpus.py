"""Mock GPUs that are broken or exclusive, on the real Slurm."""

import json
from pathlib import Path

import pytest

from orchestrator.cluster.jobs import submitted
from tests.orchestrator.cluster.support import ONE_RUN, logged, state_set, succeed, write_grid, write_site
from tests.stand_ins import gpus
from tests.support import hashes

pytestmark = pytest.mark.slurm


def test_a_grid_leaves_a_bad_node_and_a_bad_gpu_and_finishes_on_an_exclusive_one(slurm, tmp_path, monkeypatch):
    grid = write_grid(tmp_path, ONE_RUN + "seed = [0, 1]")
    succeed("run", grid, "--no-ray", "--out", "reference")
    kinds = {"node1:0": "old driver", "node1:1": "old driver", "node2:0": "broken", "node2:1": "exclusive"}
    for name, value in gpus.mocked(tmp_path, kinds).items():
        monkeypatch.setenv(name, value)
    # Slurm fills node1 first.
    succeed("submit", grid, "--site", write_site('gpus = 1\ncpus = 2\nmemory = "4G"\nmax_parallel = 2'))
    slurm.drain()

    results = Path("results")
    log = logged(results)
    assert state_set(results) == {"done"}, log
    assert hashes(results) == hashes("reference")
    assert {json.loads(path.read_text())["failures"] for path in results.glob("runs/*/state.json")} == {0}
    assert "Leaving out node1, where no GPU was usable." in log
    assert "GPU 1 on node2 (Mock, GPU-mock1) turned a client actor away" in log
    status = succeed("status")
    assert "no GPU is usable" in status and "GPU 0 on node2 (Mock, GPU-mock0): CUDA error: uncorrectable ECC" in status

    asked = [context for context in gpus.contexts(tmp_path) if context["gpu"] == "node2:1"]
    assert sorted(context["granted"] for context in asked) == [False, True]
    assert all("ClientActor" in context["process"] for context in gpus.contexts(tmp_path))
    for path in results.glob("runs/*/config.json"):
        (used,) = json.loads(path.read_text())["environments"]
        assert (used["device"], used["gpus"], used["client_actors"]) == ("cuda", 1, 1)


def test_a_cluster_without_a_usable_gpu_gets_three_more_tries_and_no_run_fails(slurm, submit, run_job, monkeypatch):
    submit(ONE_RUN, site='[sbatch]\nbegin = "now+1hour"')
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("fl.training.devices.why_no_cuda", lambda: "its driver is too old")
    said = []
    for node in ("node1", "node2", "node2", "node2"):
        monkeypatch.setenv("SLURM_JOB_NODELIST", node)
        assert run_job("runs").returncode == 2
        ended = slurm.queue()
        with monkeypatch.context() as patch:
            patch.setattr("orchestrator.cluster.queue.Queue.without", without_any(ended))
            patch.setattr("orchestrator.cluster.tabulating.write_all", lambda *_: [])
            said.append(run_job("tables").stderr)
        slurm.run("scancel", *ended)

    runs_jobs = [record for record in submitted(Path("results")) if record.stage == "runs"]
    assert [record.spec.site["sbatch"].get("exclude") for record in runs_jobs] == [None] + ["node1"] * 3
    assert "Slurm cannot do without node2" in said[1]
    assert not slurm.queue()
    assert state_set("results") == {"pending"}
    assert "not submitted again: its jobs found no usable GPU" in succeed("status")


def without_any(ended):
    """Jobs that `run_job` has done are still in Slurm's queue."""

    def without(queue, task_id):
        return type(queue)(queue.records, [job for job in queue.alive if job.id not in ended])

    return without
