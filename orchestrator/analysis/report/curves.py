"""ASR and MTA by round."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from orchestrator.analysis.report.style import WIDTH, Pages, Pens, Picture, canvas, label, percent_axis, picture
from orchestrator.analysis.results.found import FoundRun
from orchestrator.analysis.study.groups import SeedGroup
from orchestrator.analysis.tables import notes
from orchestrator.analysis.tables.comparison import Comparison
from orchestrator.analysis.tables.model import marked
from orchestrator.analysis.tables.request import Request

_MEASURES = {"asr": "Attack success rate", "mta": "Main-task accuracy"}
Panels = dict[str, list[SeedGroup]]
"""By what the defenses met, their groups."""


def curves(request: Request, pens: Pens) -> Iterator[Picture]:
    """For each measure, a panel for each attack with a line for each defense."""
    comparison = Comparison.of(request)
    all_panels: Panels = defaultdict(list)
    for group in comparison.groups:
        if group.counted:
            all_panels[comparison.arrangement.condition(group)].append(group)

    pages = Pages(list(all_panels))
    for suffix, conditions in pages:
        panels = {condition: all_panels[condition] for condition in conditions}
        groups = [group for members in panels.values() for group in members]
        series = request.study.series([run for group in groups for run in group.counted], list(_MEASURES))
        caption = " ".join([*_explanation(groups), *pages.note, *notes.for_figure(comparison, groups)])
        for name, title in _MEASURES.items():
            percent = {run_id: 100 * columns[name] for run_id, columns in series.items()}
            figure = _figure(comparison, panels, measure=name, percent=percent, pens=pens)
            yield picture(figure, f"{name}-by-round{suffix}", f"{title} by round. {caption}")


def _explanation(groups: Sequence[SeedGroup]) -> list[str]:
    sentences = ["A dotted vertical line marks the attack's first round, and its last if it stops early."]
    if any(len(group.counted) > 1 for group in groups):
        sentences.append("Lines are means over seeds; bands reach from the lowest seed to the highest.")
    if any(group.settings.get("evaluate_every", 1) > 1 for group in groups):
        sentences.append("Lines join the rounds that were evaluated.")
    return sentences


def _figure(
    comparison: Comparison, panels: Panels, *, measure: str, percent: dict[str, np.ndarray], pens: Pens
) -> Figure:
    """`percent` has each run's value in each round, by id."""
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = canvas(height=0.3 + 1.7 * rows, width=WIDTH if columns > 1 else WIDTH / 2)
    grid = figure.subplots(rows, columns, sharey=measure == "asr", squeeze=False).ravel()
    by_defense = defaultdict(list)
    for axes, (condition, groups) in zip(grid, panels.items(), strict=False):
        for place, group in enumerate(groups):
            defense = comparison.arrangement.defense(group)
            by_defense[defense].append(group)
            seeds = np.array([percent[run.id] for run in group.counted])
            _draw(axes, seeds, pens(defense), offset=place / len(groups))
        _mark_attack(axes, groups[0].runs[0])
        axes.set_title(label(marked(condition, comparison.potency.fails(groups[0]))))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        percent_axis(axes, least=100 if measure == "asr" else 5)
    for unused in grid[len(panels) :]:
        unused.remove()
    figure.supxlabel("Round")
    figure.supylabel(f"{measure.upper()} (%)")
    pens.legend(figure, {name: comparison.with_warning(name, groups) for name, groups in by_defense.items()})
    return figure


def _draw(axes: Axes, seeds: np.ndarray, pen: dict[str, Any], offset: float) -> None:
    """`seeds` is `[seeds, rounds]`. `offset`, from 0 to 1, staggers the markers of lines that lie on one another."""
    (rounds,) = np.nonzero(~np.isnan(seeds).any(axis=0))
    values = seeds[:, rounds]
    step = max(1, len(rounds) // 6)
    axes.plot(rounds, values.mean(0), markevery=(int(offset * step), step), **pen)
    if len(seeds) > 1:
        axes.fill_between(rounds, values.min(0), values.max(0), color=pen["color"], alpha=0.18, linewidth=0)


def _mark_attack(axes: Axes, run: FoundRun) -> None:
    if not run.attacked:
        return
    first, last = run.attack_window
    rounds = [first, last] if last < run.config["rounds"] else [first]
    for round in rounds:
        axes.axvline(round, color="0.35", linewidth=0.8, linestyle=":", zorder=0)
