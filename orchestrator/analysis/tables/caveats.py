"""What a reader must know to trust a table: its statistic, its setting, and what is missing from it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.tables.layout import ABSENT, Group, Layout, grouped, owner, shown
from orchestrator.analysis.tables.measures import Measure, named
from orchestrator.analysis.tables.model import FAILED_MARK
from orchestrator.analysis.tables.queries import Study
from orchestrator.analysis.tables.statistics import Window
from orchestrator.store.folder import ROUNDS

LEAST_LIFT, SURE_SUCCESS = 0.2, 0.5
"""An attack fails if FedAvg's ASR stays less than the first above the floor, and under the second."""
_FAILS = (
    f"{FAILED_MARK} The attack fails against FedAvg (ASR less than {LEAST_LIFT * 100:.0f} points above the floor), "
    "and so proves nothing about a defense."
)
_LISTED_FAILURES = 5
_STATED = ("dataset", "attack", "defense", "clients", "rounds", "alpha")


def rounds_of(layout: Layout, window: Window) -> str:
    if len(distinct := {window.rounds(group.entries[0]) for group in layout.groups}) > 1:
        return f"each run's {window.title}" if not window.span else f"what each run has of {window.title}"
    first, last = distinct.pop()
    if first > last:
        return f"{window.title}, which no run reached"
    return f"round {first}" if first == last else f"rounds {first}-{last}"


def _setting(layout: Layout) -> list[str]:
    keys = [key for key in _STATED if key not in layout.keys]
    shared = [key for key in keys if len({group.settings.get(key, ABSENT) for group in layout.groups}) == 1]
    return [f"Setting: {layout.describe(layout.groups[0], shared)}."] if shared else []


def statistic(layout: Layout, measures: Sequence[Measure], window: Window) -> str:
    counts = sorted({len(group.finished) for group in layout.groups} - {0})
    windowed = [measure for measure in measures if not measure.window]
    by_round = [measure for measure in windowed if measure.source.file == ROUNDS]
    parts = []
    if by_round:
        parts.append(f"Over {rounds_of(layout, window)}")
    if len(by_round) < len(windowed):
        part = f" within {window.title}" if window.span else ""
        parts.append(f"{'decisions over' if parts else 'Over'} the attack window{part}")
    sentences = ["; ".join(parts)] if parts else []
    if counts[:1] == [1]:
        spread = any(measure.spread != "NULL" for measure in measures)
        sentences.append("One seed: mean ± standard deviation over rounds" if spread else "One seed")
    if several := [count for count in counts if count > 1]:
        number = several[0] if len(several) == 1 else "Several"
        sentences.append(f"{number} seeds: mean of the runs ± 95% t-interval")
    return " ".join(f"{sentence}." for sentence in sentences)


def caption(layout: Layout, measures: Sequence[Measure], window: Window) -> str:
    return " ".join([statistic(layout, measures, window), *_setting(layout)]).strip()


def undefended(study: Study, groups: Iterable[Group]) -> dict[Group, list[Entry]]:
    """For each group, FedAvg's finished runs under the very same conditions."""
    plain: dict[frozenset, list[Entry]] = defaultdict(list)
    for group in grouped(entry for entry in study.entries if entry.done and entry.run.config["defense"] == "fedavg"):
        plain[group.conditions] += group.entries
    return {group: plain[group.conditions] for group in groups}


def against_fedavg(study: Study, groups: Sequence[Group]) -> tuple[set[Group], list[str]]:
    """The groups whose attack fails even without a defense, and notes on those and on attacks that are untried."""
    references = undefended(study, (group for group in groups if group.entries[0].attacked))
    measures = named("asr", "floor")
    asr, floor = study.figures([e for runs in references.values() for e in runs], measures, Window()).values()
    failing, untried = set(), dict[str, None]()
    for group, runs in references.items():
        if not (ids := [run.id for run in runs if asr[run.id][0] is not None]):
            untried[shown(group.settings["attack"])] = None
        elif fmean(asr[id][0] for id in ids) < min(fmean(floor[id][0] for id in ids) + LEAST_LIFT, SURE_SUCCESS):
            failing.add(group)
    remarks = [_FAILS] if failing else []
    if untried:
        remarks.append(
            f"No finished FedAvg run shows that the attack works, in some or all rows of: {', '.join(untried)}."
        )
    return failing, remarks


def unfinished(entries: Sequence[Entry]) -> list[str]:
    left = Group({}, list(entries)).unfinished
    failed = [entry for entry in entries if entry.state == "failed"]
    lines = [f"Unfinished and not counted, of {len(entries):,} runs: {left}."] if left else []
    lines += [f"Run {e.id} ({e.run.title}) failed: {(e.cause or '').rstrip('.')}." for e in failed[:_LISTED_FAILURES]]
    return lines + ["`fedmast status` has the other causes."] * (len(failed) > _LISTED_FAILURES)


def about_data(groups: Iterable[Group]) -> list[str]:
    if any(group.settings["dataset"] == "cifar10-jpeg" for group in groups):
        return ["cifar10-jpeg is a JPEG copy of CIFAR-10: its figures are not comparable with the paper's."]
    return []


def for_figure(layout: Layout, marked: bool) -> list[str]:
    """`marked` says whether it shows an attack that fails."""
    left = unfinished([entry for group in layout.groups for entry in group.entries])[:1]
    keys = [key for key in layout.keys if key != "attack" and owner(key) == "attack"] + layout.followers
    followed = [f"The tables give the settings that differ: {', '.join(keys)}."] * bool(keys)
    return [*_setting(layout), *followed, *[_FAILS] * marked, *about_data(layout.groups), *left]


def notes(study: Study, layout: Layout, measures: Sequence[Measure], window: Window) -> list[str]:
    entries = [entry for group in layout.groups for entry in group.entries]
    names, lines = {measure.name for measure in measures}, []
    if "floor" in names:
        lines.append("Floor: the ASR of the initial model, which no attack has touched.")
    elif "asr" in names:
        (floors,) = study.figures(entries, named("floor"), window).values()
        if values := [100 * floors[e.id][0] for e in entries if e.done and floors[e.id][0] is not None]:
            span = " to ".join(dict.fromkeys(f"{value:.2f}" for value in (min(values), max(values))))
            lines.append(f"The attack-free floor (the initial model's ASR) is {span}%.")
    if any(measure.selective for measure in measures) and not all(entry.run.selective for entry in entries):
        lines.append("A defense that picks nobody out has a dash for selection, recall and FPR.")
    return [*lines, *layout.notes, *about_data(layout.groups), *unfinished(entries)]
