"""Progress: live bars on a terminal, and a line now and then in a log."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fl.federation.records import Measures
from orchestrator.engine.task import Task
from orchestrator.store.folder import TRACE

LOG_EVERY = 30.0


def _clock(seconds: float | None) -> str:
    return "-:--:--" if seconds is None else str(timedelta(seconds=round(seconds)))


@dataclass
class _Line:
    task: Task
    length: int
    first: int = 0
    """The round after which this command took the run up."""
    round: int = 0
    measured_round: int = -1
    latest: Measures | None = None
    began: float = field(default_factory=time.monotonic)
    logged: float = field(default_factory=time.monotonic)

    def place(self) -> str:
        return f"{'epoch' if self.task.run.kind == 'pretrained' else 'round'} {self.round}/{self.length}"

    def measures(self) -> str:
        if self.latest is None:
            return ""
        named = (("MTA", self.latest.mta), ("ASR", self.latest.asr))
        return "  ".join(f"{name} {value:6.1%}" for name, value in named if value is not None)

    def cost_spent(self) -> float:
        return self.task.run.cost * (self.round - self.first) / self.length

    def left(self) -> str:
        done = self.round - self.first
        left = (time.monotonic() - self.began) * (self.length - self.round) / done if done > 0 else None
        return f"{_clock(left)} left"


class Display:
    def __init__(self, tasks: Sequence[Task], console: Console) -> None:
        self._console = console
        self._lines: dict[Task, _Line] = {}
        self._announced: set[Task] = set()
        self._runs = sum(task.run.kind == "run" for task in tasks)
        self._ended = 0
        self._cost = sum(task.run.cost for task in tasks)
        """Of all that this command has to do; it falls as work turns out to be done elsewhere."""
        self._spent = 0.0
        """The cost of the tasks that it has ended."""
        self._began = time.monotonic()
        self._live = Live(console=console, get_renderable=self._render, refresh_per_second=2, transient=True)

    def __enter__(self) -> Self:
        self._began = time.monotonic()
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def _render(self) -> RenderableType:
        table, lines = Table.grid(padding=(0, 2)), list(self._lines.values())
        for line in lines:
            bar = ProgressBar(line.length, line.round, width=12)
            table.add_row(Text(line.task.title), bar, line.place(), line.measures(), line.left())
        spent = self._spent + sum(line.cost_spent() for line in lines)
        left = (time.monotonic() - self._began) * max(0, self._cost - spent) / spent if spent > 0 else None
        bar = ProgressBar(max(self._cost, 1), spent, width=12)
        table.add_row("all", bar, f"runs {self._ended}/{self._runs}", "", f"{_clock(left)} left", style="bold")
        return table

    def notice(self, message: str, style: str = "yellow") -> None:
        with suppress(OSError):  # a log on a full disk, or a closed terminal, must not cost the checkpoint
            self._console.print(Text(message, style), soft_wrap=True)

    def elsewhere(self, task: Task) -> None:
        self._lines.pop(task, None)
        self._say_once(task, f"waiting for {task.id} ({task.title}), which another job has")

    def follows(self, task: Task, leader_id: str) -> None:
        self._say_once(task, f"{task.id} ({task.title}) waits for rounds that it has in common with {leader_id}")

    def _say_once(self, task: Task, message: str) -> None:
        if task not in self._announced:
            self._announced.add(task)
            self.notice(message, "dim")

    def begin(self, task: Task, length: int) -> None:
        self._lines[task] = _Line(task, length)

    def resume(self, task: Task, round: int) -> None:
        line = self._lines[task]
        if round and not line.round:
            line.first = round
            self._cost -= task.run.cost * round / line.length
            self.notice(f"resuming {task.id} ({task.title}) after {round} of {line.length}", "dim")
        line.round = round

    def measured(self, task: Task, round: int, measures: Measures) -> None:
        line = self._lines[task]
        if round >= line.measured_round:  # evaluations may end in any order
            line.measured_round, line.latest = round, measures

    def advance(self, task: Task, round: int) -> None:
        line = self._lines[task]
        line.round = round
        if not self._console.is_terminal and time.monotonic() - line.logged > LOG_EVERY:
            line.logged = time.monotonic()
            self.notice(f"        {task.id}  {task.title}  {line.place()}  {line.measures()}  {line.left()}", "")

    def _close(self, task: Task) -> _Line | None:
        if task.run.kind == "run":
            self._ended += 1
        line = self._lines.pop(task, None)
        share_done = line.round / line.length if line else 0
        self._cost -= task.run.cost * (1 - share_done)
        if line:
            self._spent += line.cost_spent()
        return line

    def end(self, task: Task, skipped: bool = False) -> None:
        line = self._close(task)
        if line and not skipped:
            took = _clock(time.monotonic() - line.began)
            self.notice(f"done    {task.id}  {task.title}  {line.place()}  {line.measures()}  in {took}", "")

    def fail(self, task: Task, cause: str, traced: bool) -> None:
        self._close(task)
        see = f" (see {task.folder.path / TRACE})" if traced else ""
        self.notice(f"failed  {task.id}  {task.title}: {cause}{see}", "red")
