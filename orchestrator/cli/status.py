"""`fedmast status`."""

import sys
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, NamedTuple, get_args

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from orchestrator.cli.common import DEFAULT_OUT, AsJson, Results, console, print_json
from orchestrator.cluster.jobs import Queue
from orchestrator.store.status import State, Status, survey
from slurm.errors import SlurmError

app = typer.Typer()
MOST_SHOWN = 100
WATCH_EVERY = 5.0
_URGENCY = ("failed", "running", "interrupted", "queued", "pending", "done")
_COLOURS = {"failed": "red", "running": "cyan", "interrupted": "yellow", "done": "green"}


class _View(NamedTuple):
    runs: list[Status]
    shared: list[Status]
    queue: Queue
    warning: str | None

    @property
    def active(self) -> bool:
        return bool(self.queue.entries) or any(each.state == "running" for each in self.runs + self.shared)


def _look(results: Path) -> _View:
    runs, shared = survey(results)
    try:
        queue = Queue.now(results)
    except SlurmError as error:
        return _View(runs, shared, Queue([], []), f"Queued runs cannot be told from pending ones: {error}")
    amended = queue.amend(shared + runs)
    return _View(amended[len(shared) :], amended[: len(shared)], queue, None)


def _jobs(queue: Queue) -> list[Text]:
    lines = []
    for id, job in queue.live().items():
        entries = [entry for entry in queue.entries if entry.job == id]
        states = Counter(e.state.lower() + ("" if e.reason == "None" else f" ({e.reason})") for e in entries)
        shown = (f"{count} {state}" if len(entries) > 1 else state for state, count in states.items())
        lines.append(Text(f"job {id} ({job.stage}): {', '.join(shown)}"))
    return lines + [Text(error, "red") for error in queue.errors()[:5]]


def _overview(view: _View, most: int = MOST_SHOWN) -> RenderableType:
    runs, shared, queue, warning = view
    needed = {need for each in runs if each.state != "done" for need in each.run.needs}
    listed = [each for each in shared if each.run.id in needed and each.state != "done"] + runs
    listed.sort(key=lambda each: _URGENCY.index(each.state))
    table = Table("id", "run", "state", "round", "cause", box=None, pad_edge=False)
    for each in listed[:most]:
        length = each.run.config["pretrain.epochs" if each.run.kind == "pretrained" else "rounds"]
        state = Text(each.state, _COLOURS.get(each.state, ""))
        table.add_row(each.run.id, Text(each.run.title), state, f"{each.round}/{length}", Text(each.cause or ""))
    counts = Counter(each.state for each in runs)
    more = f"... and {len(listed) - most:,} more; --json lists all\n" if len(listed) > most else ""
    return Group(
        table,
        Text(more + ", ".join(f"{counts[state]:,} {state}" for state in get_args(State) if counts[state])),
        *_jobs(queue),
        *([Text(warning, "yellow")] if warning else []),
    )


def _as_json(statuses: list[Status]) -> list[dict[str, object]]:
    return [
        {
            "id": each.run.id,
            "state": each.state,
            "round": each.round,
            "cause": each.cause,
            "labels": each.run.labels,
        }
        for each in statuses
    ]


def _print(view: _View, as_json: bool) -> None:
    if not as_json:
        console().print(_overview(view))
        return
    jobs = [entry._asdict() for entry in view.queue.entries]
    print_json({"runs": _as_json(view.runs), "shared": _as_json(view.shared), "jobs": jobs})
    if view.warning:
        console(stderr=True).print(view.warning)


@app.command()
def status(
    results: Results = DEFAULT_OUT,
    as_json: AsJson = False,
    watch: Annotated[bool, typer.Option("--watch", help="Go on until nothing is queued or running.")] = False,
) -> None:
    """Show each run's state, round and cause of failure."""
    view, out, shown = _look(results), console(), None
    in_place = out.is_terminal and not as_json
    with Live(console=out, auto_refresh=False, transient=True) if watch and in_place else nullcontext() as live:
        active, asked = view.active, False
        while watch and active:
            if live:
                live.update(_overview(view, most=max(1, out.height - 8)), refresh=True)
            elif shown != (shown := [each.state for each in view.runs]):
                _print(view, as_json)
                sys.stdout.flush()
            time.sleep(WATCH_EVERY)
            asked, view = asked or not view.warning, _look(results)
            active = view.active or (asked and bool(view.warning))  # a silent controller has not ended the jobs
    _print(view, as_json)
