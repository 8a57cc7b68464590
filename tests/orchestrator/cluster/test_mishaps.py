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
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.engine import ray_cluster, resources
from orchestrator.engine.actors import NoRoomError
from orchestrator.engine.pool import Job, Pool
from orchestrator.engine.resources import Node
from orchestrator.engine.scratch import private_folder
from orchestrator.engine.signals import Stop
from orchestrator.engine.task import ActorLostError, Reply
from orchestrator.store import claims
from orchestrator.store.claims import Claim, ClaimLostError
from tests.orchestrator.cluster.conftest import unavailable
from tests.orchestrator.cluster.support import succeed, until, write_grid
from tests.support import COMMAND, call, hashes, states

MATRIX = 'defense = "fedavg"\ninit = "random"\n'


class Echo:
    """An actor that, if `doomed`, dies and then cannot be placed."""

    def __init__(self, doomed):
        self.error = ActorLostError() if doomed else None

    async def call(self, method, value):
        await asyncio.sleep(0)
        if self.error:
            raise self.error
        return Reply(value)

    async def restart(self):
        self.error = NoRoomError()


async def served(doomed, count):
    pool = Pool([Echo(each) for each in doomed])
    serving, replies = asyncio.create_task(pool.serve()), pool.submit([Job(n % 3, "", (n,)) for n in range(count)])
    first, _ = await asyncio.wait([serving, replies], return_when=asyncio.FIRST_COMPLETED)
    return [reply.value for reply in first.pop().result()]


@given(st.lists(st.booleans(), max_size=12), st.integers(1, 20))
def test_one_actor_that_lives_does_the_jobs_of_all_that_cannot_be_replaced(doomed, count):
    assert asyncio.run(served([*doomed, False], count)) == list(range(count))


def test_a_pool_with_no_actor_left_ends_rather_than_hangs():
    with pytest.raises(ConnectionError, match="no room left"):
        asyncio.run(served([True, True], 3))


@given(
    st.lists(st.tuples(st.integers(1, 64), st.integers(0, 8)), min_size=1, max_size=4),
    st.none() | st.integers(1, 200),
)
def test_the_actors_shares_always_fit_their_nodes(shapes, wanted):
    nodes = [Node(cpus, gpus, 64 << 30, str(n)) for n, (cpus, gpus) in enumerate(shapes)]
    seats = resources.seats(nodes, "cpu", wanted, useful=1000)
    assert len(seats) == wanted or (wanted is None and {seat.node for seat in seats} == {node.id for node in nodes})
    for node in nodes:
        here = [seat for seat in seats if seat.node == node.id]
        assert sum(seat.cpus for seat in here) <= node.cpus + 1e-9
        if here and node.gpus:  # Ray does not split a share over two GPUs
            assert int(1 / here[0].gpus + 1e-9) * node.gpus >= len(here)


@pytest.mark.parametrize(
    ("visible", "count"), [("", 0), ("2,3", 2), ("GPU-8932f937,GPU-11aa", 2), ("MIG-4b5c", 1), ("NoDevFiles", 0)]
)
def test_ray_is_sized_by_the_allocation_and_the_visible_gpus(monkeypatch, visible, count):
    for name, value in {"CUDA_VISIBLE_DEVICES": visible, "SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "900"}.items():
        monkeypatch.setenv(name, value)
    assert (node := resources.this_node()) == Node(1, count, 900 << 20)
    assert resources.object_store_size(node) < node.memory / 4
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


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
