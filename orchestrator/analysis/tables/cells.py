"""From the readings of a group's runs to one cell."""

from collections.abc import Iterable, Mapping, Sequence

from orchestrator.analysis.study.groups import SeedGroup, over_seeds, uncounted
from orchestrator.analysis.study.measures import EVALUATED, FLOOR, Better, Measure
from orchestrator.analysis.study.queries import UNDEFINED, Reading
from orchestrator.analysis.study.windows import Window
from orchestrator.analysis.tables.model import Cell

NOT_EVALUATED = "not evaluated"
_LISTED_SEEDS = 3
_DIGITS = {"%": 2, "s": 3, "min": 2}


def summary(group: SeedGroup, measure: Measure, readings: Mapping[str, Reading], window: Window) -> Cell:
    """The mean and spread over rounds for one seed, and over seeds for several; or why there is none."""
    if not group.counted:
        return Cell(remark="/".join(dict.fromkeys(run.outcome for run in group.runs)))
    found = [readings.get(run.id, UNDEFINED) for run in group.counted]
    found = [reading for reading in found if reading.value is not None]
    if not found:
        return Cell(remark=NOT_EVALUATED if misses_evaluation(group, measure, window) else "")
    if isinstance(found[0].value, str):
        return _listed([reading.value for reading in found])

    if len(group.counted) == 1:
        value, spread = found[0]
    elif len(found) == 1:
        value, spread = found[0].value, None
    else:
        value, spread = over_seeds([reading.value for reading in found])
    return Cell(
        value=value * measure.scale,
        spread=None if spread is None or measure is FLOOR else spread * measure.scale,
        remark=f"n={len(found)}" if len(found) < len(group.counted) else "",
        digits=_DIGITS.get(measure.unit),
    )


def misses_evaluation(group: SeedGroup, measure: Measure, window: Window) -> bool:
    """Whether the measure needs an evaluation, and the group's runs have rounds in the window but none evaluated."""
    run = group.runs[0]
    first, last = measure.rounds(run, window)
    return measure.name in EVALUATED and first <= last and not run.evaluates_within(first, last)


def _listed(texts: list[str]) -> Cell:
    if len(texts) > _LISTED_SEEDS:
        texts = [*texts[:_LISTED_SEEDS], "..."]
    return Cell(remark=" / ".join(texts))


def seed_count(groups: Sequence[SeedGroup]) -> Cell:
    """The fewest seeds that count in any of those groups, and beside it the runs that do not."""
    fewest = min(len(group.counted) for group in groups)
    return Cell(value=fewest, remark=uncounted(run for group in groups for run in group.runs), digits=0)


def mark_best(rivals: Iterable[Cell], better: Better | None) -> None:
    """Cells that tie as they are printed are all the best, unless that is every one.

    A cell with a remark lacks some of its seeds, and takes no part.
    """
    cells = [cell for cell in rivals if cell.finite and not cell.remark]
    printed = [float(cell.number(cell.value or 0)) for cell in cells]
    if better is None or len(set(printed)) < 2:
        return
    best = max(printed) if better == "higher" else min(printed)
    for cell, value in zip(cells, printed, strict=True):
        cell.best = value == best
