"""Actors that live in Ray's worker processes."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fl.files import cache_folder
from orchestrator.engine.actors import Worker
from orchestrator.engine.resources import Seat, usable_cores
from orchestrator.engine.task import ActorLostError, Reply, WorkError


class _Process:
    def __init__(self, user: dict[str, str], folder: Path, core: int | None, kind: str, *args: Any) -> None:
        os.environ.update(user)
        with suppress(OSError):
            os.chdir(folder)
        if core is not None and sys.platform == "linux":
            cores = usable_cores()
            if len(cores) <= self._node_cpus():
                os.sched_setaffinity(0, {cores[core % len(cores)]})
        self._worker = Worker(kind, *args)

    @staticmethod
    def _node_cpus() -> float:
        """An allocation may be smaller than the affinity mask, and then we do not know which cores are ours."""
        here = ray.get_runtime_context().get_node_id()
        return next(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["NodeID"] == here)

    def call(self, method: str, *args: Any) -> tuple[Any, Any]:
        try:
            value, payload = self._worker.call(method, *args)
        except WorkError as error:
            return WorkError(*error.args), None
        return value, payload


class Client(_Process):
    """The two names tell the processes apart in `ps` and in Ray's own tools."""


class Aggregator(_Process):
    pass


_CLASSES: dict[type[_Process], Any] = {kind: ray.remote(kind) for kind in (Client, Aggregator)}


class RayActor:
    def __init__(self, role: type[_Process], seat: Seat, kind: str, *args: Any) -> None:
        placement = NodeAffinitySchedulingStrategy(seat.node, soft=True)
        self._class: Any = _CLASSES[role].options(num_cpus=seat.cpus, num_gpus=seat.gpus, scheduling_strategy=placement)
        user = {"HOME": str(Path.home()), "FEDMAST_DATA": str(cache_folder())}
        self._args = (user, Path.cwd(), seat.core, kind, *args)
        self._start()

    def _start(self) -> None:
        self._handle = self._class.remote(*self._args)
        self._call = self._handle.call.options(num_returns=2)
        self._call.remote("ready")

    async def call(self, method: str, *args: Any) -> Reply:
        small, payload = self._call.remote(method, *args)
        try:
            value = await small
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if cause and not isinstance(cause, ray.exceptions.RayError):
                raise WorkError(type(cause).__name__, str(cause), str(error)) from None
            raise ActorLostError(f"an actor was lost ({type(cause or error).__name__})") from None
        if isinstance(value, WorkError):
            raise value
        return Reply(value, payload)

    async def restart(self) -> None:
        ray.kill(self._handle)
        self._start()
