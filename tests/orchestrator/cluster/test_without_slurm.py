"""The cluster's commands on a machine that has no Slurm."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.cluster.jobs import JobRecord
from tests.orchestrator.cluster.support import succeed, write_grid, write_site
from tests.support import call, column

MATRIX = 'defense = "fedavg"\ninit = "random"\n'


@pytest.fixture(autouse=True)
def no_slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    succeed("run", write_grid(folder, MATRIX), "--no-ray", "--out", folder / "results")
    return folder


@pytest.fixture
def job(finished, tmp_path):
    """A finished folder, as if copied from a cluster."""
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    job = JobRecord.new(Path("results"), "runs", 1)
    job.path().parent.mkdir()
    job.path().write_text(json.dumps({"format": 1, "plan": "", "work": {}, "device": "auto", "client_actors": None}))
    return job


def test_submit_says_that_there_is_no_sbatch_and_writes_nothing(tmp_path):
    refused = call("submit", write_grid(tmp_path, MATRIX), "--site", write_site(""))
    assert refused.returncode == 2 and "no sbatch on the PATH" in refused.stderr
    assert not Path("results").exists()


def test_a_bad_profile_is_bad_input():
    refused = call("submit", "demo", "--site", write_site('time = "4h"'))
    assert refused.returncode == 2 and "site.toml: time = '4h'" in refused.stderr


def test_a_dry_run_prints_the_three_scripts_and_writes_nothing(tmp_path):
    grid = write_grid(tmp_path, 'defense = "fedavg"\nseed = [0, 1]\n"pretrain.seed" = 9')
    scripts = succeed("submit", grid, "--site", write_site('mode = "cluster"\nnodes = 3'), "--dry-run")
    _, shared, runs, tables = scripts.split("#!/bin/bash")
    assert "--nodes=1" in shared and "--nodes=3" in runs and "--array" not in runs
    assert "afterok:SHARED_JOB" in runs and "RUNS_JOB" in tables
    assert not Path("results").exists()


def test_status_reads_a_copied_folder_and_loads_neither_torch_nor_ray(job):
    script = "import atexit, sys; atexit.register(lambda: print({'torch', 'ray'} & sys.modules.keys()))"
    done = subprocess.run(
        [sys.executable, "-c", f"{script}; import orchestrator.__main__", "status"], capture_output=True, text=True
    )
    assert "1 done" in done.stdout and "no squeue on the PATH" in done.stdout
    assert done.stdout.endswith("set()\n")


def test_logs_prints_the_end_of_each_log_or_of_the_chosen_ones(job):
    Path("results/logs").mkdir()
    for task in (10, 2):
        Path(f"results/logs/{job.name}-7_{task}.log").write_text(f"first of {task}\nlast of {task}\n")

    def lines(*options):
        return [line for line in succeed("logs", *options).splitlines() if not line.startswith("==>")]

    assert lines("-n", 1) == lines("-n", 1, "--job", 7) == ["last of 2", "last of 10"]
    assert lines("--job", "7_2") == ["first of 2", "last of 2"]
    assert call("logs", "--run", "nothing").returncode == 2


def test_doctor_finds_no_fault_in_a_laptop():
    assert "no sbatch on the PATH" in succeed("doctor")


def estimate(grid, *options):
    return json.loads(succeed("plan", grid, "--json", *options))["estimate"]


def test_without_measured_rounds_the_estimate_says_that_it_timed_steps(tmp_path):
    grid = write_grid(tmp_path, MATRIX)
    cost = estimate(grid)
    assert cost["unit"] == "core-hours" and cost["hours"] == cost["hours_left"] > 0
    assert "timed on this CPU" in succeed("plan", grid)
    assert not Path("results").exists()


def test_the_estimate_scales_the_rounds_of_a_pilot(job):
    phases = ("train", "attack", "defense", "logging", "eval", "store")
    spent = sum(sum(*column("results", "rounds", f"{phase}_seconds").values()) for phase in phases) / 3600
    same, more = estimate("grid.toml"), estimate("grid.toml", "--set", "seed=[0,1,2]")
    assert (same["hours"], same["hours_left"]) == (pytest.approx(spent), 0)
    assert (more["hours"], more["hours_left"]) == pytest.approx((3 * spent, 2 * spent))
    assert more["basis"][0].startswith("3 runs from measured rounds")
    assert same["bytes"] == pytest.approx(sum(p.stat().st_size for p in Path("results").glob("runs/*/*")), rel=0.3)


def test_rounds_on_a_gpu_give_gpu_hours_shared_between_its_actors(job):
    (path,) = Path("results").glob("runs/*/config.json")
    config = json.loads(path.read_text())
    config["environments"][-1] |= {"device": "cuda", "gpu": "A100", "gpus": 2, "client_actors": 8}
    path.write_text(json.dumps(config))
    busy = sum(sum(*column("results", "rounds", f"{phase}_seconds").values()) for phase in ("train", "eval"))
    cost = estimate("grid.toml")
    assert (cost["unit"], cost["hours"]) == ("GPU-hours", pytest.approx(busy / 4 / 3600))
    assert "A100" in cost["basis"][-1]
