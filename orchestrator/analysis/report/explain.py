"""Why each client of one round was accepted or rejected."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow.compute as pc
from rich.console import Console

from fedmast.columns import AXES
from fl.errors import InputError
from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.tables.formats import terminal
from orchestrator.analysis.tables.formats.text import printable
from orchestrator.analysis.tables.model import Cell, Row, Table
from orchestrator.results import read_rows
from orchestrator.store.folder import ROUNDS, UPDATES
from orchestrator.store.rows import UPDATE_COLUMNS

Account = dict[str, Any]
_REASONS = {
    "strong": "all three voting axes are above their thresholds, and one is above twice its own",
    "flagged": "at least two of the three voting axes are above their thresholds",
    "drifting": "its spectral drift is above the federation's threshold",
    "bisection": "it lies in the cluster that is further from the history",
    "inversion": "its anchor distance was too large when the round was reselected",
    "coalition": "its anchor distance was too large when the round was reselected",
}
_EVENTS = {
    "bisection": "the clients split into two clusters, one clearly nearer the history",
    "rescue": "too few were accepted, so flagged clients with the lowest scores could be readmitted",
    "inversion": "the accepted lay further from the history than the rejected, so the round was reselected",
    "coalition": "the accepted clients' signature had left the history's, so the round was reselected",
    "spectral": "a client is drifting",
    "too_few": "fewer than three clients were accepted",
}
_POLICIES = {
    "mean": "the accepted updates were averaged",
    "median": "the model moved by the coordinate median of the accepted updates",
    "trimmed-mean": "the model moved by a trimmed mean of the accepted updates",
    "keep": "the model stayed as it was, and no update went into it",
}
_AXIS_COLUMNS = {f"{prefix}_{axis}" for prefix in ("d", "t", "by") for axis in AXES}


def find_run(entries: Sequence[Entry], start: str) -> Entry:
    """By its id, or as much of the id as tells it apart. It must have rows."""
    found = [entry for entry in entries if entry.id.startswith(start.strip().lower())]
    if len(found) != 1:
        listed = "; ".join(f"{entry.id} ({printable(entry.run.title)})" for entry in (found or entries)[:4])
        problem = f"{len(found)} runs' ids begin" if found else "no run's id begins"
        raise InputError(f"{problem} with {start!r}; `fedmast status` lists them, such as {listed}")
    if not (entry := found[0]).round:
        raise InputError(
            f"run {entry.id} has no rounds to show: it is {entry.state}"
            + f" ({printable(entry.cause or '')})" * bool(entry.cause)
        )
    return entry


def _plain(value: Any) -> Any:
    """JSON has neither NaN nor infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _client(row: dict[str, Any], has_axes: bool) -> Account:
    axes = {
        axis: {
            "value": _plain(row[f"d_{axis}"]),
            "threshold": _plain(row[f"t_{axis}"]),
            "above": float(row[f"d_{axis}"]) > float(row[f"t_{axis}"]),
            "features": row[f"by_{axis}"].split("+") if row.get(f"by_{axis}") else [],
        }
        for axis in AXES
        if has_axes and isinstance(row.get(f"d_{axis}"), float) and isinstance(row.get(f"t_{axis}"), float)
    }
    own = [name for name in row if name not in UPDATE_COLUMNS.names and not (axes and name in _AXIS_COLUMNS)]
    return {name: row[name] for name in ("client", "samples", "malicious", "accepted", "selected", "reason")} | {
        "axes": axes,
        "columns": {name: _plain(row[name]) for name in own if row[name] is not None},
        "notes": json.loads(row["notes"] or "null", parse_constant=lambda _: None),
    }


def account(entry: Entry, round: int) -> Account:
    """As plain JSON data. A threshold of None is infinite: nobody can be above it."""
    if not 1 <= round <= entry.round:
        raise InputError(f"run {entry.id} has no decisions in round {round}: it has rounds 1 to {entry.round}")
    (summary,), updates = (
        read_rows([entry], name).filter(pc.field("round") == round).to_pylist() for name in (ROUNDS, UPDATES)
    )
    return {
        "run": entry.id,
        **{name: _plain(summary[name]) for name in ("round", "policy", "events", "mta", "asr")},
        "clients": [_client(row, entry.has_axes) for row in updates],
    }


