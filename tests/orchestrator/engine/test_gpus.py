"""Whole commands, with real Ray, on mock GPUs that fail."""

import json
import socket

import pytest

from tests.stand_ins import gpus
from tests.support import TINY, call, hashes, run_grid, spawn, states

HOST = socket.gethostname()
PLUG_INS = f"""
import torch
from attacks.badnets import BadNets

class BadIndex(BadNets):
    def craft(self, attacker):
        from tests.stand_ins.gpus.process import index_out_of_range

        index_out_of_range()
        raise RuntimeError({gpus.NO_CUBLAS!r})  # as an assert often shows first

class Huge(BadNets):
    def craft(self, attacker):
        raise torch.OutOfMemoryError({gpus.NO_MEMORY!r})
"""
MATRIX = '[matrix]\ndefense = "fedavg"\ninit = "random"\nbudget = 1\nattack = ["badnets"]\n'


@pytest.fixture(scope="module")
def on_the_cpu(tmp_path_factory):
    """The sound run's id, and its hashes."""
    folder = tmp_path_factory.mktemp("cpu")
    run_grid(folder, MATRIX)
    (only,) = hashes(folder / "results").items()
    return only


def run_on(folder, kinds, *options):
    (folder / "mine.py").write_text(PLUG_INS)
    (folder / "grid.toml").write_text(TINY + MATRIX)
    environment = gpus.mocked(folder, kinds) | {"CUDA_VISIBLE_DEVICES": ",".join(kinds)}
    return spawn("run", "grid.toml", *options, cwd=folder, env=environment)


def stored(folder, run_id, file):
    return json.loads((folder / "results" / "runs" / run_id / file).read_text())


def assert_as_on_the_cpu(folder, on_the_cpu):
    run_id, expected = on_the_cpu
    assert hashes(folder / "results")[run_id] == expected
    assert stored(folder, run_id, "state.json")["failures"] == 0


def failure(folder):
    (cause,) = [run["cause"] for run in states(folder / "results") if run["state"] != "done"]
    return cause


def test_a_gpu_that_fails_costs_no_run_and_a_plug_ins_assert_costs_only_its_own(tmp_path, on_the_cpu):
    done = run_on(tmp_path, {"0": "failing", "1": "sound"}, "--client-actors", 2, "--add", "attack=mine.py:BadIndex")
    assert done.returncode == 1, done.stderr
    assert_as_on_the_cpu(tmp_path, on_the_cpu)
    assert f"GPU 0 on {HOST} (Mock, GPU-mock0) gets no more work: CUDA error: uncorrectable ECC" in done.stderr
    assert done.stderr.count("gets no more work") == 1
    assert "failed twice, with a GPU that passes its trial: CUDA error: device-side assert" in failure(tmp_path)
    assert gpus.contexts(tmp_path)[-1]["gpu"] == f"{HOST}:1", "a new process keeps off the share on the bad GPU"


def test_a_small_gpu_gets_smaller_batches_and_fewer_actors_and_only_what_cannot_fit_fails(tmp_path, on_the_cpu):
    done = run_on(tmp_path, {"0": "small"}, "--client-actors", 2, "--add", "attack=mine.py:Huge")
    assert done.returncode == 1, done.stderr
    assert_as_on_the_cpu(tmp_path, on_the_cpu)
    assert "is short of memory; client actors left on it: 1" in done.stderr
    assert "ran out of memory with one client actor alone" in failure(tmp_path)


def test_outside_an_allocation_auto_says_why_it_uses_the_cpu(tmp_path, on_the_cpu):
    done = run_on(tmp_path, {"0": "old card"}, "--client-actors", 1)
    assert done.returncode == 0, done.stderr
    assert "No GPU is usable, so the clients train on the CPU." in done.stderr and "whl/cu126" in done.stderr
    assert_as_on_the_cpu(tmp_path, on_the_cpu)
    (environment,) = stored(tmp_path, on_the_cpu[0], "config.json")["environments"]
    assert (environment["device"], environment["gpu"]) == ("cpu", None)


def test_the_last_gpus_failure_ends_the_command_and_the_run_goes_on_later(tmp_path, on_the_cpu):
    done = run_on(tmp_path, {"0": "failing"}, "--no-ray")
    assert done.returncode == 2 and "no usable GPU is left" in done.stderr, done.stderr
    assert [run["state"] for run in states(tmp_path / "results")] == ["interrupted"]
    run_grid(tmp_path, MATRIX)
    assert_as_on_the_cpu(tmp_path, on_the_cpu)


def test_without_a_driver_cuda_is_an_error_and_auto_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("fl.training.devices.why_no_cuda", lambda: "its driver is too old")
    assert f"{HOST}: its driver is too old" in run_grid(tmp_path, MATRIX, "--device", "cuda", status=2).stderr
    assert f"train on the CPU.\n  {HOST}: its driver is too old" in run_grid(tmp_path, MATRIX).stderr


def test_doctor_tries_each_gpu_in_a_process_of_its_own_and_names_the_build_to_install(tmp_path, monkeypatch):
    for name, value in gpus.mocked(tmp_path, {"3": "exclusive", "5": "old driver"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setenv("PATH", str(tmp_path))
    done = call("doctor")
    good, old = (line for line in done.stdout.splitlines() if line.startswith("GPU"))
    assert "3 (Mock, GPU-mock3): it passes" in good
    assert "only supports CUDA 12.4" in old and old.endswith("--index-url https://download.pytorch.org/whl/cu126")
    assert done.returncode == 1
    assert ["fl.training.trial" in context["process"] for context in gpus.contexts(tmp_path)] == [True]
