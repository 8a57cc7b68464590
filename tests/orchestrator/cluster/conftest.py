"""A real two-node Slurm, whose commands the tests' own process can call."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.orchestrator.cluster.support import LOCAL_SLURM, Cluster

NEEDED = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter", "strace")
CONFIG = "MaxArraySize=10\nPartitionName=closed Nodes=ALL State=DOWN MaxTime=60"
"""Jobs in the partition `closed` wait for ever."""


def unavailable(reason):
    if os.environ.get("FEDMAST_REQUIRE_SLURM") == "1":
        pytest.fail(f"FEDMAST_REQUIRE_SLURM is set, but {reason}", pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def running_slurm():
    if missing := [name for name in NEEDED if not shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")]:
        unavailable(f"there is no {', '.join(missing)}: install slurm-wlm, munge, iproute2 and strace")
    if os.geteuid():
        unavailable("the local Slurm cluster needs root")
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as name:
        cluster = Cluster(Path(name), os.environ["PATH"])
        environment = os.environ | {"LOCAL_SLURM_EXTRA": CONFIG}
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


@pytest.fixture
def slurm(running_slurm, monkeypatch, tmp_path):
    """The queue is empty, and the working folder is the test's own."""
    monkeypatch.setenv("PATH", f"{running_slurm.folder / 'bin'}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    yield running_slurm
    running_slurm.run("scancel", "--me")
