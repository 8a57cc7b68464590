"""The tables that have a name. To add one, add it to `NAMED`: the commands, the report and grids then know it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fedmast.columns import AXES, EVENTS
from fl.errors import InputError, match
from orchestrator.analysis.results.found import FoundRun
from orchestrator.analysis.study.measures import (
    SIZES,
    measures_called,
    picks_clients,
    share_with_event,
    share_with_policy,
)
from orchestrator.analysis.study.windows import ATTACK
from orchestrator.analysis.tables.model import Table
from orchestrator.analysis.tables.pairs import squeeze_pairs
from orchestrator.analysis.tables.pivot import Pivot
from orchestrator.analysis.tables.request import Request
from orchestrator.analysis.tables.runtime import runtime
from orchestrator.analysis.tables.stress import stress


@dataclass(frozen=True, kw_only=True)
class NamedTable:
    name: str
    parts: Sequence[Callable[[Request], list[Table]]]
    """Each makes one or more tables of the same runs."""
    suits: Callable[[FoundRun], bool] = lambda run: True
    worth_showing: Callable[[Sequence[FoundRun]], bool] = lambda runs: True
    """Whether, with these runs, it is printed without being asked for by name."""

    def select(self, request: Request) -> Request:
        """The request for this table's runs, which may be none.

        A table takes the runs that suit it. But if a grid names it in `tables`, it takes those runs, and leaves out
        the ones that name only other tables.
        """
        if not any(self.name in run.planned.tables for run in request.runs):
            return request.narrowed([run for run in request.runs if self.suits(run)])
        taken, left_out = [], 0
        for run in request.runs:
            if self.name in run.planned.tables or (self.suits(run) and not run.planned.tables):
                taken.append(run)
            elif self.suits(run):
                left_out += 1
        notes = [f"Left out: {left_out:,} of the runs, which their grid meant for other tables."] if left_out else []
        return request.narrowed(taken, notes)

    def insist(self, request: Request) -> Request:
        """As `select`, for a table that was asked for by name and so must have runs."""
        selected = self.select(request)
        if not selected.runs:
            raise InputError(
                f"none of these runs fits the table {self.name!r}; docs/tables.md says which runs each takes"
            )
        return selected

    def is_wanted(self, runs: Sequence[FoundRun]) -> bool:
        """Whether the table, with those as its runs, is among the default ones."""
        is_named = any(self.name in run.planned.tables for run in runs)
        return bool(runs) and (is_named or self.worth_showing(runs))

    def build(self, request: Request) -> list[Table]:
        return [table for part in self.parts for table in part(request)]


def _several(*keys: str, within: Sequence[str] = ("attack", "defense")) -> Callable[[Sequence[FoundRun]], bool]:
    """A test of whether some runs that agree in the settings `within` differ in `keys`."""

    def test(runs: Sequence[FoundRun]) -> bool:
        values = defaultdict(set)
        for run in runs:
            values[tuple(map(run.settings.get, within))].add(tuple(map(run.settings.get, keys)))
        return any(len(found) > 1 for found in values.values())

    return test


def _several_attacks(runs: Sequence[FoundRun]) -> bool:
    return _several("attack", within=["defense"])([run for run in runs if run.attacked])


def _compares_defenses(run: FoundRun) -> bool:
    """False of a run that is meant only for a table of one defense's variants, such as `budget`."""
    return not run.planned.tables or bool({"main", "adaptive", "stress"}.intersection(run.planned.tables))


def _containment(request: Request) -> list[Table]:
    """Its columns depend on the policies and events that occur."""
    found = request.study.names_in(request.runs, "policy") or ["mean"]
    usual = [name for name in ("mean", "median", "trimmed-mean", "keep") if name in found]
    policies = [share_with_policy(name) for name in dict.fromkeys(usual + found)]
    event_names = dict.fromkeys([*EVENTS, *request.study.names_in(request.runs, "events")])
    events = measures_called("suspicious") + [share_with_event(name) for name in event_names]
    by_policy = Pivot(name="containment", title="Rounds by policy", measures=policies, window=ATTACK)
    by_event = Pivot(name="containment-events", title="Rounds by event", measures=events, window=ATTACK)
    return by_policy(request) + by_event(request)


