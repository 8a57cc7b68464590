"""Of the runs that have rounds in common, one leads through them and stores forks, and the others wait for those.

The leader is whichever starts first. It claims the forks ahead of it, which runs of other jobs see too.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fl.errors import DamagedFileError
from orchestrator.engine.task import Task
from orchestrator.store import forks
from orchestrator.store.claims import Claim
from orchestrator.store.forks import Fork


@dataclass
class Lead:
    """What a run does for the runs that will go on from its rounds."""

    on_release: Callable[[], None]
    claims: dict[int, Claim] = field(default_factory=dict)
    """By round, on the forks that it is still to store."""
    followers: dict[Task, int] = field(default_factory=dict)
    """One for each other trigger that it measures, with the round before which it does."""

    def followers_in(self, round: int) -> list[Task]:
        return [follower for follower, end in self.followers.items() if round < end]

    def release(self, round: int) -> None:
        self.claims.pop(round).release()
        self.on_release()

    def release_all(self) -> None:
        for round in list(self.claims):
            self.release(round)


class Leading:
    def __init__(self, tasks: Sequence[Task], on_release: Callable[[], None]) -> None:
        """`on_release` is called whenever a run here has stored a fork, or has given it up."""
        self._on_release = on_release
        self._members = defaultdict[Path, dict[Task, int]](dict)
        """For each stretch, its tasks with their last rounds in it."""
        for task in tasks:
            for folder, last in task.stretches.items():
                self._members[folder][task] = last

    def must_wait(self, task: Task) -> bool:
        """Whether another run is computing rounds that this one would otherwise compute too."""
        own_claim = Claim.on(task.folder.path)
        if own_claim and own_claim.alive(time.time()):  # another job has it, and so the promises are its own
            return False
        for fork in forks.on_the_way(task.stretches, _rounds_done(task)):
            if task.run.trigger in fork.stored_triggers():
                return False
            if fork.is_promised_for(task.run.trigger):
                return True
        return False

    def lead(self, task: Task) -> Lead | None:
        """Claim the forks ahead of the task. None if it must wait after all, since another run was quicker."""
        start, triggers_so_far = _start_of(task)
        lead = Lead(self._on_release, followers=self._followers(task, start, triggers_so_far))
        try:
            for fork in self._forks_to_store(task, start):
                triggers = {follower.run.trigger for follower in lead.followers_in(fork.round - 1)}
                claim = fork.promise(triggers | {task.run.trigger})
                if claim:
                    lead.claims[fork.round] = claim
                elif fork.is_promised_for(task.run.trigger):
                    lead.release_all()
                    return None
        except OSError:
            lead.release_all()
            raise
        return lead

    def _forks_to_store(self, task: Task, start: int) -> list[Fork]:
        """One at each end of its stretches, for runs that are planned later, and one wherever another run leaves."""
        found = []
        for folder, last in task.stretches.items():
            rounds = {min(last, other) for other in self._members[folder].values()}
            found += [Fork(folder / str(round)) for round in sorted(rounds) if round >= start]
        return [fork for fork in found if task.run.trigger not in fork.stored_triggers()]

    def _followers(self, task: Task, start: int, triggers_so_far: list[str] | None) -> dict[Task, int]:
        """For each other trigger, the task that stays longest with this one, and the round in which it leaves."""
        longest: dict[str, tuple[int, Task]] = {}
        for folder, last in task.stretches.items():
            for other, others_last in self._members[folder].items():
                trigger, leaves = other.run.trigger, min(last, others_last)
                lacks_earlier_rounds = triggers_so_far is not None and trigger not in triggers_so_far
                if trigger == task.run.trigger or leaves <= start or lacks_earlier_rounds:
                    continue
                if trigger not in longest or leaves > longest[trigger][0]:
                    longest[trigger] = (leaves, other)
        return {follower: leaves for leaves, follower in longest.values()}


def _rounds_done(task: Task) -> int:
    try:
        return task.folder.record().round
    except DamagedFileError:
        return 0


def _start_of(task: Task) -> tuple[int, list[str] | None]:
    """The round after which the task will go on and, if it does so from a fork, that fork's triggers."""
    done = _rounds_done(task)
    for fork in forks.on_the_way(task.stretches, done):
        triggers = fork.stored_triggers()
        if task.run.trigger in triggers:
            return fork.round, triggers
    return done, None
