import asyncio
from dataclasses import dataclass
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.engine import pool
from orchestrator.engine.actors import Ref
from orchestrator.engine.errors import ActorLostError, NoRoomError
from orchestrator.engine.roster import Roster
from orchestrator.engine.stalls import Watchdog


@dataclass
class Numbered:
    number: int
    title = "a job"

    def cost(self, context):
        return self.number % 3


class Echo:
    """An actor that, if `doomed`, dies and then cannot be placed."""

    def __init__(self, doomed):
        self.error = ActorLostError("lost") if doomed else None

    async def produce(self, method, task, job, given):
        await asyncio.sleep(0)
        if self.error:
            raise self.error
        return Ref(job.number)

    async def restart(self):
        self.error = NoRoomError("no room")

    def stop(self):
        pass


async def served(doomed, count):
    clients = pool.Pool(Roster([Echo(each) for each in doomed], "cpu", print), Watchdog(print))
    with mock.patch.object(pool, "context_of"):
        results = clients.submit("task", [Numbered(number) for number in range(count)], Ref(None))
    first, _ = await asyncio.wait([asyncio.create_task(clients.serve()), results], return_when=asyncio.FIRST_COMPLETED)
    return [result.handle for result in first.pop().result()]


@given(st.lists(st.booleans(), max_size=12), st.integers(1, 20))
def test_one_actor_that_lives_does_the_jobs_of_all_that_cannot_be_replaced(doomed, count):
    assert asyncio.run(served([*doomed, False], count)) == list(range(count))


def test_a_pool_with_no_actor_left_ends_rather_than_hangs():
    with pytest.raises(ConnectionError, match="no room left"):
        asyncio.run(served([True, True], 3))
