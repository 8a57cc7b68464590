"""Figures with one point for each group of runs: the heat map, and the curves over budget and alpha."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps

from orchestrator.analysis.report.style import WIDTH, Pens, Picture, canvas, label, percent_axis, picture
from orchestrator.analysis.tables import caveats
from orchestrator.analysis.tables.layout import arrange, owner, shown
from orchestrator.analysis.tables.measures import named
from orchestrator.analysis.tables.model import FAILED_MARK
from orchestrator.analysis.tables.pivot import Request, summary
from orchestrator.analysis.tables.statistics import Window

COLUMNS, MOST_FIGURES, MOST_LINES = 12, 4, 14


def heat_maps(request: Request) -> Iterator[Picture]:
    window, (asr,) = request.window or Window(), named("asr")
    layout = arrange(request.entries, ["attack", "defense"])
    figures = request.study.figures(request.entries, [asr], window)[asr]
    failing, _ = caveats.against_fedavg(request.study, layout.groups)
    conditions = {layout.condition(group): group in failing for group in layout.groups}
    pages = [list(conditions)[at : at + COLUMNS] for at in range(0, len(conditions), COLUMNS)]
    for number, page in enumerate(pages[:MOST_FIGURES], 1):
        groups = [group for group in layout.groups if layout.condition(group) in page]
        defenses = list(dict.fromkeys(map(layout.defense, groups)))
        figure = canvas(
            0.5 + 0.03 * min(48, max(map(len, page))) + 0.3 * len(defenses), min(WIDTH, 2.2 + 0.6 * len(page))
        )
        axes, values = figure.subplots(), np.full((len(defenses), len(page)), np.nan)
        for group in groups:
            cell = summary(group, asr, figures)
            row, column = defenses.index(layout.defense(group)), page.index(layout.condition(group))
            values[row, column] = value = np.nan if cell.value is None else cell.value
            text = f"{value:.1f}{'*' * bool(group.unfinished)}" if cell.finite else cell.text
            colour, size = "white" if value < 50 else "black", 7.5 if cell.finite else 6
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
        colours = colormaps["cividis"].with_extremes(bad="0.92")
        edges = np.arange(len(page) + 1) - 0.5, np.arange(len(defenses) + 1) - 0.5
        mesh = axes.pcolormesh(*edges, values, cmap=colours, vmin=0, vmax=100, edgecolor="white", linewidth=1)
        names = [label(name + f" {FAILED_MARK}" * conditions[name], 48) for name in page]
        axes.set_xticks(range(len(page)), names, rotation=30, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(defenses)), list(map(label, defenses)))
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        figure.colorbar(mesh, label="ASR (%)", aspect=4 * len(defenses) + 4)

        caption = [f"Mean ASR of each defense under each attack, over {caveats.rounds_of(layout, window)}."]
        if any(group.finished and group.unfinished for group in groups):
            caption.append("* Some seeds are unfinished.")
        if len(pages) > MOST_FIGURES:
            caption.append(
                f"Only {COLUMNS * MOST_FIGURES} of {len(conditions)} settings are drawn: choose with --where."
            )
        caption += caveats.for_figure(layout, bool(failing.intersection(groups)))
        yield picture(figure, f"heat-map{f'-{number}' * (number > 1)}", " ".join(caption))


def sweep(request: Request, key: str, title: str, pens: Pens) -> Iterator[Picture]:
    """ASR, MTA and FPR against a numeric setting; nothing if no line would have two points."""
    window, measures = request.window or Window(), named("asr", "mta", "fpr")
    layout = arrange([e for e in request.entries if e.settings[key] is not None], ["attack", "defense", key])
    others = [name for name in layout.rows if name != key]
    points = defaultdict(list)
    for group in layout.groups:
        if group.finished:
            points[layout.describe(group, others)].append(group)
    swept = [(name, sorted(line, key=lambda g: g.settings[key])) for name, line in points.items() if len(line) > 1]
    if not (lines := dict(swept[:MOST_LINES])):
        return
    figures = request.study.figures(request.entries, measures, window)
    failing, _ = caveats.against_fedavg(request.study, layout.groups)
    # Where only the defense differs, it has the pen that it has elsewhere.
    plain = len({line[0].key(name for name in others if owner(name) != "defense") for line in lines.values()}) == 1
    names = {name: layout.defense(line[0]) if plain else name for name, line in lines.items()}
    ticks = sorted({group.settings[key] for line in lines.values() for group in line})

    figure = canvas(1.9)
    for axes, measure in zip(figure.subplots(1, len(measures)), measures, strict=True):
        for name, line in lines.items():
            cells = [summary(group, measure, figures[measure]) for group in line]
            values = np.array([(cell.value, cell.spread or 0) for cell in cells], float)
            axes.errorbar([group.settings[key] for group in line], *values.T, capsize=2, **pens(names[name]))
        if ticks[-1] > 20 * ticks[0] > 0:
            axes.set_xscale("log")
            axes.minorticks_off()
        axes.set_xticks(ticks, list(map(shown, ticks)))
        axes.set(xlabel=title, ylabel=measure.header)
        percent_axis(axes)
    marked = {name: any(group in failing for group in line) for name, line in lines.items()}
    pens.legend(figure, {names[name]: name + f" {FAILED_MARK}" * marked[name] for name in lines})
    caption = [f"{title} against ASR, MTA and FPR.", caveats.statistic(layout, measures, window)]
    if len(swept) > MOST_LINES:
        caption.append(f"Only {MOST_LINES} of {len(swept)} lines are drawn: choose with --where.")
    yield picture(figure, key, " ".join(caption + caveats.for_figure(layout, any(marked.values()))))
