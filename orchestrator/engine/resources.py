"""What this job may use, and how actors are spread over it."""

import math
import os
import shutil
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import psutil
from rich.filesize import decimal

from grids.run import Run

ACTORS_PER_GPU = 4
"""Processes on one GPU take turns, so more only help to hide each other's time on the host."""
PROCESS_MEMORY = 500 << 20
"""Of an actor that has loaded its libraries, and holds no model yet."""
DRIVER_MEMORY = 900 << 20
"""Of the command itself and of Ray's own processes."""
_SMALLEST_STORE = 80 << 20
"""Ray refuses less than 75 MiB."""
_USUAL_STORE = 2 << 30
"""Only what is used of it takes memory."""


class Node(NamedTuple):
    cpus: int
    gpus: int
    memory: int
    id: str = ""

    def can_train_on(self, device: str) -> bool:
        return self.cpus > 0 and (device == "cpu" or self.gpus > 0)


class Placement(NamedTuple):
    """Where one actor runs, and its shares there."""

    node: str
    cpus: float
    gpus: float
    core: int | None
    """Which of the node's cores it is pinned to. Actors that leave cores free are not pinned, as others may be too."""


class Workload(NamedTuple):
    """What the actors must be sized for. Memory is in bytes, and that of the most demanding run."""

    runs_at_once: int = 1
    """The most that there can be."""
    clients_per_round: int = 10
    client_memory: int = PROCESS_MEMORY
    """Of one client actor."""
    aggregator_memory: int = PROCESS_MEMORY
    message_memory: int = 0
    """What one run has in Ray's object store."""

    @classmethod
    def of(cls, runs: Sequence[Run], most_at_once: int | None = None) -> "Workload":
        def largest(part: str) -> int:
            return max(run.memory.get(part, 0) for run in runs)

        return cls(
            runs_at_once=min(len(runs), most_at_once or len(runs)),
            clients_per_round=max(run.config["clients_per_round"] for run in runs),
            client_memory=PROCESS_MEMORY + largest("client"),
            aggregator_memory=PROCESS_MEMORY + largest("server"),
            message_memory=largest("messages"),
        )

    @property
    def run_memory(self) -> int:
        """What each run that is under way adds."""
        return self.aggregator_memory + self.message_memory

    @property
    def least_memory(self) -> int:
        """For one run at a time, on one client actor."""
        return DRIVER_MEMORY + self.run_memory + self.client_memory


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def visible_gpus() -> list[str]:
    """This job's GPUs, as `CUDA_VISIBLE_DEVICES` would name them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        # The entries may be numbers, UUIDs or MIG ids. CUDA ignores the first that is none of those, and all after it.
        entries = [entry.strip() for entry in visible.split(",")]
        return list(takewhile(lambda entry: entry.isdecimal() or entry.startswith(("GPU-", "MIG-")), entries))
    if in_allocation():
        count = _number_in("SLURM_GPUS_ON_NODE")
    else:
        import torch

        count = torch.cuda.device_count()
    return [str(number) for number in range(count)]


def in_allocation() -> bool:
    return "SLURM_JOB_ID" in os.environ


def _number_in(variable: str) -> int:
    return int(os.environ.get(variable, 0))


def _cgroup_limit(name: str) -> list[int]:
    """A container's limit, as the numbers in its file; none if it has no limit."""
    path = Path("/sys/fs/cgroup", name)
    words = path.read_text().split() if path.is_file() else []
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []


def this_node() -> Node:
    """The allocation, not the machine."""
    cpu_limits = [len(usable_cores())]
    quota = _cgroup_limit("cpu.max")
    if quota:
        microseconds, period = quota
        cpu_limits.append(max(1, microseconds // period))
    allocated_cpus = _number_in("SLURM_CPUS_ON_NODE")
    if allocated_cpus:
        cpu_limits.append(allocated_cpus)

    memory_limits = [psutil.virtual_memory().total, *_cgroup_limit("memory.max")]
    megabytes = _number_in("SLURM_MEM_PER_NODE") or allocated_cpus * _number_in("SLURM_MEM_PER_CPU")
    if megabytes:
        memory_limits.append(megabytes << 20)
    return Node(min(cpu_limits), len(visible_gpus()), min(memory_limits))


def memory_shortage(node: Node, runs: Sequence[Run]) -> str | None:
    """A warning, if the node seems too small for the largest of the runs."""
    needed = Workload.of(runs).least_memory
    if needed <= node.memory:
        return None
    return f"The largest run needs about {decimal(needed)} of memory, and this job has {decimal(node.memory)}."


def object_store_size(node: Node, workload: Workload) -> int:
    """Room for the messages of the runs that the node can have under way. Ray spills to disk what does not fit."""
    runs = count_aggregators([node], node.cpus, workload)
    usual = min(_USUAL_STORE, node.memory // 8)
    return fitting_store(node, max(usual, runs * workload.message_memory * 5 // 4))


def fitting_store(node: Node, wanted: int) -> int:
    """The size nearest to `wanted` that an object store can have on the node."""
    shared_memory = shutil.disk_usage("/dev/shm").free // 2 if Path("/dev/shm").is_dir() else node.memory
    return max(_SMALLEST_STORE, min(wanted, node.memory // 2, shared_memory))


def place_clients(nodes: Sequence[Node], device: str, workload: Workload, wanted: int | None) -> list[Placement]:
    """`wanted` client actors, or else as many as pay off. GPUs are shared out on any device."""
    nodes = [node for node in nodes if node.can_train_on(device)]
    room = [_room_for_clients(node, device, workload) for node in nodes]
    jobs_at_once = workload.runs_at_once * (workload.clients_per_round + 2)
    counts = [0] * len(nodes)
    for _ in range(wanted or min(sum(room), jobs_at_once)):
        emptiest = min(range(len(nodes)), key=lambda index: counts[index] / room[index])
        counts[emptiest] += 1
    placements = []
    for node, count in zip(nodes, counts, strict=True):
        placements += _share_out(node, count, device)
    return placements


def _room_for_clients(node: Node, device: str, workload: Workload) -> int:
    by_cores = min(node.cpus, ACTORS_PER_GPU * node.gpus) if device == "cuda" else node.cpus
    by_memory = (node.memory - DRIVER_MEMORY - workload.run_memory) // workload.client_memory
    return max(1, node.gpus, min(by_cores, by_memory))


def _share_out(node: Node, count: int, device: str) -> list[Placement]:
    if not count:
        return []
    cpus = _ray_share(node.cpus / count)
    # Ray does not split a share over two GPUs, so it is that of the GPU with the most actors.
    gpus = _ray_share(1 / math.ceil(count / node.gpus)) if node.gpus else 0
    is_pinned = device == "cpu" and count >= node.cpus
    return [Placement(node.id, cpus, gpus, core=number if is_pinned else None) for number in range(count)]


def _ray_share(amount: float) -> float:
    return int(min(1, amount) * 10_000) / 10_000  # Ray counts in ten-thousandths


def count_aggregators(nodes: Sequence[Node], client_actors: int, workload: Workload) -> int:
    """How many runs to have under way at once: enough to keep the client actors busy, if memory allows."""
    working = min(client_actors, sum(node.cpus for node in nodes))
    # A round's jobs differ in length, so one run keeps only about half of its clients' actors busy.
    to_keep_busy = 1 + math.ceil(2 * working / workload.clients_per_round)
    spare_memory = sum(node.memory - DRIVER_MEMORY for node in nodes) - client_actors * workload.client_memory
    return max(1, min(workload.runs_at_once, to_keep_busy, spare_memory // workload.run_memory))
