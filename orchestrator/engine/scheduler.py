"""Taking runs one after another, on as many aggregators as there are, until none is left."""

import asyncio
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fl.errors import DamagedFileError, InputError
from orchestrator.engine import rounds
from orchestrator.engine.actors import Actor
from orchestrator.engine.pool import Pool
from orchestrator.engine.progress import Display
from orchestrator.engine.task import ActorLostError, Task, WorkError
from orchestrator.store.claims import HEARTBEAT, Claim, ClaimLostError
from orchestrator.store.folder import given_up

MOST_RESTARTS = 5
"""Times that a run is taken up again, after losing an actor, without getting any further."""
CHECKPOINT_PATIENCE = 20.0
POLL = 1.0


@dataclass
class Scheduler:
    clients: Pool
    aggregators: Sequence[Actor]
    display: Display
    environment: dict[str, Any]
    retry_failed: bool = False
    wait: bool = True
    """Whether to wait for runs that another job has claimed. Shared work is always waited for."""
    failed: dict[str, str] = field(default_factory=dict)
    """The cause for each id that has failed."""
    failed_before: Mapping[str, int] = field(default_factory=dict)
    """As in `execution.Options`."""

    async def run(self, tasks: Sequence[Task]) -> None:
        """Start them in this order, each once its needs are met. If cancelled, it checkpoints first."""
        self._waiting = dict.fromkeys(tasks, 0.0)
        self._unsettled = {task.id for task in tasks}
        self._claims: set[Claim] = set()
        self._changed = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            services = [group.create_task(self.clients.serve()), group.create_task(self._beat())]
            await asyncio.wait([group.create_task(self._lane(aggregator)) for aggregator in self.aggregators])
            for service in services:
                service.cancel()

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT)
            for claim in self._claims:
                claim.beat()

    async def _lane(self, aggregator: Actor) -> None:
        while self._waiting:
            now = time.monotonic()
            ready = (
                t for t, after in self._waiting.items() if after <= now and self._unsettled.isdisjoint(t.run.needs)
            )
            if not (task := next(ready, None)):
                self._changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL):
                        await self._changed.wait()
                continue
            del self._waiting[task]
            if await self._take(task, aggregator) or not (self.wait or task.run.kind != "run"):
                self._unsettled.remove(task.id)
                self._changed.set()
            else:
                self._waiting[task] = time.monotonic() + POLL
                self.display.elsewhere(task)
            await asyncio.sleep(0)

    def _settled(self, task: Task, announce: bool = False) -> bool:
        try:
            record = task.folder.verified()
        except DamagedFileError as error:
            if announce:
                self.display.notice(f"{error}; doing it again")
            return False
        before = self.failed_before.get(task.id, 0)
        if record.state == "done":
            self.display.end(task, skipped=True)
        elif not self.retry_failed and given_up(task.run, record.state, record.failures, before):
            self._fail(task, f"{record.cause} (it failed {record.failures} times; --retry-failed tries again)")
        else:
            return False
        return True

    async def _take(self, task: Task, aggregator: Actor) -> bool:
        """Settle the task one way or the other; False if another job has it."""
        claim = None
        try:
            if self._settled(task):
                return True
            if not (claim := Claim.take(task.folder.path)):
                return False
            self._claims.add(claim)
            if not self._settled(task, announce=True):
                task.folder.begin(claim, task.run, task.fingerprint, self.environment)
                if need := next((need for need in task.run.needs if need in self.failed), None):
                    raise InputError(f"it needs {need}, which failed: {self.failed[need]}")
                await self._work(task, claim, aggregator)
                self.display.end(task)
        except Exception as error:  # noqa: BLE001 - a plug-in also runs here, and only its own run may fail of it
            if claim and not claim.path.is_dir():
                return False
            ours = isinstance(error, WorkError | ActorLostError | InputError | OSError | ClaimLostError)
            failure = error if ours else WorkError(type(error).__name__, str(error), traceback.format_exc())
            self._fail(task, str(failure), claim, getattr(failure, "trace", None))
        finally:
            if claim:
                self._claims.discard(claim)
                claim.release()
        return True

    def _fail(self, task: Task, cause: str, claim: Claim | None = None, trace: str | None = None) -> None:
        self.failed[task.id] = cause
        self.display.fail(task, cause, traced=bool(trace))
        if claim:
            try:
                task.folder.fail(claim, cause, trace)
            except (OSError, ClaimLostError) as error:
                self.display.notice(f"could not record that failure in {task.folder.path}: {error}")

    async def _work(self, task: Task, claim: Claim, aggregator: Actor) -> None:
        loop = rounds.pretrain if task.run.kind == "pretrained" else rounds.federate
        self.display.begin(task, rounds.length(task))
        furthest, restarts = 0, 0
        while True:
            try:
                start = await aggregator.call("open", task, claim)
                if start.value.notice:
                    self.display.notice(start.value.notice)
                self.display.resume(task, start.value.round)
                try:
                    return await loop(task, start, aggregator, self.clients, partial(self.display.advance, task))
                except ExceptionGroup as group:
                    raise group.exceptions[0] from None
            except ActorLostError as error:
                reached = self.display.round(task)
                furthest, restarts = max(furthest, reached), 1 if reached > furthest else restarts + 1
                await aggregator.restart()
                if restarts > MOST_RESTARTS:
                    raise
                self.display.notice(f"{task.run.title}: {error}; going on from its checkpoint")
            except (asyncio.CancelledError, WorkError):
                await self._checkpoint(aggregator)
                raise

    async def _checkpoint(self, aggregator: Actor) -> None:
        try:
            async with asyncio.timeout(CHECKPOINT_PATIENCE):
                await aggregator.call("close")
        except (WorkError, ActorLostError, TimeoutError) as error:
            self.display.notice(f"no new checkpoint ({str(error) or 'it took too long'}); the last one stands")
