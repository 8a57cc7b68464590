"""Plug-ins that crash, block or exit."""

import threading
import time

import pytest

from orchestrator.engine import stalls
from orchestrator.store.status import survey
from tests.support import TINY, call, run_grid, spawn, states

PLUG_INS = """
import ctypes, pathlib, time
from attacks.badnets import BadNets
from fl.defenses.fedavg import FedAvg

class CrashingAttack(BadNets):
    def craft(self, attacker):
        return ctypes.string_at(0) if attacker.round == 2 else super().craft(attacker)

class CrashingDefense(FedAvg):
    def aggregate(self, round, state):
        return ctypes.string_at(0) if round.number == 3 else super().aggregate(round, state)

class Blocks(BadNets):
    until: str = ""

    def craft(self, attacker):
        while attacker.round == 2 and not pathlib.Path(self.until).exists():
            time.sleep(0.01)
        return super().craft(attacker)
"""
CRASHES = """
[[matrix]]
attack = ["mine.py:CrashingAttack", "none"]
defense = "fedavg"
budget = 1
pool = [[7]]

[[matrix]]
defense = "mine.py:CrashingDefense"
"""


def test_code_that_segfaults_fails_its_own_run_soon_and_the_work_is_named(tmp_path):
    (tmp_path / "mine.py").write_text(PLUG_INS)
    (tmp_path / "grid.toml").write_text(TINY + CRASHES)
    done = spawn("run", "grid.toml", "--client-actors", 1, "--set", "init=random", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    assert [(run["cause"] or "").partition(":")[0] for run in states(tmp_path / "results")] == [
        "the attack of client 7 in round 2 killed its process 3 times in a row",
        "",
        "the defense's step in round 3 killed its process 3 times in a row",
    ]


def test_work_that_blocks_is_named_in_the_log_and_in_the_runs_status_until_it_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(stalls, "SHORTEST_STALL", 0.2)
    monkeypatch.setattr(stalls, "LOOK_EVERY", 0.05)
    (tmp_path / "mine.py").write_text(PLUG_INS)
    expected, seen = "the attack of client 7 in round 2 has not finished after 0:00:", []

    def release_once_it_shows():
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and not seen:
            time.sleep(0.05)
            if (tmp_path / "results/runs").exists():
                seen.extend(run.state for run in survey(tmp_path / "results")[0] if expected in (run.stall or ""))
        (tmp_path / "go").touch()

    watcher = threading.Thread(target=release_once_it_shows)
    watcher.start()
    grid = f"[matrix]\nattack = 'mine.py:Blocks'\n'attack.Blocks.until' = '{tmp_path}/go'\nbudget = 1\npool = [[7]]"
    done = run_grid(tmp_path, grid)
    watcher.join()
    assert seen == ["running"]
    assert f"Blocks vs fedmast, seed 0: {expected}" in done.stderr
    assert [run.stall for run in survey(tmp_path / "results")[0]] == [None]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import sys\nsys.exit()", "mine.py, line 2: it calls sys.exit()"),
        ("import argparse\nargparse.ArgumentParser().parse_args()", "mine.py, line 2: it calls sys.exit()"),
        (
            "from fl.defenses.fedavg import FedAvg\nclass Mine(FedAvg):\n    def fit(self, setup):\n        exit(0)",
            "calls sys.exit()",
        ),
    ],
)
@pytest.mark.parametrize("command", [("run", "demo", "--add", "defense=mine.py:Mine"), ("check", "mine.py:Mine")])
def test_a_plug_in_that_exits_is_bad_input(tmp_path, monkeypatch, command, source, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(source)
    done = call(*command)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
