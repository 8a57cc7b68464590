"""ASR and MTA by round."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from orchestrator.analysis.report.style import WIDTH, Pens, Picture, canvas, label, percent_axis, picture
from orchestrator.analysis.tables import caveats
from orchestrator.analysis.tables.layout import Group, arrange
from orchestrator.analysis.tables.model import FAILED_MARK
from orchestrator.analysis.tables.pivot import Request
from orchestrator.analysis.tables.queries import Study
from orchestrator.store.folder import ROUNDS

PANELS, MOST_FIGURES = 12, 4
_MEASURES = {"asr": "Attack success rate", "mta": "Main-task accuracy"}


def _series(study: Study, groups: Sequence[Group]) -> dict[str, np.ndarray]:
    """For each finished run, `[measures, rounds + 1]` in percent."""
    spans = {entry: (0, entry.round) for group in groups for entry in group.finished}
    lists = ", ".join(f"list({name} ORDER BY round)" for name in _MEASURES)
    rows = study.rows(spans, ROUNDS, _MEASURES, f"SELECT run, {lists} FROM rows GROUP BY run")
    return {study.entries[number].id: 100 * np.array(values, float) for number, *values in rows}


def _draw(axes: Axes, seeds: np.ndarray, pen: dict, offset: float) -> None:
    rounds = np.arange(seeds.shape[1])
    step = max(1, len(rounds) // 6)
    # Staggered markers tell apart lines that lie on one another.
    axes.plot(rounds, seeds.mean(0), markevery=(int(offset * step), step), **pen)
    if len(seeds) > 1:
        axes.fill_between(rounds, seeds.min(0), seeds.max(0), color=pen["color"], alpha=0.18, linewidth=0)


def _mark_attack(axes: Axes, group: Group) -> None:
    entry = group.entries[0]
    if entry.attacked:
        first, last = entry.attack_window
        for round in [first] + [last] * (last < entry.run.config["rounds"]):
            axes.axvline(round, color="0.35", linewidth=0.8, linestyle=":", zorder=0)


def curves(request: Request, pens: Pens) -> Iterator[Picture]:
    layout = arrange(request.entries, ["attack", "defense"])
    failing, _ = caveats.against_fedavg(request.study, layout.groups)
    panels = defaultdict(list)
    for group in layout.groups:
        if group.finished:
            panels[layout.condition(group)].append(group)
    pages = [list(panels.items())[at : at + PANELS] for at in range(0, len(panels), PANELS)]
    for number, page in enumerate(pages[:MOST_FIGURES], 1):
        groups = [group for _, members in page for group in members]
        series = _series(request.study, groups)
        columns = min(3, len(page)) if len(page) != 4 else 2
        rows = -(-len(page) // columns)
        caption = "by round. A dotted vertical line marks the attack's first round, and its last if it stops early."
        if any(len(group.finished) > 1 for group in groups):
            caption += " Lines are means over seeds; bands reach from the lowest seed to the highest."
        if len(pages) > MOST_FIGURES:
            caption += f" Only {PANELS * MOST_FIGURES} of {len(panels)} settings are drawn: choose with --where."
        caption = " ".join([caption, *caveats.for_figure(layout, bool(failing.intersection(groups)))])

        for position, (name, title) in enumerate(_MEASURES.items()):
            figure = canvas(0.3 + 1.7 * rows, WIDTH if columns > 1 else WIDTH / 2)
            grid = figure.subplots(rows, columns, sharey=name == "asr", squeeze=False).ravel()
            for axes, (condition, members) in zip(grid, page, strict=False):
                for place, group in enumerate(members):
                    seeds = np.array([series[entry.id][position] for entry in group.finished])
                    _draw(axes, seeds, pens(layout.defense(group)), place / len(members))
                _mark_attack(axes, members[0])
                axes.set_title(label(condition + f" {FAILED_MARK}" * (members[0] in failing)))
                axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
                percent_axis(axes, 100 if name == "asr" else 5)
            for unused in grid[len(page) :]:
                unused.remove()
            figure.supxlabel("Round")
            figure.supylabel(f"{name.upper()} (%)")
            pens.legend(figure, {layout.defense(group): layout.defense(group) for group in groups})
            yield picture(figure, f"{name}-by-round{f'-{number}' * (number > 1)}", f"{title} {caption}")
