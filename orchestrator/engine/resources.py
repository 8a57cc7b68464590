"""What this job may use, and how client actors are spread over it."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

import psutil

ACTORS_PER_GPU = 4
"""Processes on one GPU take turns, so more only help to hide each other's time on the host."""
ACTOR_MEMORY = 700 << 20


class Node(NamedTuple):
    cpus: int
    gpus: int
    memory: int
    id: str = ""


class Seat(NamedTuple):
    """Where one client actor runs."""

    node: str
    cpus: float
    gpus: float
    core: int | None
    """Which of the node's cores it is pinned to. Actors that leave cores free are not pinned, as others may be too."""


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def _gpus() -> int:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        if "SLURM_JOB_ID" in os.environ:
            return int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
        import torch

        return torch.cuda.device_count()
    # The entries may be numbers, UUIDs or MIG ids. CUDA ignores the first that is none of those, and all after it.
    entries = [entry.strip() for entry in visible.split(",")]
    return next(
        (i for i, e in enumerate(entries) if not (e.isdecimal() or e.startswith(("GPU-", "MIG-")))),
        len(entries),
    )


def _cgroup_limit(name: str) -> list[int]:
    """A container's limit, as the numbers in its file; none if it has no limit."""
    path = Path("/sys/fs/cgroup", name)
    words = path.read_text().split() if path.is_file() else []
    return list(map(int, words)) if all(map(str.isdecimal, words)) else []


def this_node() -> Node:
    """The allocation, not the machine."""
    cpus, memory = [len(usable_cores())], [psutil.virtual_memory().total, *_cgroup_limit("memory.max")]
    if quota := _cgroup_limit("cpu.max"):
        cpus.append(max(1, quota[0] // quota[1]))
    if allocated := int(os.environ.get("SLURM_CPUS_ON_NODE", 0)):
        cpus.append(allocated)
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or allocated * int(
        os.environ.get("SLURM_MEM_PER_CPU", 0)
    ):
        memory.append(megabytes << 20)
    return Node(min(cpus), _gpus(), min(memory))


def object_store_size(node: Node) -> int:
    """Updates in flight are small. Ray refuses less than 75 MiB."""
    shared = shutil.disk_usage("/dev/shm").free // 2 if Path("/dev/shm").is_dir() else node.memory
    return max(80 << 20, min(2 << 30, node.memory // 8, shared))


def seats(nodes: list[Node], device: str, wanted: int | None, useful: int) -> list[Seat]:
    """`wanted` actors, or else as many as pay off, and at most `useful`. GPUs are shared out on any device."""
    nodes = [node for node in nodes if node.cpus and (node.gpus or device == "cpu")]
    room = [min(n.cpus, ACTORS_PER_GPU * n.gpus) if device == "cuda" else n.cpus for n in nodes]
    room = [
        max(1, node.gpus, min(count, node.memory // ACTOR_MEMORY - 1)) for node, count in zip(nodes, room, strict=True)
    ]
    counts = [0] * len(nodes)
    for _ in range(wanted or min(sum(room), useful)):
        counts[min(range(len(nodes)), key=lambda i: (counts[i] / room[i], i))] += 1

    def share(amount: float) -> float:
        return int(min(1, amount) * 10_000) / 10_000  # Ray counts in ten-thousandths

    return [
        Seat(
            node.id,
            share(node.cpus / count),
            share(1 / -(-count // node.gpus)) if node.gpus else 0,
            number if device == "cpu" and count >= node.cpus else None,
        )
        for node, count in zip(nodes, counts, strict=True)
        for number in range(count)
    ]