def _cell(value: Any) -> Cell:
    return Cell(value, digits=None) if isinstance(value, float) else Cell(remark="" if value is None else str(value))


def _figure(value: float | None) -> str:
    return "inf" if value is None else Cell(value, digits=2 if abs(value) < 100 else None).text


def _decision(client: Account) -> str:
    return "accepted" if client["accepted"] else "rejected"


def _table(entry: Entry, told: Account) -> Table:
    clients = told["clients"]
    axes: dict[str, Account] = next((client["axes"] for client in clients if client["axes"]), {})
    own = list(
        dict.fromkeys(name for client in clients for name in client["columns"] if not (axes and name == "score"))
    )
    rows = [
        Row(
            [f"{client['client']}{' M' * client['malicious']}", _decision(client)],
            [
                *(
                    _cell(mine and _figure(mine["value"]) + ("*" if mine["above"] else " "))
                    for mine in map(client["axes"].get, axes)
                ),
                *(_cell(client["columns"].get(name)) for name in own),
                *[Cell(client["samples"], digits=0)] * (not axes),
            ],
        )
        for client in clients
    ]
    if axes:
        limits = [_cell(f"{_figure(axis['threshold'])} ") for axis in axes.values()]
        rows.append(Row(["", "threshold"], limits + [Cell() for _ in own]))
    measures = ", ".join(f"{name.upper()} {told[name]:.2%}" for name in ("mta", "asr") if told[name] is not None)
    notes = ["M: malicious, which the defense does not know."]
    if axes:
        notes.append("*: above its threshold. Round, squeeze and hist vote; spectral rejects on its own.")
        if all(axis["threshold"] is None for axis in axes.values()):
            notes.append("Nobody was scored: this is a warm-up round, or there was nothing to compare.")
    columns = [*axes, *own, *["samples"] * (not axes)]
    caption = f"Round {told['round']} of {entry.run.config['rounds']}. After it: {measures}."
    return Table(entry.id, entry.run.title, caption, ["client", "decision"], columns, rows, notes)


def _glossed(name: str, meanings: dict[str, str], applies: bool) -> str:
    return f"{name}: {meanings[name]}" if applies and name in meanings else name


def _client_story(client: Account, has_axes: bool) -> Iterator[str]:
    """The axes above their thresholds or, if there are none, the one made of features that comes nearest."""
    axes = client["axes"]
    nearness = {
        name: (axis["value"] or 0) / (axis["threshold"] or math.inf) for name, axis in axes.items() if axis["features"]
    }
    telling = [name for name, axis in axes.items() if axis["above"]] or sorted(nearness, key=nearness.__getitem__)[-1:]
    reason = None if client["reason"] == "rejected" else client["reason"]
    if not (telling or reason or client["notes"]):
        return
    who = f"{client['client']} ({'malicious' if client['malicious'] else 'benign'}, {client['samples']} samples)"
    why = f", {_glossed(reason, _REASONS, has_axes)}" if reason else ""
    yield from ("", f"Client {who} was {_decision(client)}{why}.")
    for name in telling:
        axis = axes[name]
        driving = f", from {' and '.join(axis['features'])}" if axis["features"] else ""
        sign = ">" if axis["above"] else "<="
        yield f"  {name} {_figure(axis['value'])} {sign} {_figure(axis['threshold'])}{driving}"
    if client["notes"]:
        yield f"  The attack noted: {json.dumps(client['notes'], ensure_ascii=False)}"


def _story(entry: Entry, told: Account) -> Iterator[str]:
    yield f"Policy {_glossed(told['policy'], _POLICIES, entry.has_axes or told['policy'] == 'keep')}."
    yield from [f"Event {_glossed(name, _EVENTS, entry.has_axes)}." for name in told["events"]] or ["No event."]
    for client in told["clients"]:
        yield from _client_story(client, entry.has_axes)


def show(entry: Entry, told: Account, console: Console) -> None:
    terminal.show(_table(entry, told), console)
    for line in _story(entry, told):
        console.print(printable(line))
