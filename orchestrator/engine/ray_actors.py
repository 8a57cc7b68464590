"""Actors that live in Ray's worker processes."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fl.files import cache_folder
from orchestrator.engine.actors import InputLostError, NoRoomError, Worker
from orchestrator.engine.resources import Seat, usable_cores
from orchestrator.engine.task import ActorLostError, Reply, WorkError

PLACEMENT_PATIENCE = 300.0
"""Seconds that Ray has to start an actor's process. By itself it would wait for room for ever."""


class _Process:
    def __init__(self, user: dict[str, str], folder: Path, core: int | None, kind: str, *args: Any) -> None:
        os.environ.update(user)
        # Ray's handler raises SystemExit in the job at hand, which would pass for a failure of its run.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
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

    def placed(self) -> None:
        """Answers as soon as the process exists, before it has loaded torch."""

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
        # An aggregator takes no share and can go anywhere. Other nodes' shares are all given out.
        placement = NodeAffinitySchedulingStrategy(seat.node, soft=role is Aggregator)
        self._class: Any = _CLASSES[role].options(num_cpus=seat.cpus, num_gpus=seat.gpus, scheduling_strategy=placement)
        user = {"HOME": str(Path.home()), "FEDMAST_DATA": str(cache_folder())}
        self._args = (user, Path.cwd(), seat.core, kind, *args)
        self._start()

    def _start(self) -> None:
        self._handle = self._class.remote(*self._args)
        self._call = self._handle.call.options(num_returns=2)
        self._placed = self._handle.placed.remote()
        self._call.remote("ready")

    async def call(self, method: str, *args: Any) -> Reply:
        small, payload = self._call.remote(method, *args)
        try:
            if self._placed:
                async with asyncio.timeout(PLACEMENT_PATIENCE):
                    await self._placed
                self._placed = None
            value = await small
        except (TimeoutError, ray.exceptions.ActorUnschedulableError):
            ray.kill(self._handle)
            raise NoRoomError("the Ray cluster has no room for an actor") from None
        except ray.exceptions.RayError as error:
            if not (cause := getattr(error, "cause", None)):
                raise ActorLostError(f"an actor was lost ({type(error).__name__})") from None
            if isinstance(cause, ray.exceptions.RayError):
                raise InputLostError(f"an actor could not get its input ({type(cause).__name__})") from None
            raise WorkError(type(cause).__name__, str(cause), str(error)) from None
        if isinstance(value, WorkError):
            raise value
        return Reply(value, payload)

    async def restart(self) -> None:
        ray.kill(self._handle)
        self._start()
