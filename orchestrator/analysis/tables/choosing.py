"""Narrowing down the runs: `--where` and `--grid`."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from fl.errors import InputError, canonical, match
from grids.overrides import assignment
from grids.run import Plan
from orchestrator.analysis.results.catalog import with_fingerprints
from orchestrator.analysis.results.entry import Entry, hashable
from orchestrator.analysis.tables.layout import shown

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(r"\s*([^<>=!\s]+)\s*(<=|>=|!=|==?|<|>)(.*\S.*)", re.DOTALL)


def setting_names(given: Iterable[str], entries: Sequence[Entry]) -> list[str]:
    if not (given := list(given)):
        return []
    known = dict.fromkeys(key for entry in entries for key in entry.settings)
    return [name if name in known else match(name, known, "column") for name in given]


def _equal(value: Any, wanted: Any) -> bool:
    """A list that is wanted may be the value, or be a choice of values."""
    if value == wanted or value == (wanted,) or canonical(shown(value)) == canonical(shown(wanted)):
        return True
    return isinstance(wanted, tuple) and any(_equal(value, one) for one in wanted)


def _test(sign: str, wanted: Any, condition: str) -> Callable[[Any], bool]:
    if sign not in _ORDERS:
        return lambda value: _equal(value, wanted) != (sign == "!=")
    if not isinstance(wanted, int | float):
        raise InputError(f"--where {condition}: {sign} needs a number")

    def ordered(value: Any) -> bool:
        values = value if isinstance(value, tuple) else (value,)
        return bool(values) and all(isinstance(one, int | float) and _ORDERS[sign](one, wanted) for one in values)

    return ordered


def where(entries: Sequence[Entry], conditions: Iterable[str]) -> list[Entry]:
    """The runs that meet all. One that lacks the setting meets only `!=`."""
    kept = list(entries)
    for condition in conditions:
        if not (found := _CONDITION.fullmatch(condition)):
            raise InputError(f"--where {condition}: write it as KEY=VALUE, or with !=, <, <=, > or >=")
        (key,), sign = setting_names([found[1]], entries), found[2]
        holds = _test(sign, hashable(assignment(f"{key}={found[3]}", "--where")[1]), condition)
        values = {value: holds(value) for value in dict.fromkeys(e.settings[key] for e in kept if key in e.settings)}
        kept = [e for e in kept if (values[e.settings[key]] if key in e.settings else sign == "!=")]
        if not kept:
            there = ", ".join(map(shown, list(values)[:20])) or "a setting of none of the runs that are left"
            raise InputError(f"--where {condition} leaves no run: {key} is {there}")
    return kept


def of_plan(entries: Sequence[Entry], plan: Plan) -> list[Entry]:
    """The plan's runs, with its labels and tables. Those that no folder has are pending."""
    found = {entry.id: entry for entry in entries}
    if not any(run.id in found for run in plan.runs):
        raise InputError(f"none of the runs of {plan.name} is here; give --grid the --set and --add that it ran with")
    return with_fingerprints([replace(found[run.id], run=run) if run.id in found else Entry(run) for run in plan.runs])
