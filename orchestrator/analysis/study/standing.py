"""Which defenses may be ranked against each other, or set in bold.

A defense that stops learning, or wrecks the model, has a low ASR too. And one whose bad seeds failed has only its
good ones left. So a group takes part only if it has no warning.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.analysis.results.found import FoundRun
from orchestrator.analysis.study.groups import SeedGroup
from orchestrator.analysis.study.measures import INITIAL_MTA, KEPT, MTA
from orchestrator.analysis.study.queries import Study
from orchestrator.analysis.study.windows import FINAL, Window

MOST_KEPT = 0.5
LEAST_SHARE_OF_MTA = 0.5
WARNINGS = {
    "diverged": "in a run, the test loss or most honest updates of a round were not finite",
    "failed": "a run failed",
    "idle": "a run left the model as it was in more than half of its rounds, or of its final ones",
    "collapsed": "a run's MTA is under half of its initial model's, or of another defense's",
    "other seeds": "its finished seeds are not those of the defenses that are compared",
}
"""What each means."""


@dataclass(frozen=True, kw_only=True)
class Standing:
    warnings: dict[SeedGroup, list[str]]
    """For every group, those of `WARNINGS` that apply."""
    contests: list[list[SeedGroup]]
    """Groups without a warning that met the same conditions with the same seeds."""

    def warning(self, groups: Iterable[SeedGroup]) -> str:
        """The warnings of any of those groups, as in `failed, idle`."""
        found = {word for group in groups for word in self.warnings[group]}
        return ", ".join(word for word in WARNINGS if word in found)


def standing(study: Study, groups: Sequence[SeedGroup], window: Window) -> Standing:
    """The groups' warnings and contests, in a table over that window."""
    runs = [run for group in groups for run in group.runs]
    applies_to = {
        "diverged": {run.id for run in runs if run.diverged is not None},
        "failed": {run.id for run in runs if run.state == "failed"},
        "idle": _idle(study, runs),
        "collapsed": _collapsed(study, groups, {FINAL, window}),
    }
    warnings = {}
    for group in groups:
        warnings[group] = [word for word, ids in applies_to.items() if any(run.id in ids for run in group.runs)]

    contests = []
    for rivals in _as_rivals(group for group in groups if group.counted and not warnings[group]):
        seeds = _seeds_to_compare(rivals)
        contests.append([group for group in rivals if _seeds(group) == seeds])
        for group in rivals:
            if _seeds(group) != seeds:
                warnings[group].append("other seeds")
    return Standing(warnings=warnings, contests=contests)


def _idle(study: Study, runs: Sequence[FoundRun]) -> set[str]:
    """The ids of the runs that have hardly learnt, or have stopped doing so."""
    of_all = study.values(runs, KEPT, FINAL)
    of_final = study.values([run for run in runs if of_all.get(run.id)], KEPT.over(FINAL), FINAL)
    return {run_id for shares in (of_all, of_final) for run_id, share in shares.items() if share > MOST_KEPT}


def _collapsed(study: Study, groups: Sequence[SeedGroup], windows: Iterable[Window]) -> set[str]:
    """The ids of the runs that have lost the main task over any of those windows."""
    fields = {group.conditions: study.rivals(group) for group in groups}.values()
    runs = [run for field in fields for run in field]
    initial = study.values(runs, INITIAL_MTA, FINAL)
    collapsed = set()
    for window in windows:
        accuracy = study.values(runs, MTA, window)
        for field in fields:
            measured = [run for run in field if run.id in accuracy]
            best = _best_by_seed(measured, accuracy)
            for run in measured:
                if accuracy[run.id] < LEAST_SHARE_OF_MTA * max(best[run.seed], initial.get(run.id, 0)):
                    collapsed.add(run.id)
    return collapsed


def _best_by_seed(runs: Iterable[FoundRun], accuracy: dict[str, float]) -> dict[int, float]:
    best: dict[int, float] = defaultdict(float)
    for run in runs:
        best[run.seed] = max(best[run.seed], accuracy[run.id])
    return best


def _as_rivals(groups: Iterable[SeedGroup]) -> Iterable[list[SeedGroup]]:
    """The groups in lists that differ only in the defense, even in a table that keeps seeds or hardware apart."""
    rivals = defaultdict(list)
    for group in groups:
        per_seed = [key for key in group.runs[0].per_seed if not key.startswith("defense.")]
        rivals[group.conditions, group.values(["seed", "hardware", *per_seed])].append(group)
    return rivals.values()


def _seeds(group: SeedGroup) -> frozenset[int]:
    return frozenset(run.seed for run in group.counted)


def _seeds_to_compare(rivals: Sequence[SeedGroup]) -> frozenset[int]:
    """The set of seeds with which most rivals have finished all their runs; of several such, the largest."""
    complete = Counter(_seeds(group) for group in rivals if len(group.counted) == len(group.runs))
    return max(map(_seeds, rivals), key=lambda seeds: (complete[seeds], len(seeds)))
