"""The choice between the lanes and torch's kernels, and of the precision."""

import subprocess
import sys

import pytest

from fl.training import devices
from tests.support import TINY, column, default_kernels, run_grid

GRID = "[matrix]\ndefense = 'fedavg'\ninit = 'random'\nrounds = 1"


def recorded(results):
    ((_, kernels),) = column(results, "rounds", "kernels").values()
    return kernels


def test_a_user_can_turn_the_lanes_off_and_the_run_records_it_under_the_same_id(tmp_path, monkeypatch):
    run_grid(tmp_path, GRID, out="default")
    monkeypatch.setenv("FEDMAST_KERNELS", "torch")
    run_grid(tmp_path, GRID, out="off")
    assert (recorded(tmp_path / "default"), recorded(tmp_path / "off")) == (default_kernels(), "torch")
    assert len({path.name for path in tmp_path.glob("*/runs/*")}) == 1
    monkeypatch.setenv("FEDMAST_KERNELS", "fast")
    assert "must be auto or torch" in run_grid(tmp_path, GRID, out="wrong", status=2).stderr


MISSING = """
import importlib.metadata, sys
sys.modules["numba"] = sys.modules["llvmlite"] = None
version = importlib.metadata.version
importlib.metadata.version = lambda name: version("no-such-package" if name == "numba" else name)
"""
FAILING = """
import numba
def refuse(*args, **kwargs):
    raise numba.TypingError("a newer Numba types this otherwise")
numba.core.dispatcher.Dispatcher.compile = refuse
"""


@pytest.mark.parametrize("trouble", [MISSING, FAILING], ids=["missing", "failing"])
def test_torchs_kernels_serve_if_numba_is_missing_or_fails(tmp_path, trouble):
    (tmp_path / "grid.toml").write_text(TINY + GRID)
    command = [sys.executable, "-c", f"{trouble}\nimport orchestrator.__main__", "run", "grid.toml", "--no-ray"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert recorded(tmp_path / "results") == "torch"
    assert "torch's serve instead" in done.stderr or default_kernels() == "torch"


def test_bf16_is_refused_at_once_on_a_cpu_without_it(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.ops.mkldnn._is_mkldnn_bf16_supported", lambda: False)
    refused = run_grid(tmp_path, GRID, "--set", "precision=bf16", "--device", "cpu", status=2)
    assert f"this CPU ({devices.processor_name()}) has no bf16" in refused.stderr
    assert not (tmp_path / "results").exists()
