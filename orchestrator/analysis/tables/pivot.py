"""From groups of runs and their figures to a table."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.tables import caveats, published
from orchestrator.analysis.tables.layout import ABSENT, Group, Layout, arrange, ordered, shown
from orchestrator.analysis.tables.measures import MEASURES, Measure, over
from orchestrator.analysis.tables.model import FAILED_MARK, Cell, Row, Table
from orchestrator.analysis.tables.queries import Figure, Figures, Study
from orchestrator.analysis.tables.statistics import Window, over_seeds

_LISTED_SEEDS = 3
_DIGITS = {"%": 2, "s": 3, "min": 2}


@dataclass(frozen=True)
class Request:
    study: Study
    entries: Sequence[Entry]
    """The runs to show."""
    window: Window | None = None
    """None leaves it to the table."""
    published: bool = False


@dataclass(frozen=True)
class Design:
    name: str
    title: str
    measures: Sequence[Measure]
    rows: Sequence[str] = ("attack", "defense")
    cols: Sequence[str] = ()
    window: Window = field(default_factory=Window)
    notes: Sequence[str] = ()


def summary(group: Group, measure: Measure, figures: dict[str, Figure]) -> Cell:
    """Over rounds for one seed, and over seeds for several. Only finished runs count."""
    if not group.finished:
        return Cell(remark="/".join(dict.fromkeys(entry.state for entry in group.entries)))
    found = [figure for e in group.finished if (figure := figures.get(e.id, (None, None)))[0] is not None]
    if not found:
        return Cell()
    if isinstance(found[0][0], str):
        return Cell(
            remark=" / ".join([text for text, _ in found[:_LISTED_SEEDS]] + ["..."] * (len(found) > _LISTED_SEEDS))
        )
    if len(group.finished) == 1:
        value, spread = found[0]
    else:
        value, spread = over_seeds([value for value, _ in found]) if len(found) > 1 else (found[0][0], None)
    return Cell(
        value * measure.scale,
        None if spread is None or measure.name == "floor" else spread * measure.scale,
        f"n={len(found)}" if len(found) < len(group.finished) else "",
        _DIGITS.get(measure.unit),
    )


def seeds(group: Group) -> Cell:
    return Cell(
        len(group.finished), remark=group.unfinished if group.finished else f"of {len(group.entries)}", digits=0
    )


def mark_best(rivals: Iterable[Cell], better: str | None) -> None:
    """Cells that tie as they are printed are all the best, unless that is every one."""
    printed = [(float(cell.number(cell.value or 0)), cell) for cell in rivals if cell.finite]
    if better and len(values := {value for value, _ in printed}) > 1:
        for value, cell in printed:
            cell.best = value == (max if better == "higher" else min)(values)


def _cells(layout: Layout, measures: Sequence[Measure], figures: Figures) -> dict[Measure, dict[Group, Cell]]:
    cells = {m: {group: summary(group, m, figures[m]) for group in layout.groups} for m in measures}
    contests = defaultdict(list)
    for group in layout.groups:
        contests[group.conditions, group.key(["seed", "hardware"])].append(group)
    for measure, by_group in cells.items():
        for rivals in contests.values():
            mark_best((by_group[group] for group in rivals), measure.better)
    return cells


def _beside_the_paper(request: Request, layout: Layout, design: Design, window: Window) -> dict[str, dict[Group, Cell]]:
    """Each published figure, after ours over the same rounds if the table does not have that already."""
    columns: dict[str, dict[Group, Cell]] = {}
    for (name, theirs), cells in published.figures(layout.groups, [m.name for m in design.measures]).items():
        measure = MEASURES[name]
        entry = next(iter(cells)).entries[0]
        if measure.rounds(entry, theirs) != measure.rounds(entry, window):
            measure = over(measure, theirs)
            figures = request.study.figures(request.entries, [measure], window)
            columns[measure.header] = _cells(layout, [measure], figures)[measure]
        columns[f"Paper: {measure.header}"] = cells
    return columns


def _rows(
    layout: Layout, across: dict[tuple, Group], columns: dict[str, dict[Group, Cell]], failing: set[Group]
) -> list[Row]:
    lines: dict[tuple, dict[tuple, Group]] = defaultdict(dict)
    for group in layout.groups:
        lines[group.key(layout.rows)][group.key(layout.cols)] = group
    rows = []
    for key, line in lines.items():
        fails = "attack" in layout.rows and failing.issuperset(line.values())
        cells = []
        for position in across:
            here = [
                by_group.get(line[position], Cell()) if position in line else Cell() for by_group in columns.values()
            ]
            if not fails and line.get(position) in failing:
                here[0].remark = f"{here[0].remark} {FAILED_MARK}".strip()
            cells += here
        settings = {
            name: " / ".join(
                dict.fromkeys(shown(g.settings[name]) for g in line.values() if g.settings.get(name, ABSENT) != ABSENT)
            )
            for name in layout.followers
        }
        rows.append(Row(list(map(shown, key)), cells, settings, fails))
    return rows


def pivot(request: Request, design: Design, given: Figures | None = None) -> Table:
    """`given` has the figures of measures that are no single query."""
    window, given = request.window or design.window, given or {}
    timed = any(measure.unit in ("s", "min") for measure in design.measures)
    layout = arrange(request.entries, design.rows, design.cols, timed)
    figures = request.study.figures(request.entries, [m for m in design.measures if m not in given], window) | given
    columns = {measure.header: cells for measure, cells in _cells(layout, design.measures, figures).items()}
    if request.published:
        columns |= _beside_the_paper(request, layout, design, window)
    counts = {(len(group.finished), len(group.entries)) for group in layout.groups}
    if not layout.cols or len(counts) > 1 or any(done < planned for done, planned in counts):
        columns["Seeds"] = {group: seeds(group) for group in layout.groups}

    across = {group.key(layout.cols): group for group in ordered(layout.groups, layout.cols)}
    prefixes = [layout.describe(group, layout.cols) for group in across.values()]
    headers = [f"{p}: {header}" if p and len(columns) > 1 else p or header for p in prefixes for header in columns]
    failing, remarks = caveats.against_fedavg(request.study, layout.groups)
    notes = [*design.notes, *caveats.notes(request.study, layout, design.measures, window), *remarks]
    if request.published:
        notes += published.notes(design.name, layout.groups)
    caption = caveats.caption(layout, design.measures, window)
    if len(columns) == 1:
        caption = f"{next(iter(columns))}. {caption}"
    return Table(
        design.name, design.title, caption, layout.rows, headers, _rows(layout, across, columns, failing), notes
    )
