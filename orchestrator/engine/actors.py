"""What the round loop needs of an actor, and the actor that lives in this process, for `--no-ray`."""

import asyncio
import copy
import pkgutil
import traceback
from typing import Any, Protocol

from orchestrator.engine.task import ActorLostError, Reply, WorkError

CLIENT, AGGREGATOR = (
    "orchestrator.engine.client:ClientActor",
    "orchestrator.engine.aggregator:AggregatorActor",
)


class NoRoomError(ActorLostError):
    """An actor cannot be started: its node is gone, or others have taken its share."""


class InputLostError(ActorLostError):
    """The actor lives, but an argument was on a node that is gone."""


class Actor(Protocol):
    async def call(self, method: str, *args: Any) -> Reply:
        """Calls run in the order in which they start. Raises `WorkError` or `ActorLostError`."""

    async def restart(self) -> None:
        """Put a new process in this one's place."""


class Worker:
    """The inside of an actor. Its class is named, not imported, so that the process can be set up first."""

    def __init__(self, kind: str, *args: Any) -> None:
        self._kind, self._args, self._instance = kind, args, None

    def call(self, method: str, *args: Any) -> Reply:
        """The method `ready` only waits for the actor to start."""
        try:
            if self._instance is None:
                self._instance = pkgutil.resolve_name(self._kind)(*self._args)
            return Reply() if method == "ready" else getattr(self._instance, method)(*args)
        except (Exception, SystemExit) as error:
            raise WorkError(type(error).__name__, str(error), traceback.format_exc()) from error


class LocalActor:
    def __init__(self, kind: str, *args: Any) -> None:
        self._worker = Worker(kind, *args)

    async def call(self, method: str, *args: Any) -> Reply:
        await asyncio.sleep(0)
        # Copies, as between processes, so that nothing is shared that Ray would not share.
        return self._worker.call(method, *copy.deepcopy(args))

    async def restart(self) -> None:
        pass
