"""How an object in another process is called, and the stand-in that stays in this one, for `--no-ray`.

Nothing here loads torch, so that an actor's process can be set up before it does.
"""

import asyncio
import copy
import os
import pkgutil
import socket
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Protocol, Self, TypeVar

from orchestrator.engine.errors import WorkError

Service = TypeVar("Service", covariant=True)
Value = TypeVar("Value", covariant=True)
Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


@dataclass(frozen=True)
class Ref(Generic[Value]):
    """A large value that stays among the actors. The driver only passes it on."""

    handle: Any

    def as_argument(self) -> Value:
        """What to give a call in the value's place. The actor receives the value itself."""
        return self.handle


class GpuSlot(NamedTuple):
    """Where a GPU is."""

    host: str
    entry: str
    """As in `CUDA_VISIBLE_DEVICES`."""

    @classmethod
    def of_this_process(cls) -> Self:
        return cls(socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0])

    def __str__(self) -> str:
        return f"GPU {self.entry} on {self.host}"


class Actor(Protocol[Service]):
    """A process that holds one `Service` object.

    Calls run in the order in which they start. They raise `WorkError` or `ActorLostError`.
    """

    async def ask(
        self,
        method: Callable[Concatenate[Service, Arguments], Returned],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Returned:
        """Call a method whose result is small."""

    async def produce(
        self,
        method: Callable[Concatenate[Service, Arguments], Returned],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Ref[Returned]:
        """Call a method whose result is for other actors."""

    async def restart(self) -> None:
        """Put a new process in this one's place."""

    def stop(self) -> None:
        """End its process, until `restart`."""

    async def gpu_slot(self) -> GpuSlot:
        """The GPU that it was given. Once asked, it keeps that one through restarts."""


class ServiceHost:
    """The inside of an actor: it makes the service at the first call, and turns its exceptions into `WorkError`."""

    def __init__(self, class_name: str, *args: Any) -> None:
        self._class_name, self._args = class_name, args
        self._service: object | None = None

    def start(self) -> None:
        if self._service is None:
            self._service = self._guarded(lambda: pkgutil.resolve_name(self._class_name)(*self._args))

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        self.start()
        return self._guarded(lambda: getattr(self._service, method)(*args, **kwargs))

    @staticmethod
    def _guarded(work: Callable[[], Returned]) -> Returned:
        try:
            return work()
        except (Exception, SystemExit) as error:
            raise WorkError(type(error).__name__, str(error), traceback.format_exc()) from error


def class_name(service: type) -> str:
    return f"{service.__module__}:{service.__qualname__}"


class LocalActor:
    def __init__(self, service: type, *args: Any) -> None:
        self._host = ServiceHost(class_name(service), *args)

    async def ask(self, method: Callable[..., Returned], *args: Any, **kwargs: Any) -> Returned:
        await asyncio.sleep(0)
        # Copies, as between processes, so that nothing is shared that Ray would not share.
        return copy.deepcopy(self._host.call(method.__name__, *copy.deepcopy(args), **copy.deepcopy(kwargs)))

    async def produce(self, method: Callable[..., Returned], *args: Any, **kwargs: Any) -> Ref[Returned]:
        return Ref(await self.ask(method, *args, **kwargs))

    async def restart(self) -> None:
        pass

    def stop(self) -> None:
        pass

    async def gpu_slot(self) -> GpuSlot:
        return GpuSlot.of_this_process()
