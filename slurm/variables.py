"""Which environment variables reach each of Slurm's commands.

The commands read options from the environment, and a job inherits it. Inside an allocation it describes that
allocation, which is the wrong job for `sbatch` and the wrong request for `srun`.
"""

import os
from collections.abc import Mapping

_REACHING_THE_CLUSTER = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS")
"""Like the other lists here, these are the beginnings of names."""
_FILTERS = ("SQUEUE_", "SCANCEL_", "SINFO_", "SCONTROL_")
_OF_A_JOB = ("SLURM_", "SLURMD_", "SRUN_", "_SLURM_SPANK_", "PMI_", "PMIX_")
_OF_A_NODES_GPUS = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_MPS_", "NVIDIA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
    *("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"),
)
_TEMPORARY_FOLDERS = ("TMPDIR", "TMP", "TEMP")
"""Many sites give each job its own, and remove it when that job ends."""
_ASKING_FOR_GPUS = ("SBATCH_GRES", "SBATCH_GPU", "SBATCH_CPUS_PER_GPU", "SBATCH_MEM_PER_GPU", "SBATCH_TRES_")
_OURS_TO_SET = {
    "SBATCH_ARRAY_INX",
    "SBATCH_CLUSTERS",
    "SBATCH_ERROR",
    "SBATCH_WAIT",
    "SBATCH_REQUEUE",
    "SBATCH_NO_REQUEUE",
}
_MEMORY = {"SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU"}
_OUTRANKED_BY = {
    "time": {"SBATCH_TIMELIMIT"},
    "mem": _MEMORY,
    "mem-per-cpu": _MEMORY,
    "mem-per-gpu": _MEMORY,
    "bb": {"SBATCH_BURST_BUFFER"},
    "cpu-freq": {"SBATCH_CPU_FREQ_REQ"},
    "switches": {"SBATCH_REQ_SWITCH", "SBATCH_WAIT4SWITCH"},
}
"""For the options whose variable is not just their name in capitals."""
_NEEDED_BY_A_STEP = ("SLURM_JOB_ID", "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU")


def for_queries() -> dict[str, str]:
    """The environment, without the variables that would narrow what is listed or cancelled."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)}


def sbatch_defaults() -> dict[str, str]:
    """The `SBATCH_` variables that are set."""
    return {name: value for name, value in os.environ.items() if name.startswith("SBATCH_")}


def asking_for_gpus(defaults: Mapping[str, str]) -> list[str]:
    """The names of those that `for_sbatch` drops because only the profile says which jobs hold GPUs."""
    return sorted(name for name in defaults if name.startswith(_ASKING_FOR_GPUS))


def for_sbatch(options: Mapping[str, str | bool], defaults: Mapping[str, str]) -> dict[str, str]:
    """The environment for a job with these options. Its `SBATCH_` variables are the `defaults` that they leave open."""
    outranked = _OURS_TO_SET | set(asking_for_gpus(defaults))
    for option in options:
        outranked |= _OUTRANKED_BY.get(option, {f"SBATCH_{option.upper().replace('-', '_')}"})
    environment = {name: value for name, value in defaults.items() if name not in outranked}
    is_in_allocation = "SLURM_JOB_ID" in os.environ
    for name, value in os.environ.items():
        if name.startswith("SBATCH_") or _describes_a_job(name):
            continue
        if not (is_in_allocation and name in _TEMPORARY_FOLDERS):
            environment[name] = value
    return environment


def hidden_from_srun() -> list[str]:
    """The names to unset, so that a step asks for nothing but has all that the job holds on its node."""
    return [name for name in os.environ if _describes_a_job(name) and name not in _NEEDED_BY_A_STEP]


def _describes_a_job(name: str) -> bool:
    return name.startswith(_OF_A_JOB + _OF_A_NODES_GPUS) and not name.startswith(_REACHING_THE_CLUSTER)
