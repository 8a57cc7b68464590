from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from slurm import variables
from slurm.script import Batch, options
from slurm.site import Site

BATCH = Batch("name", "Why.", ["true"], Path("/logs"))
OF_AN_ALLOCATION = (
    *("SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_HINT"),
    *("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_GPU", "SLURMD_NODENAME", "SRUN_CPUS_PER_TASK", "PMIX_RANK"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_MPS_PIPE_DIRECTORY", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
)
THE_USERS = ("PATH", "SLURM_CONF", "SLURM_JWT", "CUDA_HOME", "FEDMAST_KERNELS")


@pytest.fixture
def allocation(monkeypatch):
    environ = dict.fromkeys((*OF_AN_ALLOCATION, *THE_USERS, "TMPDIR"), "1")
    monkeypatch.setattr(variables, "os", SimpleNamespace(environ=environ))
    return environ


def test_a_job_inherits_nothing_of_the_allocation_that_submits_it(allocation):
    assert variables.for_sbatch({}, {}).keys() == set(THE_USERS)


def test_outside_an_allocation_only_the_temporary_folder_is_kept_too(allocation):
    del allocation["SLURM_JOB_ID"]
    assert variables.for_sbatch({}, {}).keys() == {*THE_USERS, "TMPDIR"}


def test_a_step_is_told_only_its_job_and_its_memory(allocation):
    kept = allocation.keys() - variables.hidden_from_srun()
    assert kept == {*THE_USERS, "TMPDIR", "SLURM_JOB_ID", "SLURM_MEM_PER_NODE"}


@pytest.mark.parametrize(
    ("site", "light", "name", "is_kept"),
    [
        (Site(), False, "SBATCH_ACCOUNT", True),
        (Site(account="a"), False, "SBATCH_ACCOUNT", False),
        (Site(sbatch={"qos": False}), False, "SBATCH_QOS", False),
        (Site(memory="2G"), False, "SBATCH_MEM_PER_CPU", False),
        (Site(), False, "SBATCH_EXCLUSIVE", True),
        (Site(), True, "SBATCH_EXCLUSIVE", False),
        *((Site(), False, f"SBATCH_{name}", False) for name in ("GPUS", "ARRAY_INX", "NO_REQUEUE", "SIGNAL", "WAIT")),
    ],
)
def test_a_default_in_the_environment_holds_only_where_the_profile_leaves_it_open(site, light, name, is_kept):
    environment = variables.for_sbatch(options(site, replace(BATCH, light=light)), {name: "1"})
    assert (name in environment) == is_kept
