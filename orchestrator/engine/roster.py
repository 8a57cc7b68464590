"""Which client actors may be given work. On a GPU, a process must first pass its trial."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from fl.errors import InputError
from fl.training.trial import CRASHED, TIMED_OUT, TRIAL_PATIENCE, Trial
from orchestrator.engine.actors import Actor, GpuSlot
from orchestrator.engine.client import ClientService
from orchestrator.engine.errors import ActorDiedError, ActorLostError, NoGpuError, NoRoomError, WorkError

MOST_TRIALS = 3
"""Of a GPU's last actor, whose trial may fail only because a process that is ending still holds the GPU."""
TRIAL_PAUSE = 2.0
"""Seconds between those."""
STRAGGLER_PATIENCE = 20.0
"""Seconds after the first actor has passed. Then work starts, and the others join as they pass."""
MOST_STRIKES = 3
"""Jobs in a row that may fail on an actor and then succeed on another GPU, before its GPU counts as bad."""


@dataclass(eq=False)
class Member:
    actor: Actor[ClientService]
    state: Literal["on trial", "serving", "resting", "recalled", "retired"]
    """A resting one has no process, to leave its GPU's memory to the others. A recalled one is to get a new one."""
    gpu: GpuSlot | None = None
    trial: Trial = field(default_factory=Trial)
    """Its latest."""
    had_company: bool = False
    """Whether its process has ever shared the GPU with another actor's."""
    strikes: int = 0

    @property
    def is_active(self) -> bool:
        return self.state not in ("resting", "retired")

    @property
    def gpu_title(self) -> str:
        card = f" ({self.trial.name}, {self.trial.uuid})" if self.trial.name else ""
        return f"{self.gpu}{card}"


