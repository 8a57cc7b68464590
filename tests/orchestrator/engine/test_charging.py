"""Who is charged with an error on a GPU, in every order of events. The actors here are scripted."""

import asyncio
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl.training.faults import fault_in, gist
from fl.training.trial import Trial
from orchestrator.engine import pool, roster
from orchestrator.engine.actors import GpuSlot, Ref
from orchestrator.engine.errors import ActorDiedError, NoGpuError, WorkError
from orchestrator.engine.stalls import Watchdog
from tests.stand_ins import gpus


@pytest.fixture(scope="module", autouse=True)
def no_pauses():
    with mock.patch.object(roster, "TRIAL_PAUSE", 0), mock.patch.object(pool, "context_of"):
        yield


@dataclass(frozen=True)
class Run:
    id: str = "id"
    title: str = "a run"


@dataclass
class Job:
    number: int
    error: str | None = None
    """That which it causes on any GPU."""
    title = "a job"

    def cost(self, context):
        return 0


@dataclass
class Gpu:
    kind: str
    number: int
    holders: list = field(default_factory=list)
    is_dead: bool = False

    def error_in_trial(self, actor):
        if self.kind == "broken":
            return gpus.ECC
        if self.is_dead:
            return "CUDA error: unspecified launch failure"
        if self.kind == "exclusive" and self.holders:
            return gpus.BUSY
        self.holders.append(actor)
        return None

    def error_in_job(self):
        self.is_dead = self.kind in ("falls off", "dies in a crash")
        if self.kind == "full" or (self.kind == "small" and len(self.holders) > 1):
            return gpus.NO_MEMORY
        errors = {"ecc": gpus.ECC, "flaky": gpus.ILLEGAL_ADDRESS, "falls off": gpus.ILLEGAL_ADDRESS}
        return "crash" if "crash" in self.kind else errors.get(self.kind)


class Scripted:
    """Each call takes `turns` of the event loop, so that tests meet many orders."""

    def __init__(self, gpu, turns=1):
        self.gpu, self.turns = gpu, turns
        self.is_alive, self.processes = True, 1

    async def _take_time(self):
        for _ in range(self.turns):
            await asyncio.sleep(0)
        if not self.is_alive:
            raise ActorDiedError("it was killed")

    async def gpu_slot(self):
        return GpuSlot("node", str(self.gpu.number))

    async def ask(self, method):
        await self._take_time()
        error = self.gpu.error_in_trial(self)
        return Trial("Mock", "GPU-1", gist(error), fault_in(error)) if error else Trial("Mock", "GPU-1")

    async def produce(self, method, task, job, given):
        assert self in self.gpu.holders, "it got a job without a trial"
        await self._take_time()
        error = self.gpu.error_in_job() or job.error
        if error == "crash":
            raise ActorDiedError("it crashed")
        if error:
            raise WorkError("RuntimeError", error, "a traceback")
        return Ref(job.number)

    def stop(self):
        self.is_alive = False
        if self in self.gpu.holders:
            self.gpu.holders.remove(self)

    async def restart(self):
        self.stop()
        self.is_alive = True
        self.processes += 1


def work(kinds, batches, each=2, turns=(1,)):
    """Does the batches one after another. Its `outcomes` are each one's results or error."""
    devices = [Gpu(kind, number) for number, kind in enumerate(kinds)]
    actors = [Scripted(gpu, turns[place % len(turns)]) for place, gpu in enumerate(devices * each)]
    log, outcomes = [], []
    clients = roster.Roster(actors, "cuda", log.append)

    async def all_batches():
        await clients.start()
        workers = pool.Pool(clients, Watchdog(print))
        serving = asyncio.create_task(workers.serve())
        for jobs in batches:
            batch = workers.submit(Run(), jobs, Ref(None))
            await asyncio.wait([serving, batch], return_when=asyncio.FIRST_COMPLETED)
            if serving.done():
                raise serving.exception()
            outcomes.append(batch.exception() or [result.handle for result in batch.result()])
        await clients.until(lambda: clients.active == clients.serving)
        serving.cancel()

    asyncio.run(asyncio.wait_for(all_batches(), timeout=60))
    left = [sum(member.actor.gpu is gpu for member in clients.serving) for gpu in devices]
    return SimpleNamespace(outcomes=outcomes, log="\n".join(log), left=left, actors=actors)


