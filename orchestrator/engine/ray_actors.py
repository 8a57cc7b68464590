"""Actors that live in Ray's worker processes."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fl.files import cache_folder
from orchestrator.engine.actors import GpuSlot, Ref, Returned, ServiceHost, class_name
from orchestrator.engine.errors import ActorDiedError, ActorLostError, InputLostError, NoRoomError, WorkError
from orchestrator.engine.resources import Placement, usable_cores

PLACEMENT_PATIENCE = 300.0
"""Seconds that Ray has to start an actor's process. By itself it would wait for room for ever."""


class _Process:
    """Runs in Ray's worker."""

    def __init__(self, environment: dict[str, str], folder: Path, core: int | None, service: str, *args: Any) -> None:
        os.environ.update(environment)
        # Ray's handler raises SystemExit in the job at hand, which would pass for a failure of its run.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        with suppress(OSError):
            os.chdir(folder)
        if core is not None and sys.platform == "linux":
            cores = usable_cores()
            if len(cores) <= self._node_cpus():
                os.sched_setaffinity(0, {cores[core % len(cores)]})
        self._host = ServiceHost(service, *args)

    @staticmethod
    def _node_cpus() -> float:
        """An allocation may be smaller than the affinity mask, and then we do not know which cores are ours."""
        here = ray.get_runtime_context().get_node_id()
        return next(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["NodeID"] == here)

    def placed(self) -> GpuSlot:
        """Answers as soon as the process exists, before it has loaded torch."""
        return GpuSlot.of_this_process()

    def start(self) -> None:
        with suppress(WorkError):  # each call then tries again, and reports it
            self._host.start()

    def call(self, method: str, *args: Any, **kwargs: Any) -> tuple[WorkError | None, Any]:
        """The driver waits for the first result. It need not fetch the second."""
        try:
            return None, self._host.call(method, *args, **kwargs)
        except WorkError as error:
            return WorkError(*error.args), None  # without its cause, which the driver may be unable to import


class ClientActor(_Process):
    """The two names tell the processes apart in `ps` and in Ray's own tools."""


class AggregatorActor(_Process):
    pass


_REMOTE_CLASSES: dict[type[_Process], Any] = {role: ray.remote(role) for role in (ClientActor, AggregatorActor)}


def _users_environment() -> dict[str, str]:
    """Ray's own processes have another home, and those of an existing cluster none of this command's variables."""
    ours = {name: value for name, value in os.environ.items() if name.startswith("FEDMAST_")}
    return ours | {"HOME": str(Path.home()), "FEDMAST_DATA": str(cache_folder())}


class RayActor:
    def __init__(self, role: type[_Process], placement: Placement, service: type, *args: Any) -> None:
        # An aggregator takes no share and can go anywhere. Other nodes' shares are all given out.
        strategy = NodeAffinitySchedulingStrategy(placement.node, soft=role is AggregatorActor)
        self._class: Any = _REMOTE_CLASSES[role].options(
            num_cpus=placement.cpus, num_gpus=placement.gpus, scheduling_strategy=strategy
        )
        self._environment = _users_environment()
        self._args = (Path.cwd(), placement.core, class_name(service), *args)
        self._start()

    def _start(self) -> None:
        self._handle = self._class.remote(self._environment, *self._args)
        self._call = self._handle.call.options(num_returns=2)
        self._placed = self._handle.placed.remote()
        self._started = self._handle.start.remote()
        self._is_up = False

    async def ask(self, method: Callable[..., Returned], *args: Any, **kwargs: Any) -> Returned:
        result = await self.produce(method, *args, **kwargs)
        return await self._wait(result.handle)

    async def produce(self, method: Callable[..., Returned], *args: Any, **kwargs: Any) -> Ref[Returned]:
        error, result = self._call.remote(method.__name__, *args, **kwargs)
        if not self._is_up:
            await self._wait_until_up()
        failure = await self._wait(error)
        if failure is not None:
            raise failure
        return Ref(result)

    async def gpu_slot(self) -> GpuSlot:
        slot = await self._wait_until_placed()
        # Ray would give its next process any free share, such as one that a retired actor has left on a bad GPU.
        self._environment["CUDA_VISIBLE_DEVICES"] = slot.entry
        return slot

    async def _wait_until_placed(self) -> GpuSlot:
        try:
            async with asyncio.timeout(PLACEMENT_PATIENCE):
                return await self._wait(self._placed)
        except TimeoutError:
            ray.kill(self._handle)
            raise NoRoomError("the Ray cluster has no room for an actor") from None

    async def _wait_until_up(self) -> None:
        await self._wait_until_placed()
        await self._wait(self._started)
        self._is_up = True

    async def _wait(self, reference: Any) -> Any:
        """Its value, with Ray's errors turned into ours."""
        try:
            return await reference
        except ray.exceptions.ActorUnschedulableError:
            ray.kill(self._handle)
            raise NoRoomError("the Ray cluster has no room for an actor") from None
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, ray.exceptions.RayError):
                raise InputLostError(f"an actor could not get its input ({type(cause).__name__})") from None
            if cause:
                raise WorkError(type(cause).__name__, str(cause), str(error)) from None
            died = self._is_up and isinstance(error, ray.exceptions.ActorDiedError)
            kind = ActorDiedError if died else ActorLostError
            raise kind(f"an actor was lost ({type(error).__name__})") from None

    async def restart(self) -> None:
        self.stop()
        self._start()

    def stop(self) -> None:
        ray.kill(self._handle)
