"""The `runtime` table: time by phase, and what a defense costs beyond FedAvg."""

from dataclasses import replace

from orchestrator.analysis.tables.caveats import undefended
from orchestrator.analysis.tables.layout import grouped
from orchestrator.analysis.tables.measures import EACH_ROUND, Measure, named
from orchestrator.analysis.tables.model import Table
from orchestrator.analysis.tables.pivot import Design, Request, pivot
from orchestrator.analysis.tables.queries import Figures
from orchestrator.analysis.tables.statistics import Window
from orchestrator.store.rows import PHASES

_PHASES = dict(zip(PHASES, named(*(f"{phase}_seconds" for phase in PHASES)), strict=True))
_EXTRA = Measure("extra", "Over FedAvg", EACH_ROUND, "", unit="s")
_OVERHEAD = replace(_EXTRA, name="overhead", unit="%")
_NOTES = (
    "Phases are busy seconds a round, summed over actors. Wall time also depends on which runs shared the actors.",
    "Over FedAvg: the defense phase less that of FedAvg's run with the same seed and hardware; in percent, of all "
    "that run's phases but logging, which takes FedMAST's features under other defenses.",
)


def runtime(request: Request) -> list[Table]:
    window = request.window or Window("all")
    pairs = [
        (entry, plain)
        for group, references in undefended(request.study, grouped(request.entries)).items()
        for by_seed in [{(e.run.config["seed"], e.hardware): e for e in references}]
        for entry in group.finished
        if (plain := by_seed.get((entry.run.config["seed"], entry.hardware))) and plain.id != entry.id
    ]
    seconds = request.study.figures([*request.entries, *(plain for _, plain in pairs)], list(_PHASES.values()), window)
    defense = seconds[_PHASES["defense"]]
    given: Figures = {_EXTRA: {}, _OVERHEAD: {}}
    for entry, plain in pairs:
        if busy := sum(seconds[measure][plain.id][0] or 0 for phase, measure in _PHASES.items() if phase != "logging"):
            extra = defense[entry.id][0] - defense[plain.id][0]
            given[_EXTRA][entry.id], given[_OVERHEAD][entry.id] = (extra, None), (extra / busy, None)
    measures = [*_PHASES.values(), *given, *named("seconds", "minutes")]
    return [pivot(request, Design("runtime", "Time by phase", measures, window=window, notes=_NOTES), given)]
