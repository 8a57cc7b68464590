"""Of the runs that have rounds in common, one leads through them and stores forks, and the others wait for those.

The leader is whichever starts first. It promises the forks ahead of it, which runs of other jobs see too.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orchestrator.engine.task import Task
from orchestrator.store import forks
from orchestrator.store.claims import Claim
from orchestrator.store.forks import Fork, Promise


@dataclass
class Lead:
    """What a run does for the runs that will go on from its rounds."""

    on_release: Callable[[Fork], None]
    claims: dict[int, Claim] = field(default_factory=dict)
    """By round, on the forks that it is still to store."""
    followers: dict[Task, int] = field(default_factory=dict)
    """One for each other trigger that it measures, with the round before which it does."""

    def followers_in(self, round: int) -> list[Task]:
        return [follower for follower, end in self.followers.items() if round < end]

    def release(self, round: int) -> None:
        claim = self.claims.pop(round)
        claim.release()
        self.on_release(Fork(claim.folder))

    def release_all(self) -> None:
        for round in list(self.claims):
            self.release(round)


class Start(NamedTuple):
    """Where a run would go on if it started now: from its own checkpoint, or from another run's state."""

    round: int
    triggers: Collection[str] | None
    """Those that were measured up to there. None in round 0, from which any can be."""

    @classmethod
    def of(cls, task: Task) -> "Start":
        own_rounds = task.folder.rounds_stored()
        sources = forks.sources(task.stretches, task.run.trigger, from_round=max(own_rounds, 1))
        if sources:
            return cls(sources[0].round, sources[0].triggers)
        return cls(own_rounds, [task.run.trigger] if own_rounds else None)


class Leading:
    def __init__(self, tasks: Sequence[Task], wake: Callable[[Collection[Task]], None]) -> None:
        """`wake` gets the tasks that may have waited for a fork, once a run here has stored it or given it up."""
        self._wake = wake
        self._members = defaultdict[Path, dict[Task, int]](dict)
        """For each stretch, its tasks with their last rounds in it."""
        for task in tasks:
            for folder, last in task.stretches.items():
                self._members[folder][task] = last

    def leader_of(self, task: Task) -> str | None:
        """The id of a run that is computing rounds which this one would otherwise compute too."""
        if Claim.is_held(task.folder.path):  # another job has it, and so the promises are its own
            return None
        for fork in forks.on_the_way(task.stretches, after_round=Start.of(task).round):
            promise = fork.promise()
            if promise and _is_worth_waiting_for(promise, task):
                return promise.run_id
        return None

    def lead(self, task: Task) -> Lead | None:
        """Promise the forks ahead of the task. None if another run has just been quicker."""
        start = Start.of(task)
        lead = Lead(self._released, followers=self._followers(task, start))
        try:
            for fork in self._forks_to_store(task, start.round):
                followers = lead.followers_in(fork.round - 1)
                triggers = [each.run.trigger for each in (task, *followers)]
                claim = fork.make_promise(Promise(task.id, start.round, triggers))
                if claim:
                    lead.claims[fork.round] = claim
                    continue
                rival = fork.promise()
                if rival is None or _is_worth_waiting_for(rival, task):  # None: it is still being written
                    lead.release_all()
                    return None
        except OSError:
            lead.release_all()
            raise
        return lead

    def _released(self, fork: Fork) -> None:
        self._wake(self._members[fork.path.parent])

    def _forks_to_store(self, task: Task, start: int) -> list[Fork]:
        """One at each end of its stretches, for runs that are planned later, and one wherever another run leaves."""
        found = []
        for folder, last in task.stretches.items():
            rounds = {min(last, other) for other in self._members[folder].values()}
            found += [Fork(folder / str(round)) for round in sorted(rounds) if round >= start]
        return [fork for fork in found if not fork.is_stored_for(task.run.trigger)]

    def _followers(self, task: Task, start: Start) -> dict[Task, int]:
        """For each other trigger, the task that stays longest with this one, and the round in which it leaves."""
        longest: dict[str, tuple[int, Task]] = {}
        for folder, last in task.stretches.items():
            for other, others_last in self._members[folder].items():
                trigger, leaves = other.run.trigger, min(last, others_last)
                lacks_earlier_rounds = start.triggers is not None and trigger not in start.triggers
                if trigger == task.run.trigger or leaves <= start.round or lacks_earlier_rounds:
                    continue
                if trigger not in longest or leaves > longest[trigger][0]:
                    longest[trigger] = (leaves, other)
        return {follower: leaves for leaves, follower in longest.values()}


def _is_worth_waiting_for(promise: Promise, task: Task) -> bool:
    """Not if it is for other triggers, or if its run began behind the task's own checkpoint."""
    return task.run.trigger in promise.triggers and promise.start >= task.folder.rounds_stored()
