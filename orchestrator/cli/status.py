"""`fedmast status`."""

from collections import Counter
from typing import get_args

import typer
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from orchestrator.cli.common import DEFAULT_OUT, AsJson, Results, console, print_json
from orchestrator.store.status import State, Status, survey

app = typer.Typer()
MOST_SHOWN = 100
_URGENCY = ("failed", "running", "interrupted", "queued", "pending", "done")
_COLOURS = {"failed": "red", "running": "cyan", "interrupted": "yellow", "done": "green"}


def _overview(runs: list[Status], shared: list[Status]) -> RenderableType:
    needed = {need for each in runs if each.state != "done" for need in each.run.needs}
    listed = [each for each in shared if each.run.id in needed and each.state != "done"] + runs
    listed.sort(key=lambda each: _URGENCY.index(each.state))
    table = Table("id", "run", "state", "round", "cause", box=None, pad_edge=False)
    for each in listed[:MOST_SHOWN]:
        length = each.run.config["pretrain.epochs" if each.run.kind == "pretrained" else "rounds"]
        state = Text(each.state, _COLOURS.get(each.state, ""))
        table.add_row(each.run.id, Text(each.run.title), state, f"{each.round}/{length}", Text(each.cause or ""))
    counts = Counter(each.state for each in runs)
    more = f"... and {len(listed) - MOST_SHOWN:,} more; --json lists all\n" if len(listed) > MOST_SHOWN else ""
    return Group(
        table,
        Text(more + ", ".join(f"{counts[state]:,} {state}" for state in get_args(State) if counts[state])),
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


@app.command()
def status(results: Results = DEFAULT_OUT, as_json: AsJson = False) -> None:
    """Show each run's state, round and cause of failure."""
    runs, shared = survey(results)
    if as_json:
        print_json({"runs": _as_json(runs), "shared": _as_json(shared)})
    else:
        console().print(_overview(runs, shared))
