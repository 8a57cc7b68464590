"""Mishaps that need no Slurm: lost room, a full disk, early signals, stale claims and folders."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from orchestrator.engine import ray_cluster
from orchestrator.engine.scratch import private_folder
from orchestrator.engine.signals import Stop
from orchestrator.store import claims
from orchestrator.store.claims import Claim, ClaimLostError
from tests.orchestrator.cluster.conftest import unavailable
from tests.orchestrator.cluster.support import succeed, until, write_grid
from tests.support import COMMAND, call, hashes, states

MATRIX = 'defense = "fedavg"\ninit = "random"\n'


def test_a_claim_from_another_machine_expires_and_its_owner_can_then_write_nothing(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(claims, "_machine", lambda: "elsewhere")
        old = Claim.take(tmp_path)
    assert Claim.take(tmp_path) is None
    os.utime(old.path, (0, 0))
    Claim.take(tmp_path).write("file", b"new")
    with pytest.raises(ClaimLostError):
        old.write("file", b"old")
    assert (tmp_path / "file").read_bytes() == b"new"


@pytest.fixture
def short_tmpdir(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


KILLED = """
import psutil, subprocess, sys
from orchestrator.engine.scratch import private_folder

with private_folder() as folder:
    if "janitor" in sys.argv:
        psutil.Process().children()[0].kill()
    else:
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60); print('it lingered')"], cwd=folder)
    psutil.Process().kill()
"""


def test_a_killed_driver_leaves_neither_its_folder_nor_rays_agents(short_tmpdir):
    assert not subprocess.run([sys.executable, "-c", KILLED], capture_output=True).stdout
    assert not list(short_tmpdir.iterdir())


def test_a_folder_that_lost_its_janitor_too_is_swept_and_a_living_one_is_not(short_tmpdir):
    (other := short_tmpdir / "fm-not-ours").mkdir()
    with private_folder() as living:
        subprocess.run([sys.executable, "-c", KILLED, "janitor"])
        assert len(list(short_tmpdir.iterdir())) == 3
        with private_folder() as new:
            assert set(short_tmpdir.iterdir()) == {living, new, other}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_while_ray_starts_ends_the_command_in_order(tmp_path, short_tmpdir, number):
    command = [*COMMAND, "run", write_grid(tmp_path, MATRIX), "--out", tmp_path / "results"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        until(lambda: list(short_tmpdir.glob("fm-*/session_latest/logs/gcs_server*")), "Ray to begin to start")
        process.send_signal(number)
        assert f"Stopped by {number.name}" in process.communicate()[1]
    assert process.returncode == 128 + number
    assert not list(short_tmpdir.glob("fm-*"))


def test_the_driver_notices_that_its_own_node_is_dead(monkeypatch):
    nodes = iter([{"NodeID": "other", "Alive": True}, {"NodeID": "here", "Alive": alive}] for alive in (True, False))
    ray = mock.Mock(nodes=lambda: next(nodes))
    ray.get_runtime_context().get_node_id.return_value = "here"
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(ray_cluster, "WATCH_EVERY", 0)
    with pytest.raises(ConnectionError):
        asyncio.run(ray_cluster.watch())
    assert next(nodes, None) is None


def test_an_address_that_is_wrong_is_refused_at_once(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{unheard.getsockname()[1]}"
        for address, words in {"local": "HOST:PORT", "ray://127.0.0.1:1": "HOST:PORT", closed: "refused"}.items():
            refused = call("run", write_grid(tmp_path, MATRIX), "--out", tmp_path / "results", "--address", address)
            assert refused.returncode == 2 and address in refused.stderr and words in refused.stderr


FILLER = """
import os
from pathlib import Path

from fl.defenses.fedavg import FedAvg
from orchestrator.engine.checkpoints import Checkpoints


class Filler(FedAvg):
    def aggregate(self, round, state):
        if disk := os.environ.get("DISK"):
            Checkpoints.due = True
            if round.number == 3:
                os.system(f"cat /dev/zero > {disk}/filling")
        return super().aggregate(round, state)
"""


@pytest.mark.slurm
def test_a_full_disk_fails_the_run_and_keeps_its_last_checkpoint(tmp_path):
    if subprocess.run(["sh", "-c", "unshare --mount mount -t tmpfs none /mnt"], capture_output=True).returncode:
        unavailable("a small disk can only be mounted by root")
    (tmp_path / "filler.py").write_text(FILLER)
    (tmp_path / "disk").mkdir()
    grid = write_grid(tmp_path, 'defense = "filler.py:Filler"\ninit = "random"')
    script = 'mount -t tmpfs -o size=4m none disk && DISK=disk "$@"; echo $?; cp -a disk/results .'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", *COMMAND, "run", grid, "--no-ray", "--out=disk/results"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.split()[-1] == "1"
    (run,) = states(tmp_path / "results")
    assert run["state"] == "failed" and "No space left on device" in run["cause"]
    assert "after 2 of 4" in call("run", grid, "--no-ray", "--out", tmp_path / "results").stderr
    succeed("run", grid, "--no-ray", "--out", tmp_path / "unbroken")
    assert hashes(tmp_path / "results") == hashes(tmp_path / "unbroken")


def test_a_signal_that_a_foreign_handler_swallows_is_still_noted():
    with Stop() as stop, stop.overheard():
        signal.signal(signal.SIGTERM, lambda number, frame: None)
        signal.raise_signal(signal.SIGTERM)
    assert stop.by == signal.SIGTERM
