"""`fedmast status`."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple, get_args

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from grids.titles import titles
from orchestrator.cli.common import DEFAULT_OUT, AsJson, Results, console, print_json
from orchestrator.cluster.queue import Queue, QueuePoller, noted_errors
from orchestrator.store.claims import Claim
from orchestrator.store.status import State, Status, survey

app = typer.Typer()
MOST_SHOWN = 100
MOST_JOB_ERRORS = 5
WATCH_EVERY = 5.0
_URGENCY = ("failed", "running", "interrupted", "queued", "pending", "done")
_COLOURS = {"failed": "red", "running": "cyan", "interrupted": "yellow", "done": "green"}


class _View(NamedTuple):
    runs: list[Status]
    shared: list[Status]
    titles: dict[str, str]
    queue: Queue
    job_errors: list[str]
    warning: str | None
    is_active: bool
    """Whether anything is, or may be, queued or running."""


class _Observer:
    """Each look reads the folder. Slurm is asked more rarely, and its last answer stands meanwhile."""

    def __init__(self, results: Path) -> None:
        self._results, self._poller = results, QueuePoller(results)
        # Both judge by what has ended, and so need an answer that is as new as the folder's state.
        self._dead_claims: set[Claim] = set()
        self._job_errors: list[str] = []

    def look(self) -> _View:
        runs, shared = survey(self._results)
        statuses = shared + runs
        poller = self._poller
        if poller.refresh():
            self._dead_claims = poller.queue.dead_claims(status.claim for status in statuses)
            self._job_errors = poller.queue.errors()
        elif poller.error:
            self._job_errors = noted_errors(self._results)
        statuses = poller.queue.amend(statuses, self._dead_claims)
        return _View(
            runs=statuses[len(shared) :],
            shared=statuses[: len(shared)],
            titles=titles(status.run for status in statuses),
            queue=poller.queue,
            job_errors=self._job_errors,
            warning=f"Queued runs cannot be told from pending ones: {poller.error}" if poller.error else None,
            is_active=poller.jobs_may_be_alive or any(status.state == "running" for status in statuses),
        )


def _job_lines(queue: Queue) -> list[Text]:
    lines = []
    for job_id, record in queue.live().items():
        conditions = Counter(job.condition for job in queue.alive if job.job_id == job_id)
        if conditions.total() == 1:
            (summary,) = conditions
        else:
            summary = ", ".join(f"{count} {condition}" for condition, count in conditions.items())
        lines.append(Text(f"job {job_id} ({record.stage}): {summary}"))
    return lines


def _listed(view: _View) -> list[Status]:
    """The runs and the shared work that they still need, the most urgent first."""
    needed = {need for status in view.runs if status.state != "done" for need in status.run.needs}
    shared = [status for status in view.shared if status.run.id in needed and status.state != "done"]
    return sorted(shared + view.runs, key=_urgency)


def _urgency(status: Status) -> tuple[int, bool, bool]:
    return _URGENCY.index(status.state), status.stall is None, status.diverged is None


def _remark(status: Status) -> Text:
    if status.stall:
        return Text(f"stalled: {status.stall}", "yellow")
    if status.cause:
        return Text(status.cause)
    if status.diverged is not None:
        return Text(f"diverged in round {status.diverged}", "red")
    return Text("")


def _row(status: Status, title: str) -> list[Text]:
    run = status.run
    length = run.config["pretrain.epochs" if run.kind == "pretrained" else "rounds"]
    state = Text(status.state, _COLOURS.get(status.state, ""))
    return [Text(run.id), Text(title), state, Text(f"{status.round}/{length}"), _remark(status)]


def _overview(view: _View, most: int = MOST_SHOWN) -> RenderableType:
    listed = _listed(view)
    table = Table("id", "run", "state", "round", "cause", box=None, pad_edge=False)
    for status in listed[:most]:
        table.add_row(*_row(status, view.titles[status.run.id]))
    parts: list[RenderableType] = [table]
    if len(listed) > most:
        parts.append(Text(f"... and {len(listed) - most:,} more; --json lists all"))
    counts = Counter(status.state for status in view.runs)
    parts.append(Text(", ".join(f"{counts[state]:,} {state}" for state in get_args(State) if counts[state])))
    diverged = sum(status.diverged is not None for status in view.runs)
    if diverged:
        parts.append(Text(f"{diverged:,} diverged, and tables do not count them", "red"))
    parts += _job_lines(view.queue)
    parts += [Text(error, "red") for error in view.job_errors[:MOST_JOB_ERRORS]]
    if view.warning:
        parts.append(Text(view.warning, "yellow"))
    return Group(*parts)


def _as_json(status: Status, view: _View) -> dict[str, object]:
    return {
        "id": status.run.id,
        "state": status.state,
        "round": status.round,
        "cause": status.cause,
        "stall": status.stall,
        "diverged": status.diverged,
        "title": view.titles[status.run.id],
        "labels": status.run.labels,
    }


def _print(view: _View, as_json: bool) -> None:
    if not as_json:
        console().print(_overview(view))
        return
    content = {
        "runs": [_as_json(status, view) for status in view.runs],
        "shared": [_as_json(status, view) for status in view.shared],
        "jobs": [job._asdict() for job in view.queue.alive],
        "job_errors": view.job_errors,
    }
    print_json(content)
    if view.warning:
        console(stderr=True).print(view.warning)


def _while_active(observer: _Observer, show: Callable[[_View], None]) -> _View:
    """Returns the first view in which nothing is queued or running."""
    view = observer.look()
    while view.is_active:
        show(view)
        time.sleep(WATCH_EVERY)
        view = observer.look()
    return view


def _watch_in_place(observer: _Observer) -> _View:
    out = console()
    with Live(console=out, auto_refresh=False, transient=True) as live:
        return _while_active(observer, lambda view: live.update(_overview(view, max(1, out.height - 8)), refresh=True))


def _watch_by_printing(observer: _Observer, as_json: bool) -> _View:
    """For a file or a pipe: it prints when a state changes, a run stalls, or Slurm falls silent."""
    shown: object = None

    def print_if_new(view: _View) -> None:
        nonlocal shown
        states = [(status.state, bool(status.stall)) for status in view.shared + view.runs]
        gist = (states, view.job_errors, bool(view.warning))
        if gist != shown:
            _print(view, as_json)
            sys.stdout.flush()
        shown = gist

    return _while_active(observer, print_if_new)


@app.command()
def status(
    results: Results = DEFAULT_OUT,
    as_json: AsJson = False,
    watch: Annotated[bool, typer.Option("--watch", help="Go on until nothing is queued or running.")] = False,
) -> None:
    """Show each run's state, round and cause of failure."""
    observer = _Observer(results)
    if not watch:
        view = observer.look()
    elif console().is_terminal and not as_json:
        view = _watch_in_place(observer)
    else:
        view = _watch_by_printing(observer, as_json)
    _print(view, as_json)
