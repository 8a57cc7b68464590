"""The client actors, shared by all runs."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fl.federation.jobs import Given, Job, Result
from orchestrator.engine.actors import Actor, Ref
from orchestrator.engine.client import ClientService
from orchestrator.engine.contexts import context_of
from orchestrator.engine.errors import (
    MOST_DEATHS,
    ActorDiedError,
    ActorLostError,
    InputLostError,
    NoRoomError,
    WorkError,
    crash,
)
from orchestrator.engine.stalls import Watchdog
from orchestrator.engine.task import Task

MOST_LOSSES = 4
"""Once one job has lost this many actors, by death or by a failure to start, its run goes back to its checkpoint."""


@dataclass(frozen=True)
class _Queued:
    task: Task
    job: Job[Any, Any]
    given: Ref[Any]
    result: "asyncio.Future[Ref[Any]]"
    """Cancelled if nobody waits for it any more."""


class Pool:
    def __init__(self, actors: Sequence[Actor[ClientService]], watchdog: Watchdog) -> None:
        self._actors, self._watchdog = actors, watchdog
        self._queue: asyncio.Queue[_Queued] = asyncio.Queue()

    def submit(
        self, task: Task, jobs: Sequence[Job[Given, Result]], given: Ref[Given]
    ) -> "asyncio.Future[list[Ref[Result]]]":
        """Queue the jobs behind earlier ones, costliest first. The results come in the order given."""
        context, loop = context_of(task), asyncio.get_running_loop()
        entries = [_Queued(task, job, given, loop.create_future()) for job in jobs]
        for entry in sorted(entries, key=lambda entry: -entry.job.cost(context)):
            self._queue.put_nowait(entry)
        results = [entry.result for entry in entries]
        batch = asyncio.gather(*results)

        def drop_the_rest(_: Any) -> None:
            batch.exception()  # its run may have ended on another error, and then nobody else asks
            for result in results:
                result.cancel()

        batch.add_done_callback(drop_the_rest)
        return batch

    async def serve(self) -> None:
        """Work until cancelled, or until no actor is left. Those that cannot be replaced leave the rest to go on."""
        await asyncio.gather(*map(self._serve, self._actors))
        raise ConnectionError("the Ray cluster has no room left for a client actor; the checkpoints stand")

    async def _serve(self, actor: Actor[ClientService]) -> None:
        while await self._do_next(actor):
            pass

    async def _do_next(self, actor: Actor[ClientService]) -> bool:
        """False if the actor is gone for good."""
        entry = await self._queue.get()
        try:
            await self._attempt(actor, entry)
        except NoRoomError:
            self._queue.put_nowait(entry)
            return False
        except (WorkError, ActorLostError) as error:
            if not entry.result.done():
                entry.result.set_exception(error)
            if "CUDA" in str(error):  # such an error can spoil the process for every later job
                await actor.restart()
        return True

    async def _attempt(self, actor: Actor[ClientService], entry: _Queued) -> None:
        """A job depends on nothing but its arguments, so a new actor can simply do it again."""
        losses = deaths = 0
        while not entry.result.done():
            try:
                with self._watchdog.watching(entry.task, entry.job.title):
                    result = await actor.produce(ClientService.run, entry.task, entry.job, entry.given.as_argument())
            except (NoRoomError, InputLostError):
                raise
            except ActorLostError as error:
                await actor.restart()
                losses += 1
                if isinstance(error, ActorDiedError):
                    deaths += 1
                if deaths >= MOST_DEATHS:
                    raise crash(entry.job.title) from None
                if losses >= MOST_LOSSES:
                    raise ActorLostError(f"{losses} actors were lost during {entry.job.title}") from None
            else:
                if not entry.result.done():
                    entry.result.set_result(result)
