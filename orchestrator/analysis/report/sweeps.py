"""ASR, MTA and FPR against a numeric setting, such as the budget."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from orchestrator.analysis.report.style import Pens, Picture, canvas, percent_axis, picture
from orchestrator.analysis.study.arrangement import describe
from orchestrator.analysis.study.groups import SeedGroup, owner, shown
from orchestrator.analysis.study.measures import ASR, FPR, MTA
from orchestrator.analysis.tables import notes
from orchestrator.analysis.tables.comparison import Comparison
from orchestrator.analysis.tables.model import Cell, marked
from orchestrator.analysis.tables.request import Request

MOST_LINES = 14
_MEASURES = (ASR, MTA, FPR)


def sweep(request: Request, key: str, title: str, pens: Pens) -> Iterator[Picture]:
    """The figure for the setting `key`, or nothing if no line would have two points."""
    runs = [run for run in request.runs if run.settings[key] is not None]
    comparison = Comparison.of(request.narrowed(runs), rows=["attack", "defense", key])
    other_keys = [name for name in comparison.arrangement.rows if name != key]
    all_lines = _lines(comparison, key, other_keys)
    lines = dict(list(all_lines.items())[:MOST_LINES])
    if not lines:
        return
    drawn = [group for line in lines.values() for group in line]
    pen_names = _pen_names(comparison, lines, other_keys)

    figure = canvas(height=1.9)
    panels = figure.subplots(1, len(_MEASURES))
    for axes, (measure, column) in zip(panels, comparison.columns(_MEASURES).items(), strict=True):
        for name, line in lines.items():
            _draw(axes, [group.value(key) for group in line], [column[group] for group in line], pens(pen_names[name]))
        _set_ticks(axes, sorted({group.value(key) for group in drawn}))
        axes.set(xlabel=title, ylabel=measure.header)
        percent_axis(axes)
    legend = {}
    for name, line in lines.items():
        attack_fails = any(map(comparison.potency.fails, line))
        legend[pen_names[name]] = comparison.with_warning(marked(name, attack_fails), line)
    pens.legend(figure, legend)

    caption = [f"{title} against ASR, MTA and FPR.", *notes.statistic(comparison, _MEASURES)]
    if len(all_lines) > MOST_LINES:
        caption.append(f"Only {MOST_LINES} of {len(all_lines)} lines are drawn: choose with --where.")
    yield picture(figure, key, " ".join(caption + notes.for_figure(comparison, drawn)))


def _lines(comparison: Comparison, key: str, other_keys: Sequence[str]) -> dict[str, list[SeedGroup]]:
    """By name, each set of two or more groups that differ only in `key`, in its order."""
    points = defaultdict(list)
    for group in sorted(comparison.groups, key=lambda group: group.value(key)):
        if group.counted:
            points[describe(group, other_keys)].append(group)
    return {name: line for name, line in points.items() if len(line) > 1}


def _pen_names(comparison: Comparison, lines: dict[str, list[SeedGroup]], other_keys: Sequence[str]) -> dict[str, str]:
    """For each line. Where only the defense differs, it has the pen that it has in the other figures."""
    met = [key for key in other_keys if owner(key) != "defense"]
    if len({line[0].values(met) for line in lines.values()}) == 1:
        return {name: comparison.arrangement.defense(line[0]) for name, line in lines.items()}
    return {name: name for name in lines}


def _draw(axes: Axes, places: Sequence[float], cells: Sequence[Cell], pen: dict[str, Any]) -> None:
    values = np.array([cell.value for cell in cells], float)
    axes.errorbar(places, values, yerr=[cell.spread or 0 for cell in cells], capsize=2, **pen)


def _set_ticks(axes: Axes, ticks: Sequence[float]) -> None:
    if ticks[-1] > 20 * ticks[0] > 0:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(ticks, list(map(shown, ticks)))
