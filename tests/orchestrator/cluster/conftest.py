"""A real two-node Slurm, whose commands the tests' own process can call."""

import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from orchestrator.cluster import working
from slurm import calling
from tests.orchestrator.cluster.support import CLOSED, LOCAL_SLURM, Cluster, Wrappers, write_grid, write_site
from tests.support import call

NEEDED = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter", "setpriv", "strace")
CONFIG = "MaxArraySize=10\nPrivateData=jobs,nodes,partitions\nPartitionName=closed Nodes=ALL State=DOWN MaxTime=60"
"""Jobs in the partition `closed` wait for ever. PrivateData hides nothing from root."""


def unavailable(reason):
    if os.environ.get("FEDMAST_REQUIRE_SLURM") == "1":
        pytest.fail(f"FEDMAST_REQUIRE_SLURM is set, but {reason}", pytrace=False)
    pytest.skip(reason)


@contextmanager
def started_slurm(config):
    missing = [name for name in NEEDED if not shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")]
    if missing:
        unavailable(f"there is no {', '.join(missing)}: install slurm-wlm, munge, iproute2 and strace")
    if os.geteuid():
        unavailable("the local Slurm cluster needs root")
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as name:
        cluster = Cluster(Path(name), os.environ["PATH"])
        environment = os.environ | {"LOCAL_SLURM_EXTRA": config}
        up = subprocess.run([LOCAL_SLURM, "up", name], env=environment, capture_output=True, text=True)
        if up.returncode:
            unavailable(f"the local Slurm cluster does not start here: {up.stderr[-500:]}")
        try:
            (cluster.folder / "bin").mkdir()
            for command in ("sbatch", "squeue", "scancel", "scontrol", "sinfo"):
                inside = shlex.join([*cluster.login, command])
                (shim := cluster.folder / "bin" / command).write_text(f'#!/bin/sh\nexec {inside} "$@"\n')
                shim.chmod(0o755)
            yield cluster
        finally:
            subprocess.run([LOCAL_SLURM, "down", name], check=True)


@pytest.fixture(scope="session")
def running_slurm():
    with started_slurm(CONFIG) as cluster:
        yield cluster


@pytest.fixture
def slurm(running_slurm, monkeypatch, tmp_path):
    """The queue is empty, and the working folder is the test's own."""
    monkeypatch.setenv("PATH", f"{running_slurm.folder / 'bin'}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    yield running_slurm
    running_slurm.run("scancel", "--me")


@pytest.fixture
def wrappers(slurm, monkeypatch, tmp_path):
    """In front of the commands that this process calls, with short pauses between its tries."""
    wrappers = Wrappers(tmp_path / "wrappers", os.environ["PATH"])
    monkeypatch.setenv("PATH", f"{wrappers.folder}:{os.environ['PATH']}")
    monkeypatch.setattr(calling, "FIRST_PAUSE", 0.01)
    return wrappers


@pytest.fixture
def job_wrappers(slurm, tmp_path):
    """In front of the commands that jobs call, if their profile has its `setup`."""
    return Wrappers(tmp_path / "job-wrappers", slurm.path)


@pytest.fixture
def submit(slurm, tmp_path):
    def submitted(matrix, *more, site=CLOSED):
        return call("submit", write_grid(tmp_path, matrix), "--site", write_site(site), *more)

    return submitted


@pytest.fixture
def run_job(slurm, monkeypatch):
    """Does the newest job of a stage here, without Ray, as if Slurm had started it."""
    monkeypatch.setattr(working, "ExecutionOptions", partial(working.ExecutionOptions, ray=False))

    def ran(stage):
        id, name = slurm.queue(stage, "%i %j")[-1].split()
        with monkeypatch.context() as patch:
            patch.setenv("SLURM_JOB_ID", id)
            patch.setenv("SLURM_JOB_NAME", name)
            return call("job", f"results/jobs/{name}.json")

    return ran
