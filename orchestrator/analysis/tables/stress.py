"""The `stress` table: defenses ranked by their worst attack."""

from collections import defaultdict
from dataclasses import replace
from math import inf

from orchestrator.analysis.tables import caveats
from orchestrator.analysis.tables.layout import Group, arrange, ordered, owner, shown
from orchestrator.analysis.tables.measures import named
from orchestrator.analysis.tables.model import FAILED_MARK, Cell, Row, Table
from orchestrator.analysis.tables.pivot import Design, Request, mark_best, pivot, seeds, summary
from orchestrator.analysis.tables.statistics import Window

_MEASURES = named("asr", "mta", "fpr")
_EACH = Design("stress-attacks", "ASR for each attack", named("asr"), ["attack"], ["defense"])
_NOTE = (
    "MTA, FPR and seeds are those under the worst attack. A defense that has not finished against every attack "
    "has no rank, since its worst may be yet to come."
)


def _rank(rows: list[Row], complete: list[Row]) -> list[Row]:
    """Equal ASRs share a rank."""
    worst = [row.cells[1].value or 0 for row in complete]
    for row, value in zip(complete, worst, strict=True):
        row.cells[0].value = 1 + sum(other < value for other in worst)
    mark_best((row.cells[1] for row in complete), "lower")
    return sorted(rows, key=lambda row: row.cells[0].value or inf)


def stress(request: Request) -> list[Table]:
    request = replace(request, entries=[entry for entry in request.entries if entry.attacked] or request.entries)
    window = request.window or Window()
    layout = arrange(request.entries, ["attack", "defense"])
    attack, defense = ([key for key in layout.rows if owner(key) == kind] for kind in ("attack", "defense"))
    setting = [key for key in layout.rows if key not in attack + defense]
    figures = request.study.figures(request.entries, _MEASURES, window)
    asr = {group: summary(group, _MEASURES[0], figures[_MEASURES[0]]) for group in layout.groups}
    failing, remarks = caveats.against_fedavg(request.study, layout.groups)

    contests: dict[tuple, dict[tuple, list[Group]]] = defaultdict(lambda: defaultdict(list))
    for group in ordered(layout.groups, setting):
        contests[group.key(setting)][group.key(defense)].append(group)
    rows = []
    for contest in contests.values():
        attacks = len({group.key(attack) for groups in contest.values() for group in groups})
        ranked, complete = [], []
        for groups in contest.values():
            measured = [group for group in groups if asr[group].finite]
            worst = max(measured, key=lambda group: asr[group].value or 0, default=groups[0])
            cells = [
                Cell(digits=0),
                asr[worst],
                Cell(remark=layout.attack(worst) + f" {FAILED_MARK}" * (worst in failing) if measured else ""),
                *(summary(worst, measure, figures[measure]) for measure in _MEASURES[1:]),
                Cell(len(measured), remark=f"of {attacks}" if len(measured) < attacks else "", digits=0),
                seeds(worst),
            ]
            ranked.append(Row(list(map(shown, worst.key(setting + defense))), cells))
            complete += ranked[-1:] * (len(measured) == attacks)
        rows += _rank(ranked, complete)

    columns = ["Rank", "Worst ASR (%)", "Worst attack", "MTA (%)", "FPR (%)", "Attacks", "Seeds"]
    notes = [_NOTE, *caveats.notes(request.study, layout, _MEASURES, window), *remarks]
    caption = caveats.caption(layout, _MEASURES, window)
    ranking = Table("stress", "Defenses by their worst attack", caption, setting + defense, columns, rows, notes)
    return [ranking, pivot(request, _EACH)]
