"""What can be measured of one run, each as an SQL aggregate over that run's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fedmast.columns import AXES
from fl.errors import InputError, canonical, match
from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.results.parquet import is_number
from orchestrator.analysis.results.scanning import schema_of
from orchestrator.analysis.tables.statistics import Window
from orchestrator.store.folder import ROUNDS, UPDATES
from orchestrator.store.rows import PHASES


@dataclass(frozen=True)
class Source:
    """The rows that an aggregate sees. `rows` are those of the file that lie in the run's window."""

    file: str
    sql: str = "FROM rows"
    columns: tuple[str, ...] = ()


EACH_ROUND, EACH_UPDATE = Source(ROUNDS), Source(UPDATES)
_DECISION = ("malicious", "accepted", "selected")
EACH_DECISION = Source(
    UPDATES,
    """SELECT run, NOT bool_or(CASE WHEN malicious THEN selected ELSE NOT accepted END) AS perfect
    FROM rows GROUP BY run, round""",
    _DECISION,
)
EACH_CLIENT = Source(
    UPDATES,
    """SELECT *, rejected > 0 AND row_number() OVER (PARTITION BY run ORDER BY rejected DESC, client) <= 5 AS top,
        3 * (rank() OVER (PARTITION BY run ORDER BY samples) - 1) // count(*) OVER (PARTITION BY run) AS third
    FROM (
        SELECT run, client, max(samples) AS samples,
            count(*) FILTER (NOT malicious) AS benign, count(*) FILTER (NOT malicious AND NOT accepted) AS rejected,
            count(*) FILTER (malicious) AS attacks, count(*) FILTER (malicious AND NOT selected) AS caught
        FROM rows GROUP BY run, client
    )""",
    ("client", "samples", *_DECISION),
)


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    source: Source
    sql: str
    """`{0}` stands for the first of `columns`, and `?` for each of `texts`: users' names never become SQL."""
    columns: tuple[str, ...] = ()
    spread: str = "NULL"
    """The standard deviation over rounds, if it has one."""
    texts: tuple[str, ...] = ()
    unit: str = "%"
    better: Literal["higher", "lower", None] = None
    selective: bool = False
    """Whether it is undefined for a defense that picks nobody out."""
    window: Window | None = None
    """Its own rounds, whatever the table's."""

    @property
    def header(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title

    @property
    def scale(self) -> int:
        return 100 if self.unit == "%" else 1

    def rounds(self, entry: Entry, window: Window) -> tuple[int, int]:
        window = self.window or window
        return window.rounds(entry) if self.source.file == ROUNDS else window.decisions(entry)


def _mean(column: str, title: str, unit: str, better: Literal["higher", "lower", None] = None) -> Measure:
    spread = "CASE WHEN count({0}) > 1 THEN stddev_pop({0}) FILTER (isfinite({0})) END"
    return Measure(column, title, EACH_ROUND, "avg({0})", (column,), spread, unit=unit, better=better)


def _decision(name: str, title: str, source: Source, sql: str, better: Literal["higher", "lower", None]) -> Measure:
    return Measure(name, title, source, sql, _DECISION if source == EACH_UPDATE else (), better=better, selective=True)


def _clients(name: str, title: str, part: str, whole: str, among: str, of: str | None = None) -> Measure:
    sql = f"coalesce(sum({part}) FILTER ({among}), 0) / nullif(sum({whole}) FILTER ({of or among}), 0)"
    return _decision(name, title, EACH_CLIENT, sql, None)


def share_of_rounds(kind: Literal["policy", "event"], name: str) -> Measure:
    sql, column = ("{0} = ?", "policy") if kind == "policy" else ("list_contains({0}, ?)", "events")
    return Measure(f"{kind}.{name}", name, EACH_ROUND, f"avg(({sql})::INT)", (column,), texts=(name,))


SIZES = ("small", "medium", "large")
_ALL = (
    _mean("mta", "MTA", "%", "higher"),
    _mean("asr", "ASR", "%", "lower"),
    Measure("floor", "Floor", EACH_ROUND, "avg({0})", ("asr",), window=Window("round 0", (0, 0))),
    _mean("loss", "Loss", "", "lower"),
    _decision("selection", "Mal. sel.", EACH_UPDATE, "avg({2}::INT) FILTER ({0})", "lower"),
    _decision("recall", "Recall", EACH_UPDATE, "1 - avg({2}::INT) FILTER ({0})", "higher"),
    _decision("fpr", "FPR", EACH_UPDATE, "1 - avg({1}::INT) FILTER (NOT {0})", "lower"),
    _decision("perfect", "Perfect rounds", EACH_DECISION, "avg(perfect::INT)", "higher"),
    _clients("top5.rejections", "Share of rejections", "rejected", "rejected", "top", of="true"),
    _clients("top5.appearances", "Share of appearances", "benign", "benign", "top", of="true"),
    _clients("top5.fpr", "Their FPR", "rejected", "benign", "top"),
    _clients("others.fpr", "Others' FPR", "rejected", "benign", "NOT top"),
    Measure(
        *("top5", "Clients", EACH_CLIENT, "string_agg(client, ' ' ORDER BY rejected DESC, client) FILTER (top)"),
        unit="",
        selective=True,
    ),
    *(_clients(f"recall.{s}", f"Recall, {s}", "caught", "attacks", f"third = {n}") for n, s in enumerate(SIZES)),
    *(_clients(f"fpr.{s}", f"FPR, {s}", "rejected", "benign", f"third = {n}") for n, s in enumerate(SIZES)),
    *(
        Measure(f"above.{a}", a, EACH_UPDATE, "avg(({1} > {2})::INT) FILTER ({0})", ("malicious", f"d_{a}", f"t_{a}"))
        for a in AXES
    ),
    Measure("suspicious", "Any event", EACH_ROUND, "avg((len({0}) > 0)::INT)", ("events",)),
    _mean("seconds", "Wall", "s"),
    *(_mean(f"{phase}_seconds", phase.capitalize(), "s") for phase in PHASES),
    Measure("minutes", "Whole run", EACH_ROUND, "sum({0}) / 60", ("seconds",), unit="min", window=Window("all")),
)
MEASURES = {measure.name: measure for measure in _ALL}


def named(*names: str) -> list[Measure]:
    return [MEASURES[name] for name in names]


def over(measure: Measure, window: Window) -> Measure:
    return replace(measure, title=f"{measure.title}, {window.title}", window=window)


def resolve(name: str, entries: Sequence[Entry]) -> Measure:
    """One of `MEASURES`, `policy.NAME`, `event.NAME`, or the mean of any numeric column of the updates."""
    kind, _, rest = name.partition(".")
    if rest and kind in ("policy", "event"):
        return share_of_rounds("policy" if kind == "policy" else "event", rest)
    if canonical(name) in map(canonical, MEASURES):
        return MEASURES[match(name, MEASURES, "metric")]
    schema = schema_of(entries, UPDATES)
    column = name if name in schema.names else match(name, [*MEASURES, *schema.names], "metric")
    if not is_number(schema.field(column).type):
        raise InputError(f"the column {column!r} holds text in some of these runs, and so has no mean")
    return Measure(column, column, EACH_UPDATE, "avg({0}::DOUBLE) FILTER (NOT isnan({0}::DOUBLE))", (column,), unit="")