def sound(count):
    return [Job(number) for number in range(count)]


USABLE = st.sampled_from(["sound", "exclusive", "small"])
PLAINLY_BAD = st.sampled_from(["broken", "ecc", "falls off", "dies in a crash"])
TURNS = st.lists(st.integers(1, 5), min_size=1, max_size=7)


@given(st.lists(PLAINLY_BAD, max_size=3), st.lists(USABLE, min_size=1, max_size=3), st.integers(1, 4), TURNS)
def test_one_usable_gpu_does_every_job_of_any_number_of_bad_ones(bad, usable, each, turns):
    done = work(bad + usable, [sound(30)] * 2, each, turns)
    assert done.outcomes == [list(range(30))] * 2
    assert done.left == [0] * len(bad) + [each if kind == "sound" else 1 for kind in usable]
    for number in range(len(bad)):
        assert f"GPU {number} on node (Mock, GPU-1) gets no more work: CUDA error: " in done.log


@given(st.sampled_from(["flaky", "full", "crashes"]), st.integers(1, 4), TURNS)
def test_a_gpu_that_passes_its_trial_but_fails_what_another_can_do_is_retired(kind, each, turns):
    done = work([kind, "sound"], [sound(20)] * 10, each, turns)
    assert done.outcomes == [list(range(20))] * 10
    assert done.left == [0, each]
    assert "3 jobs in a row failed there and not elsewhere" in done.log


@given(st.lists(USABLE, min_size=1, max_size=3), st.integers(1, 4), TURNS)
def test_jobs_that_fail_on_any_gpu_fail_their_runs_and_retire_none(kinds, each, turns):
    spoiling = [Job(0, gpus.ASSERT)] * 4
    done = work(kinds, [spoiling] * 5 + [sound(9)], each, turns)
    *errors, results = done.outcomes
    assert all("failed twice" in str(error) and "device-side assert triggered." in str(error) for error in errors)
    assert results == list(range(9))
    assert all(done.left) and "no more work" not in done.log


def test_such_a_job_costs_two_processes_and_an_ordinary_error_none():
    done = work(["sound"], [[Job(0, gpus.ASSERT)], [Job(0, "a bug")]], each=4)
    assert str(done.outcomes[1]) == "RuntimeError: a bug"
    assert sum(actor.processes for actor in done.actors) == 4 + 2


@given(st.integers(1, 3), st.integers(1, 4), TURNS)
def test_a_run_that_is_too_large_fails_with_advice_and_the_actors_that_made_room_come_back(count, each, turns):
    done = work(["sound"] * count, [[Job(0, gpus.NO_MEMORY)] * 10, sound(5)], each, turns)
    assert "one client actor alone on GPU" in str(done.outcomes[0]) and "batch_size" in str(done.outcomes[0])
    assert done.outcomes[1] == list(range(5))
    assert done.left == [each] * count


@given(st.lists(PLAINLY_BAD, min_size=1, max_size=3), st.integers(1, 4), TURNS)
def test_without_a_usable_gpu_the_work_ends_and_each_is_named(kinds, each, turns):
    with pytest.raises(NoGpuError) as raised:
        work(kinds, [sound(20)], each, turns)
    assert sorted(problem[:5] for problem in raised.value.problems) == [f"GPU {n}" for n in range(len(kinds))]
    assert raised.value.after_work == (set(kinds) != {"broken"})


def test_a_trial_that_hangs_retires_its_gpu(monkeypatch):
    monkeypatch.setattr(roster, "TRIAL_PATIENCE", 0.01)
    with pytest.raises(NoGpuError, match="its trial did not end"):
        work(["sound"], [sound(1)], turns=[10**9])
