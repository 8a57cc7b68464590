"""The client actors, shared by all runs."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from orchestrator.engine.actors import Actor, InputLostError, NoRoomError
from orchestrator.engine.task import ActorLostError, Reply, WorkError

MOST_LOSSES = 4
"""Actors that may die on one job before it counts as their cause."""


class Job(NamedTuple):
    cost: float
    method: str
    args: tuple[Any, ...]


class Pool:
    def __init__(self, actors: Sequence[Actor]) -> None:
        self.actors = actors
        self._queue: asyncio.Queue[tuple[Job, asyncio.Future[Reply]]] = asyncio.Queue()

    def submit(self, jobs: Sequence[Job]) -> "asyncio.Future[list[Reply]]":
        """Queue them behind earlier ones, longest first. The replies come in the order given."""
        entries = [(job, asyncio.get_running_loop().create_future()) for job in jobs]
        for entry in sorted(entries, key=lambda entry: -entry[0].cost):
            self._queue.put_nowait(entry)
        batch = asyncio.gather(*(future for _, future in entries))

        def drop_the_rest(_: Any) -> None:
            batch.exception()  # its run may have ended on another error, and then nobody else asks
            for _, future in entries:
                future.cancel()

        batch.add_done_callback(drop_the_rest)
        return batch

    async def serve(self) -> None:
        """Work until cancelled, or until no actor is left. Those that cannot be replaced leave the rest to go on."""
        await asyncio.gather(*map(self._serve, self.actors))
        raise ConnectionError("no room left for a client actor")

    async def _serve(self, actor: Actor) -> None:
        while True:
            job, future = await self._queue.get()
            if future.done():
                continue
            try:
                reply = await _attempt(actor, job)
            except NoRoomError:
                self._queue.put_nowait((job, future))
                return
            except (WorkError, ActorLostError) as error:
                if not future.done():
                    future.set_exception(error)
                if "CUDA" in str(error):  # such an error can spoil the process for every later job
                    await actor.restart()
            else:
                if not future.done():
                    future.set_result(reply)


async def _attempt(actor: Actor, job: Job) -> Reply:
    """A job depends on nothing but its arguments, so a new actor can simply do it again."""
    losses = 0
    while True:
        try:
            return await actor.call(job.method, *job.args)
        except (NoRoomError, InputLostError):
            raise
        except ActorLostError:
            await actor.restart()
            if (losses := losses + 1) >= MOST_LOSSES:
                raise