OUTCOME = measures_called("mta", "asr", "floor", "selection")
"""The measures of `main`."""
_WITH_FPR = OUTCOME + measures_called("fpr")
_DETECTION = (
    Pivot(
        name="detection",
        title="Detection",
        measures=measures_called("recall", "fpr", "perfect"),
        notes=["A round is perfect if every attacker and no benign client is rejected."],
    ),
    Pivot(
        name="detection-clients",
        title="The five most-rejected benign clients",
        measures=measures_called("top5", "top5.rejections", "top5.appearances", "top5.fpr", "others.fpr"),
        notes=["Shares are of all benign rejections and appearances. Each seed has its own five clients."],
    ),
    Pivot(
        name="detection-sizes",
        title="Detection by client size",
        measures=measures_called(*(f"{kind}.{size}" for kind in ("recall", "fpr") for size in SIZES)),
        notes=["Small, medium and large are the thirds of a run's clients by their number of samples."],
    ),
)
_TABLES = (
    NamedTable(name="main", parts=[Pivot(name="main", title="Attacks against defenses", measures=OUTCOME)]),
    NamedTable(
        name="adaptive",
        parts=[
            Pivot(name="adaptive", title="The adaptive attack", measures=OUTCOME, rows=["attack", "budget", "defense"])
        ],
        suits=lambda run: run.config["attack"] == "covert-layers",
    ),
    NamedTable(name="detection", parts=_DETECTION, suits=picks_clients),
    NamedTable(
        name="axes",
        parts=[
            Pivot(
                name="axes",
                title="Malicious updates above each axis's threshold",
                measures=measures_called(*(f"above.{axis}" for axis in AXES)),
            )
        ],
        suits=lambda run: run.has_axes and run.attacked,
    ),
    NamedTable(
        name="ablation",
        parts=[Pivot(name="ablation", title="FedMAST without one of its parts", measures=_WITH_FPR)],
        suits=lambda run: run.has_axes,
        worth_showing=_several("defense.ablate", "defense.containment", "defense.history", within=["attack"]),
    ),
    NamedTable(
        name="budget",
        parts=[
            Pivot(name="budget", title="Attackers a round", measures=_WITH_FPR, rows=["attack", "budget", "defense"])
        ],
        suits=lambda run: run.attacked,
        worth_showing=_several("budget"),
    ),
    NamedTable(
        name="heterogeneity",
        parts=[
            Pivot(
                name="heterogeneity",
                title="Heterogeneity of the clients' data",
                measures=_WITH_FPR,
                rows=["attack", "alpha", "defense"],
            )
        ],
        suits=lambda run: run.config["alpha"] is not None,
        worth_showing=_several("alpha"),
    ),
    NamedTable(
        name="datasets",
        parts=[Pivot(name="datasets", title="Data sets", measures=_WITH_FPR, rows=["dataset", "attack", "defense"])],
        worth_showing=_several("dataset", within=[]),
    ),
    NamedTable(name="containment", parts=[_containment], suits=lambda run: run.has_axes),
    NamedTable(name="squeeze-pairs", parts=[squeeze_pairs], suits=lambda run: run.attacked),
    NamedTable(name="runtime", parts=[runtime]),
    NamedTable(name="stress", parts=[stress], suits=_compares_defenses, worth_showing=_several_attacks),
)
NAMED = {table.name: table for table in _TABLES}


def called(typed: str) -> NamedTable:
    """The table whose name that spells."""
    return NAMED[match(typed, NAMED, "table")]


def named_tables(request: Request, names: Sequence[str] = ()) -> list[Table]:
    """All the parts of those tables; without names, of every table that has something to show."""
    if names:
        asked = {table.name: table for table in map(called, names)}
        return [part for table in asked.values() for part in table.build(table.insist(request))]
    parts = []
    for table in NAMED.values():
        selected = table.select(request)
        if table.is_wanted(selected.runs):
            parts += table.build(selected)
    return parts
