"""The other nodes of the job that this process is in, and how to start a step on each."""

import os
import re
from functools import partial

from slurm import calling, variables
from slurm.calling import retrying, run, say
from slurm.commands import Peer
from slurm.errors import SlurmError

_STEP = ("srun", "--quiet", "--overlap", "--nodes=1", "--ntasks=1", "--cpu-bind=none", "--mpi=none", "--export=ALL")


def peers() -> list[Peer]:
    """Each has a step of its own, so that losing one leaves the others."""
    if int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) == 1:
        return []
    nodelist = os.environ["SLURM_JOB_NODELIST"]
    addresses = _addresses(nodelist)
    # A step inherits the job's `--gpus`, a total that no single node has, unless it asks for a number itself.
    gpus = _gpus_by_node() if "SLURM_GPUS" in os.environ else {}
    step = ["env", *(f"--unset={name}" for name in variables.hidden_from_srun()), *_STEP]
    if "SLURM_CPUS_PER_TASK" in os.environ:
        step.append(f"--cpus-per-task={os.environ['SLURM_CPUS_PER_TASK']}")
    found = []
    for name in _names(nodelist):
        launcher = [*step, f"--nodelist={name}"]
        if name in gpus:
            launcher.append(f"--gpus={gpus[name]}")
        if name != os.environ["SLURMD_NODENAME"]:
            found.append(Peer(name, addresses.get(name, name), launcher))
    return found


def _names(nodelist: str) -> list[str]:
    """Those that a list such as `node[1-4]` stands for."""
    return retrying(partial(run, ["scontrol", "show", "hostnames", nodelist])).split()


def _addresses(nodelist: str) -> dict[str, str]:
    """Each node's NodeAddr by its name; none if Slurm does not tell, as under PrivateData."""
    command = ["sinfo", "--noheader", "--all", "--Node", f"--nodes={nodelist}", "--format=%N|%o"]
    try:
        lines = run(command, calling.FIRST_TIMEOUT).splitlines()
    except SlurmError as error:
        say(f"{error}\nThe nodes' names will serve as their addresses.")
        return {}
    return dict(line.split("|") for line in lines if line.count("|") == 1)


def _gpus_by_node() -> dict[str, int]:
    """How many GPUs the job holds on each of its nodes."""
    details = retrying(partial(run, ["scontrol", "--details", "show", "job", os.environ["SLURM_JOB_ID"]]))
    found: dict[str, int] = {}
    # Such as: Nodes=node[1-2] CPU_IDs=0-1 Mem=1024 GRES=gpu:a100:2(IDX:0-1)
    for nodelist, gres in re.findall(r"^\s*Nodes=(\S+) .*\bGRES=(\S*)", details, re.MULTILINE):
        counts = re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)?(\d+)(?=[(,]|$)", gres)
        found |= dict.fromkeys(_names(nodelist), sum(map(int, counts)))
    return found
