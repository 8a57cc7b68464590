"""The tables that have a name: which runs each takes, and what it shows of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fedmast.columns import AXES, EVENTS
from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.tables.measures import SIZES, named, share_of_rounds
from orchestrator.analysis.tables.model import Table
from orchestrator.analysis.tables.pairs import squeeze_pairs
from orchestrator.analysis.tables.pivot import Design, Request, pivot
from orchestrator.analysis.tables.runtime import runtime
from orchestrator.analysis.tables.statistics import Window
from orchestrator.analysis.tables.stress import stress

_POLICIES = ("mean", "median", "trimmed-mean", "keep")
_OUTCOME = named("mta", "asr", "floor", "selection")
_OUTCOME_AND_FPR = named("mta", "asr", "floor", "selection", "fpr")
MAIN = Design("main", "Attacks against defenses", _OUTCOME)


@dataclass(frozen=True)
class Named:
    build: Callable[[Request], list[Table]]
    fits: Callable[[Entry], bool] = lambda entry: True
    """Whether it suits a run that its grid meant for no table in particular."""
    prefers: Callable[[Entry], bool] = lambda entry: True
    """Others fit only where there are none of these."""
    across: tuple[str, ...] = ()
    """It compares values of one of these settings, so runs suit it only if they have several..."""
    within: tuple[str, ...] = ("attack", "defense")
    """...among those that agree in these."""

    def _suited(self, entries: Sequence[Entry]) -> list[Entry]:
        fitting = list(filter(self.fits, entries))
        fitting = list(filter(self.prefers, fitting)) or fitting
        if not self.across:
            return fitting
        peers = [tuple(map(entry.settings.get, self.within)) for entry in fitting]
        values = defaultdict(set)
        for entry, peer in zip(fitting, peers, strict=True):
            values[peer].add(tuple(map(entry.settings.get, self.across)))
        return [entry for entry, peer in zip(fitting, peers, strict=True) if len(values[peer]) > 1]

    def runs(self, name: str, entries: Sequence[Entry], asked: bool = False) -> list[Entry]:
        """Those meant for it, and untagged ones that suit it.

        If there are none, it borrows those that suit it: from the two tables that compare defenses, else from any.
        One that is `asked` for by name also makes do with runs that only fit.
        """
        untagged = [entry for entry in entries if not entry.run.tables]
        suited = set(self._suited(entries)).intersection(untagged) if untagged else set()
        return (
            [entry for entry in entries if name in entry.run.tables or entry in suited]
            or self._suited([entry for entry in entries if {"main", "adaptive"}.intersection(entry.run.tables)])
            or self._suited(entries)
            or (list(filter(self.fits, entries)) if asked else [])
        )


def _plain(*designs: Design) -> Callable[[Request], list[Table]]:
    return lambda request: [pivot(request, design) for design in designs]


_DETECTION = (
    Design(
        *("detection", "Detection", named("recall", "fpr", "perfect")),
        notes=["A round is perfect if every attacker and no benign client is rejected."],
    ),
    Design(
        "detection-clients",
        "The five most-rejected benign clients",
        named("top5", "top5.rejections", "top5.appearances", "top5.fpr", "others.fpr"),
        notes=["Shares are of all benign rejections and appearances. Each seed has its own five clients."],
    ),
    Design(
        "detection-sizes",
        "Detection by client size",
        named(*(f"{kind}.{size}" for kind in ("recall", "fpr") for size in SIZES)),
        notes=["Small, medium and large are the thirds of a run's clients by their number of samples."],
    ),
)
_AXES = Design("axes", "Malicious updates above each axis's threshold", named(*(f"above.{axis}" for axis in AXES)))


def _containment(request: Request) -> list[Table]:
    found = request.study.names(request.entries, "policy")
    policies = dict.fromkeys([*(name for name in _POLICIES if name in found), *found] or _POLICIES[:1])
    events = dict.fromkeys([*EVENTS, *request.study.names(request.entries, "events")])
    by_policy = [share_of_rounds("policy", name) for name in policies]
    by_event = [*named("suspicious"), *(share_of_rounds("event", name) for name in events)]
    return [
        pivot(request, Design("containment", "Rounds by policy", by_policy, window=Window("attack"))),
        pivot(request, Design("containment-events", "Rounds by event", by_event, window=Window("attack"))),
    ]


def _along(name: str, title: str, *rows: str) -> Callable[[Request], list[Table]]:
    return _plain(Design(name, title, _OUTCOME_AND_FPR, rows))


NAMED = {
    "main": Named(_plain(MAIN)),
    "adaptive": Named(
        _plain(replace(MAIN, name="adaptive", title="The adaptive attack", rows=("attack", "budget", "defense"))),
        lambda entry: entry.run.config["attack"] == "covert-layers",
    ),
    "detection": Named(_plain(*_DETECTION), lambda entry: entry.run.selective),
    "axes": Named(_plain(_AXES), lambda entry: entry.has_axes and entry.attacked),
    "ablation": Named(
        _along("ablation", "FedMAST without one of its parts", "attack", "defense"),
        lambda entry: entry.has_axes,
        across=("defense.ablate", "defense.containment", "defense.history"),
        within=("attack",),
    ),
    "budget": Named(
        _along("budget", "Attackers a round", "attack", "budget", "defense"),
        lambda entry: entry.attacked,
        across=("budget",),
    ),
    "heterogeneity": Named(
        _along("heterogeneity", "Heterogeneity of the clients' data", "attack", "alpha", "defense"),
        lambda entry: entry.run.config["alpha"] is not None,
        across=("alpha",),
    ),
    "datasets": Named(_along("datasets", "Data sets", "dataset", "attack", "defense"), across=("dataset",), within=()),
    "containment": Named(_containment, lambda entry: entry.has_axes),
    "squeeze-pairs": Named(squeeze_pairs, lambda entry: entry.attacked, lambda entry: entry.has_axes),
    "runtime": Named(runtime),
    "stress": Named(stress, lambda entry: entry.attacked, across=("attack",), within=("defense",)),
}
