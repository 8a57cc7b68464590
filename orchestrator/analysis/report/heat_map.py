"""The ASR of each defense under each attack, as a grid of colours."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from orchestrator.analysis.report.style import WIDTH, Pages, Picture, canvas, label, picture
from orchestrator.analysis.study.groups import SeedGroup
from orchestrator.analysis.study.measures import ASR
from orchestrator.analysis.tables import notes
from orchestrator.analysis.tables.comparison import Column, Comparison
from orchestrator.analysis.tables.model import Cell, marked
from orchestrator.analysis.tables.request import Request

_LONGEST_LABEL = 48


def heat_maps(request: Request) -> Iterator[Picture]:
    comparison = Comparison.of(request)
    asr = comparison.column(ASR)
    condition_of = {group: comparison.arrangement.condition(group) for group in comparison.groups}
    pages = Pages(list(dict.fromkeys(condition_of.values())))
    for suffix, conditions in pages:
        groups = [group for group in comparison.groups if condition_of[group] in conditions]
        caption = ["Mean ASR of each defense under each attack.", *notes.coverage(comparison, [ASR])]
        if any(_lacks_seeds(group) for group in groups):
            caption.append("* Some seeds are not counted.")
        caption += [*pages.note, *notes.for_figure(comparison, groups)]
        yield picture(_figure(comparison, asr, groups, conditions), f"heat-map{suffix}", " ".join(caption))


def _lacks_seeds(group: SeedGroup) -> bool:
    return 0 < len(group.counted) < len(group.runs)


def _figure(comparison: Comparison, asr: Column, groups: Sequence[SeedGroup], conditions: list[str]) -> Figure:
    """A defense with a warning gets no colour, since a low ASR would look like success."""
    arrangement = comparison.arrangement
    defenses = list(dict.fromkeys(map(arrangement.defense, groups)))
    longest = min(_LONGEST_LABEL, max(map(len, conditions)))
    figure = canvas(height=0.5 + 0.03 * longest + 0.3 * len(defenses), width=min(WIDTH, 2.2 + 0.6 * len(conditions)))
    axes = figure.subplots()

    values = np.full((len(defenses), len(conditions)), np.nan)
    names = list(conditions)
    for group in groups:
        row, column = defenses.index(arrangement.defense(group)), conditions.index(arrangement.condition(group))
        names[column] = marked(conditions[column], comparison.potency.fails(group))
        cell, warnings = asr[group], comparison.standing.warnings[group]
        is_coloured = cell.finite and not warnings
        if is_coloured:
            values[row, column] = cell.value
        colour = "white" if values[row, column] < 50 else "black"
        text = _text(group, cell, warnings)
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=7.5 if is_coloured else 6)

    colours = colormaps["cividis"].with_extremes(bad="0.92")
    edges = np.arange(len(conditions) + 1) - 0.5, np.arange(len(defenses) + 1) - 0.5
    mesh = axes.pcolormesh(*edges, values, cmap=colours, vmin=0, vmax=100, edgecolor="white", linewidth=1)
    ticks = [label(name, _LONGEST_LABEL) for name in names]
    axes.set_xticks(range(len(conditions)), ticks, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(defenses)), list(map(label, defenses)))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(mesh, label="ASR (%)", aspect=4 * len(defenses) + 4)
    return figure


def _text(group: SeedGroup, cell: Cell, warnings: Sequence[str]) -> str:
    if not cell.finite:
        return label(cell.text, 11)
    text = f"{cell.value:.1f}"
    if _lacks_seeds(group):
        text += "*"
    return "\n".join([text, *warnings[:1]])
