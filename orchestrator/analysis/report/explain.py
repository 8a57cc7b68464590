"""Why each client of one round was accepted or rejected, as a table and in words."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console

from orchestrator.analysis.characters import printable
from orchestrator.analysis.report.account import AxisAccount, ClientAccount, RoundAccount
from orchestrator.analysis.results.found import FoundRun
from orchestrator.analysis.tables.formats import terminal
from orchestrator.analysis.tables.model import Cell, Row, Table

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


def show(run: FoundRun, title: str, account: RoundAccount, console: Console) -> None:
    terminal.show(_table(run, title, account), console)
    for line in _story(run, account):
        console.print(printable(line))


def _table(run: FoundRun, title: str, account: RoundAccount) -> Table:
    """A row for each update: its value on each axis if it has axes, and the defense's own columns."""
    clients = account["clients"]
    axes: dict[str, AxisAccount] = next((client["axes"] for client in clients if client["axes"]), {})
    own = list(dict.fromkeys(name for client in clients for name in client["columns"]))
    if axes and "score" in own:
        own.remove("score")  # it is the largest of the axes
    columns = [*axes, *own]
    rows = [_row(client, list(axes), own) for client in clients]
    notes = ["M: malicious, which the defense does not know."]
    if any(client["alias"] is not None for client in clients):
        notes.append("The number after `as` is the id that the defense saw.")

    if axes:
        thresholds = [Cell(remark=f"{_number(axis['threshold'])} ") for axis in axes.values()]
        rows.append(Row(keys=["", "threshold"], cells=thresholds + [Cell() for _ in own]))
        notes.append("*: above its threshold. Round, squeeze and hist vote; spectral rejects on its own.")
        if all(axis["threshold"] is None for axis in axes.values()):
            notes.append("Nobody was scored: this is a warm-up round, or there was nothing to compare.")
    else:
        columns.append("samples")
        for row, client in zip(rows, clients, strict=True):
            row.cells.append(Cell(value=client["samples"], digits=0))
    return Table(
        name=run.id,
        title=title,
        caption=_caption(run, account),
        keys=["client", "decision"],
        columns=columns,
        rows=rows,
        notes=notes,
    )


def _caption(run: FoundRun, account: RoundAccount) -> str:
    sentences = [f"Round {account['round']} of {run.config['rounds']}."]
    measures = {"MTA": account["mta"], "ASR": account["asr"]}
    known = [f"{name} {value:.2%}" for name, value in measures.items() if value is not None]
    sentences.append(f"After it: {', '.join(known)}." if known else "The model was not evaluated after it.")
    if run.diverged is not None:
        sentences.append(f"The run diverged in round {run.diverged}.")
    return " ".join(sentences)


def _row(client: ClientAccount, axes: Sequence[str], own: Sequence[str]) -> Row:
    name = f"{_name(client)} M" if client["malicious"] else _name(client)
    cells = [_axis_cell(client["axes"].get(axis)) for axis in axes]
    cells += [_own_cell(client["columns"].get(column)) for column in own]
    return Row(keys=[name, _decision(client)], cells=cells)


def _axis_cell(axis: AxisAccount | None) -> Cell:
    if axis is None:
        return Cell()
    return Cell(remark=_number(axis["value"]) + ("*" if axis["above"] else " "))


def _own_cell(value: Any) -> Cell:
    if isinstance(value, float):
        return Cell(value=value, digits=None)
    return Cell(remark="" if value is None else str(value))


def _number(value: float | None) -> str:
    if value is None:
        return "inf"
    return Cell(value=value, digits=2 if abs(value) < 100 else None).text


def _name(client: ClientAccount) -> str:
    """The true client, and its alias: Sybils are all one client."""
    if client["alias"] is None:
        return str(client["client"])
    return f"{client['client']} as {client['alias']}"


def _decision(client: ClientAccount) -> str:
    return "accepted" if client["accepted"] else "rejected"


def _glossed(name: str, meanings: dict[str, str], applies: bool) -> str:
    """The name with its meaning, if that `applies`: another defense may use FedMAST's words for something else."""
    return f"{name}: {meanings[name]}" if applies and name in meanings else name


def _story(run: FoundRun, account: RoundAccount) -> Iterator[str]:
    policy = account["policy"]
    yield f"Policy {_glossed(policy, _POLICIES, applies=run.has_axes or policy == 'keep')}."
    for event in account["events"]:
        yield f"Event {_glossed(event, _EVENTS, applies=run.has_axes)}."
    if not account["events"]:
        yield "No event."
    for client in account["clients"]:
        yield from _client_story(client, run.has_axes)


def _telling_axes(axes: dict[str, AxisAccount]) -> list[str]:
    """The axes above their thresholds or, if there are none, the one made of features that comes nearest."""
    above = [name for name, axis in axes.items() if axis["above"]]
    of_features = [name for name, axis in axes.items() if axis["features"]]
    if above or not of_features:
        return above
    return [max(of_features, key=lambda name: (axes[name]["value"] or 0) / (axes[name]["threshold"] or math.inf))]


def _client_story(client: ClientAccount, has_axes: bool) -> Iterator[str]:
    """Nothing if the table has said all that there is."""
    telling = _telling_axes(client["axes"])
    reason = None if client["reason"] == "rejected" else client["reason"]
    if not (telling or reason or client["notes"]):
        return
    role = "malicious" if client["malicious"] else "benign"
    why = f", {_glossed(reason, _REASONS, applies=has_axes)}" if reason else ""
    yield ""
    yield f"Client {_name(client)} ({role}, {client['samples']} samples) was {_decision(client)}{why}."
    for name in telling:
        axis = client["axes"][name]
        sign = ">" if axis["above"] else "<="
        driving = f", from {' and '.join(axis['features'])}" if axis["features"] else ""
        yield f"  {name} {_number(axis['value'])} {sign} {_number(axis['threshold'])}{driving}"
    if client["notes"]:
        yield f"  The attack noted: {json.dumps(client['notes'], ensure_ascii=False)}"