class Roster:
    def __init__(
        self, actors: Sequence[Actor[ClientService]], device: str, log: Callable[[str], None], in_process: bool = False
    ) -> None:
        """`in_process` is for `--no-ray`, where a restart gives no new process."""
        self.on_gpus, self.in_process, self.log = device == "cuda", in_process, log
        self.members = [Member(actor, "on trial" if self.on_gpus else "serving") for actor in actors]
        self._changed = asyncio.Event()
        self._first_trials: list[asyncio.Task[bool]] = []
        self._problems: dict[str, str] = {}
        """By a GPU's title, why an actor there was last retired."""
        self._has_served = False
        self._lacked_room = False

    def __len__(self) -> int:
        return len(self.active)

    @property
    def active(self) -> list[Member]:
        return [member for member in self.members if member.is_active]

    @property
    def serving(self) -> list[Member]:
        return [member for member in self.members if member.state == "serving"]

    def neighbours(self, member: Member) -> list[Member]:
        """The other active actors on its GPU."""
        return [other for other in self.active if other is not member and other.gpu == member.gpu]

    def has_other_gpu(self, member: Member) -> bool:
        return any(other.gpu != member.gpu for other in self.active)

    def wake(self) -> None:
        """Have all who wait in `until` look again."""
        self._changed.set()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def start(self) -> None:
        """Try the GPUs. If no actor passes, it raises, and so before any run is claimed."""
        if not self.on_gpus:
            await self._require_first_actor()
            return
        self._first_trials = [asyncio.create_task(self._admit(member)) for member in self.members]
        for trial in asyncio.as_completed(self._first_trials):
            if await trial:
                await asyncio.wait(self._first_trials, timeout=STRAGGLER_PATIENCE)
                break
        if not self.active:
            raise self.exhaustion()
        self._has_served = True

    async def _require_first_actor(self) -> None:
        try:
            with suppress(ActorLostError):  # its first job replaces it
                await self.members[0].actor.ask(ClientService.ready)
        except WorkError as error:
            raise InputError(f"a client actor cannot start: {error}") from None

    def exhaustion(self) -> Exception:
        """What ends the work once no actor is active."""
        if self._lacked_room:
            return ConnectionError("the Ray cluster has no room left for a client actor; the checkpoints stand")
        problems = [f"{gpu}: {problem}" for gpu, problem in self._problems.items()]
        return NoGpuError(problems, after_work=self._has_served)

    async def replace(self, member: Member) -> bool:
        """Give it a new process. False if it is retired instead."""
        if member.state == "retired":
            return False
        await member.actor.restart()
        if not self.on_gpus:
            return True
        member.state = "on trial"
        return await self._admit(member)

    async def _admit(self, member: Member) -> bool:
        """Let it serve if it passes, and else retire it."""
        for tries_left in reversed(range(MOST_TRIALS)):
            try:
                trial = await self._try(member)
            except ActorLostError as error:
                if isinstance(error, NoRoomError) or not tries_left:
                    self.lose(member)
            else:
                self._judge(member, trial, may_try_again=tries_left > 0)
            if member.state == "on trial":
                await asyncio.sleep(TRIAL_PAUSE)
            if member.state != "on trial":
                break
            await member.actor.restart()
        return member.state == "serving"

    async def _try(self, member: Member) -> Trial:
        member.gpu = await member.actor.gpu_slot()
        try:
            async with asyncio.timeout(TRIAL_PATIENCE):
                return await member.actor.ask(ClientService.try_gpu)
        except TimeoutError:
            return TIMED_OUT
        except ActorDiedError:
            return CRASHED
        except WorkError as error:
            return Trial(problem=f"a client actor cannot start: {error}", fault="unsupported")

    def _judge(self, member: Member, trial: Trial, may_try_again: bool) -> None:
        if member.state == "retired":  # meanwhile, with its GPU
            return
        member.trial = trial if trial.name else member.trial
        neighbours = self.neighbours(member)
        if trial.problem is None:
            member.state = "serving"
            member.had_company = bool(neighbours)
            for neighbour in neighbours:
                neighbour.had_company = True
            self.wake()
        elif trial.fault == "hardware":
            self.retire_gpu(member, trial.problem)
        elif neighbours or trial.fault == "unsupported" or not may_try_again:
            hint = "; in exclusive-process mode it admits one process" if trial.fault == "busy" else ""
            self._retire([member], trial.problem + hint)

    def retire_gpu(self, member: Member, problem: str) -> None:
        """All the actors on that one's GPU. The jobs that they are doing end as if the actors had died."""
        if member.state != "retired":
            self._retire([member, *(other for other in self.members if other.gpu == member.gpu)], problem)

    def _retire(self, members: Sequence[Member], problem: str) -> None:
        for member in members:
            self._stop(member, "retired")
        first = members[0]
        is_new = self._problems.get(first.gpu_title) != problem
        self._problems[first.gpu_title] = problem
        if not self.neighbours(first):
            self.log(f"{first.gpu_title} gets no more work: {problem}")
        elif is_new:
            self.log(f"{first.gpu_title} turned a client actor away: {problem}")

    def lose(self, member: Member) -> None:
        """Ray cannot start it, which is no fault of a GPU."""
        if member.state != "retired":
            self._lacked_room = True
            self._stop(member, "retired")

    def strike(self, member: Member, problem: str) -> None:
        """A job that failed on it has succeeded on another GPU. Such evidence never retires the last GPU."""
        member.strikes += 1
        if member.strikes >= MOST_STRIKES and self.has_other_gpu(member):
            self.retire_gpu(member, f"{member.strikes} jobs in a row failed there and not elsewhere: {problem}")

    def rest(self, member: Member) -> None:
        """Leave its GPU's memory to its neighbours."""
        self._stop(member, "resting")
        self.log(f"{member.gpu_title} is short of memory; client actors left on it: {len(self.neighbours(member))}")

    def recall(self) -> None:
        """Bring the resting actors back to the GPUs that are still in use."""
        for member in self.members:
            if member.state == "resting" and self.neighbours(member):
                member.state = "recalled"
        self.wake()

    def _stop(self, member: Member, state: Literal["resting", "retired"]) -> None:
        member.state = state
        member.actor.stop()
        self.wake()
