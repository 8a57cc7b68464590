"""Showing that the runs under way are alive, and saying so when a piece of their work takes far too long."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from typing import Self

from orchestrator.engine.task import Task
from orchestrator.store.claims import HEARTBEAT, Claim

SHORTEST_STALL = 60.0
"""Seconds. Nothing is stopped: the work may be slow rather than stuck."""
TIMES_THE_LONGEST = 3
"""Work has stalled once it has taken this many times the longest that its run has finished."""
LOOK_EVERY = HEARTBEAT


@dataclass(eq=False)
class _Work:
    task: Task
    title: str
    began: float
    logged_after: float = 0.0
    """Its age when the log last told of it."""


class Watchdog:
    """It has a thread of its own, since with `--no-ray` work that blocks also blocks the event loop."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._under_way: set[_Work] = set()
        self._longest: dict[Task, float] = {}
        self._claims: dict[Task, Claim] = {}
        self._fork_claims: dict[Task, list[Claim]] = {}
        self._stalled: set[Task] = set()

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep_looking, name="watchdog", daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()

    @contextmanager
    def holding(self, task: Task, claim: Claim, fork_claims: Iterable[Claim] = ()) -> Iterator[None]:
        """Within the block, all these claims are kept alive, and `claim` has the task's stalls noted for `status`."""
        with self._lock:
            self._claims[task], self._fork_claims[task] = claim, list(fork_claims)
        try:
            yield
        finally:
            with self._lock:
                del self._claims[task], self._fork_claims[task]

    @contextmanager
    def watching(self, task: Task, title: str) -> Iterator[None]:
        work = _Work(task, title, time.monotonic())
        with self._lock:
            self._under_way.add(work)
        try:
            yield
        finally:
            with self._lock:
                self._under_way.remove(work)
                self._longest[task] = max(self._longest.get(task, 0.0), time.monotonic() - work.began)

    def _keep_looking(self) -> None:
        while not self._ended.wait(LOOK_EVERY):
            self._look()

    def _look(self) -> None:
        with self._lock:
            oldest_first = sorted(self._under_way, key=lambda work: work.began)
            longest, claims = dict(self._longest), dict(self._claims)
            all_claims = list(chain(claims.values(), *self._fork_claims.values()))
        for claim in all_claims:
            claim.beat()
        stalls: dict[Task, str] = {}
        for work in oldest_first:
            age = time.monotonic() - work.began
            if age < max(SHORTEST_STALL, TIMES_THE_LONGEST * longest.get(work.task, 0.0)):
                continue
            text = f"{work.title} has not finished after {timedelta(seconds=round(age))}"
            stalls.setdefault(work.task, text)
            if age >= 2 * work.logged_after:
                work.logged_after = age
                self._log(f"stalled {work.task.id}  {work.task.title}: {text}")
        for task in claims.keys() & (stalls.keys() | self._stalled):
            claims[task].note_stall(stalls.get(task))
        self._stalled = set(stalls)
