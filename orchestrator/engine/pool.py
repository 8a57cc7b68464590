"""The client actors' work, shared by all runs, and who is charged when a job fails."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fl.federation.jobs import Given, Job, Result
from fl.training.faults import fault_in, gist
from orchestrator.engine.actors import Ref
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
    fails_on_any_gpu,
    too_large,
)
from orchestrator.engine.roster import Member, Roster
from orchestrator.engine.stalls import Watchdog
from orchestrator.engine.task import Task

MOST_LOSSES = 4
"""Once one job has lost this many actors, by death or by a failure to start, its run goes back to its checkpoint."""


class _Doubt(NamedTuple):
    """A job's failure on a GPU that then passed its trial. The next try shows whose fault it was."""

    member: Member
    problem: str


@dataclass(eq=False)
class _Queued:
    task: Task
    job: Job[Any, Any]
    given: Ref[Any]
    result: "asyncio.Future[Ref[Any]]"
    """Cancelled if nobody waits for it any more."""
    batch: "Sequence[asyncio.Future[Ref[Any]]]"
    """The results of all the jobs that were submitted with it."""
    doubt: _Doubt | None = None

    def fail(self, error: Exception) -> None:
        """The rest of its batch is dropped at once, before one of them can spoil another process."""
        if not self.result.done():
            self.result.set_exception(error)
        for result in self.batch:
            result.cancel()


class Pool:
    def __init__(self, roster: Roster, watchdog: Watchdog) -> None:
        self._roster, self._watchdog = roster, watchdog
        self._queue: deque[_Queued] = deque()

    def submit(
        self, task: Task, jobs: Sequence[Job[Given, Result]], given: Ref[Given]
    ) -> "asyncio.Future[list[Ref[Result]]]":
        """Queue the jobs behind earlier ones, costliest first. The results come in the order given."""
        context, loop = context_of(task), asyncio.get_running_loop()
        results: list[asyncio.Future[Ref[Result]]] = [loop.create_future() for _ in jobs]
        entries = [_Queued(task, job, given, result, batch=results) for job, result in zip(jobs, results, strict=True)]
        self._queue.extend(sorted(entries, key=lambda entry: -entry.job.cost(context)))
        self._roster.wake()
        batch = asyncio.gather(*results)
        # Its run may have ended on another error, and then nobody else asks.
        batch.add_done_callback(lambda _: batch.exception())
        return batch

    async def serve(self) -> None:
        """Work until cancelled, or until a job waits and no actor is left. Those that go leave the rest to go on."""
        async with asyncio.TaskGroup() as group:
            loops = [group.create_task(self._serve(member)) for member in self._roster.members]
            await self._roster.until(self._is_stuck)
            for loop in loops:
                loop.cancel()
        raise self._roster.exhaustion()

    def _is_stuck(self) -> bool:
        return not self._roster.active and any(not entry.result.done() for entry in self._queue)

    async def _serve(self, member: Member) -> None:
        while True:
            await self._roster.until(lambda: member.state == "recalled" or self._next_for(member))
            entry = self._next_for(member)
            if entry:
                self._queue.remove(entry)
                await self._do(member, entry)
            else:
                await self._roster.replace(member)

    def _next_for(self, member: Member) -> _Queued | None:
        """A job that is in doubt waits for another GPU, if there is one."""
        if member.state != "serving":
            return None
        for entry in self._queue:
            failed_here = entry.doubt is not None and entry.doubt.member.gpu == member.gpu
            if not (failed_here and self._roster.has_other_gpu(member)):
                return entry
        return None

    def _put_back(self, entry: _Queued) -> None:
        self._queue.appendleft(entry)
        self._roster.wake()

    async def _do(self, member: Member, entry: _Queued) -> None:
        try:
            await self._attempt(member, entry)
        except NoRoomError:
            self._roster.lose(member)
            self._put_back(entry)
        except ActorLostError as error:
            entry.fail(error)
        except WorkError as error:
            if self._roster.on_gpus:
                await self._charge(member, entry, error)
            else:
                entry.fail(error)

    async def _attempt(self, member: Member, entry: _Queued) -> None:
        """A job depends on nothing but its arguments, so a new actor can simply do it again."""
        losses = deaths = 0
        while not entry.result.done():
            try:
                with self._watchdog.watching(entry.task, entry.job.title):
                    given = entry.given.as_argument()
                    result = await member.actor.produce(ClientService.run, entry.task, entry.job, given)
            except (NoRoomError, InputLostError):
                raise
            except ActorLostError as error:
                if not await self._roster.replace(member):
                    self._put_back(entry)
                    return
                losses += 1
                if isinstance(error, ActorDiedError):
                    deaths += 1
                if deaths >= MOST_DEATHS:
                    raise crash(entry.job.title) from None
                if losses >= MOST_LOSSES:
                    raise ActorLostError(f"{losses} actors were lost during {entry.job.title}") from None
            else:
                self._succeed(member, entry, result)
                return

    def _succeed(self, member: Member, entry: _Queued, result: Ref[Any]) -> None:
        if not entry.result.done():
            entry.result.set_result(result)
        member.strikes = 0
        if entry.doubt and entry.doubt.member.gpu != member.gpu:
            self._roster.strike(entry.doubt.member, entry.doubt.problem)

    async def _charge(self, member: Member, entry: _Queued, error: WorkError) -> None:
        """Decide whether an error on a GPU is the run's or the GPU's."""
        fault = fault_in(error.message)
        if member.state == "retired":
            self._put_back(entry)
        elif fault == "hardware":
            self._roster.retire_gpu(member, gist(error.message))
            self._put_back(entry)
        elif fault == "memory":
            await self._make_room(member, entry, error)
        elif fault:
            await self._test_by_repeating(member, entry, error, verdict=fails_on_any_gpu(entry.job.title, error))
        elif error.kind == "CrashError" and not entry.doubt and self._roster.has_other_gpu(member):
            self._doubt(member, entry, "its process dies")
        else:
            entry.fail(error)

    async def _make_room(self, member: Member, entry: _Queued, error: WorkError) -> None:
        """The actor has already given up all that it can."""
        if entry.result.done():
            return
        if self._roster.neighbours(member):
            self._roster.rest(member)
            self._put_back(entry)
        elif member.had_company:  # whose memory may not have been free yet
            await self._roster.replace(member)
            self._put_back(entry)
        else:
            verdict = too_large(entry.job.title, member.gpu_title, error)
            await self._test_by_repeating(member, entry, error, verdict)
            if entry.result.done():  # so the others made room for nothing
                self._roster.recall()

    async def _test_by_repeating(self, member: Member, entry: _Queued, error: WorkError, verdict: WorkError) -> None:
        """The run gets `verdict` once its job has failed twice, each time on a GPU that then passed its trial."""
        gpu_passes = await self._roster.replace(member)  # most CUDA errors spoil their process for good
        if gpu_passes and entry.doubt:
            entry.fail(verdict)
        elif gpu_passes:
            self._doubt(member, entry, gist(error.message))
        elif self._roster.in_process:  # the spoilt process cannot tell whose fault it was, and a debugger wants it
            entry.fail(error)
        else:
            self._put_back(entry)

    def _doubt(self, member: Member, entry: _Queued, problem: str) -> None:
        if entry.result.done():
            return
        entry.doubt = _Doubt(member, problem)
        work = f"{entry.task.id}  {entry.task.title}: {entry.job.title}"
        self._roster.log(f"again   {work} failed on {member.gpu_title}: {problem}")
        self._put_back(entry)
