"""What is stored of one round's decisions, as plain JSON data: the content of `fedmast explain`."""

import json
import math
from collections.abc import Sequence
from typing import Any, TypedDict

import pyarrow.compute as pc

from fedmast.columns import AXES
from fl.errors import InputError
from grids.titles import titles
from orchestrator.analysis.characters import printable
from orchestrator.analysis.results.found import FoundRun
from orchestrator.analysis.results.scanning import read_rows
from orchestrator.store.folder import ROUNDS, UPDATES
from orchestrator.store.rows import UPDATE_COLUMNS

_AXIS_COLUMNS = {f"{prefix}_{axis}" for prefix in ("d", "t", "by") for axis in AXES}
_MOST_LISTED = 4


class AxisAccount(TypedDict):
    value: float | None
    threshold: float | None
    """None is infinite: nobody can be above it."""
    above: bool
    features: list[str]


class ClientAccount(TypedDict):
    client: int
    alias: int | None
    samples: int
    malicious: bool
    accepted: bool
    selected: bool
    reason: str | None
    axes: dict[str, AxisAccount]
    columns: dict[str, Any]
    """The defense's own, but for those of `axes`."""
    notes: Any


class RoundAccount(TypedDict):
    run: str
    round: int
    policy: str
    events: list[str]
    mta: float | None
    asr: float | None
    diverged: int | None
    """The round in which the run diverged, which may be a later one."""
    clients: list[ClientAccount]


def find_run(runs: Sequence[FoundRun], start: str) -> FoundRun:
    """The run whose id begins so. It must be the only one, and have rows."""
    found = [run for run in runs if run.id.startswith(start.strip().lower())]
    if len(found) != 1:
        names = titles(run.planned for run in runs)
        listed = "; ".join(f"{run.id} ({printable(names[run.id])})" for run in (found or runs)[:_MOST_LISTED])
        problem = f"{len(found)} runs' ids begin" if found else "no run's id begins"
        raise InputError(f"{problem} with {start!r}; `fedmast status` lists them, such as {listed}")
    (run,) = found
    if not run.last_round:
        cause = f" ({printable(run.cause)})" if run.cause else ""
        raise InputError(f"run {run.id} has no rounds to show: it is {run.state}{cause}")
    return run


def round_account(run: FoundRun, round: int) -> RoundAccount:
    if not 1 <= round <= run.last_round:
        raise InputError(f"run {run.id} has no decisions in round {round}: it has rounds 1 to {run.last_round}")
    (summary,) = _rows_of_round(run, ROUNDS, round)
    return RoundAccount(
        run=run.id,
        round=round,
        policy=summary["policy"],
        events=summary["events"],
        mta=_for_json(summary["mta"]),
        asr=_for_json(summary["asr"]),
        diverged=run.diverged,
        clients=[_client_account(row, run.has_axes) for row in _rows_of_round(run, UPDATES, round)],
    )


def _rows_of_round(run: FoundRun, file: str, round: int) -> list[dict[str, Any]]:
    return list(read_rows([run], file).filter(pc.field("round") == round).to_pylist())


def _for_json(value: Any) -> Any:
    """The value, or None for NaN and infinity, which JSON lacks."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _client_account(row: dict[str, Any], has_axes: bool) -> ClientAccount:
    axes = _axes(row) if has_axes else {}
    told_elsewhere = set(UPDATE_COLUMNS.names)
    if axes:
        told_elsewhere |= _AXIS_COLUMNS
    own = {name: _for_json(value) for name, value in row.items() if name not in told_elsewhere and value is not None}
    return ClientAccount(
        client=row["client"],
        alias=row["alias"],
        samples=row["samples"],
        malicious=row["malicious"],
        accepted=row["accepted"],
        selected=row["selected"],
        reason=row["reason"],
        axes=axes,
        columns=own,
        notes=json.loads(row["notes"] or "null", parse_constant=lambda _: None),
    )


def _axes(row: dict[str, Any]) -> dict[str, AxisAccount]:
    """By name, the axes on which the update was scored."""
    axes = {}
    for axis in AXES:
        value, threshold, features = row.get(f"d_{axis}"), row.get(f"t_{axis}"), row.get(f"by_{axis}")
        if isinstance(value, float) and isinstance(threshold, float):
            axes[axis] = AxisAccount(
                value=_for_json(value),
                threshold=_for_json(threshold),
                above=value > threshold,
                features=features.split("+") if features else [],
            )
    return axes
