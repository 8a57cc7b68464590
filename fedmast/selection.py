"""From a round's axes to the clients that are accepted, and the events on the way."""

import numpy as np

from fedmast import robust
from fedmast.axes import Axes
from fedmast.history import History

QUORUM = 3
"""With fewer accepted clients, the model is kept."""
_VOTERS = ("round", "squeeze", "hist")


def _rising(values: np.ndarray) -> np.ndarray:
    return np.argsort(values, kind="stable")


def nearer_cluster(points: np.ndarray) -> np.ndarray | None:
    """Split by 2-means. If one real cluster lies clearly nearer the origin than the other, its members."""
    squared = np.array([((points - point) ** 2).sum(1) for point in points])
    centres = points[list(np.unravel_index(squared.argmax(), squared.shape))]
    for _ in range(30):
        first, second = ((points - centres[:, None]) ** 2).sum(2)
        in_first = first <= second
        if in_first.all() or not in_first.any():
            return None
        previous, centres = centres, np.array([points[in_first].mean(0), points[~in_first].mean(0)])
        if (centres == previous).all():
            break
    distances = np.linalg.norm(centres, axis=1)
    if min(in_first.sum(), (~in_first).sum()) < 2 or distances.max() < 1.5 * distances.min():
        return None
    return in_first if distances[0] <= distances[1] else ~in_first


class Selection:
    """Each client's reason for rejection, which is empty while it is accepted."""

    def __init__(self, axes: Axes) -> None:
        self.axes = axes
        votes = np.sum([axes.above(axis) for axis in _VOTERS], axis=0)
        self.flagged = votes >= 2
        self.strong = (votes == 3) & np.any([axes.above(axis, times=2) for axis in _VOTERS], axis=0)
        self.drifting = axes.above("spectral")
        self.reasons = np.full(len(votes), "", object)
        self.reasons[self.strong] = "strong"
        self.reasons[self.drifting] = "drifting"
        self.events: list[str] = []

    @property
    def accepted(self) -> np.ndarray:
        return self.reasons == ""

    def by_cluster(self, nearer: np.ndarray) -> None:
        self.events.append("bisection")
        self.reasons[self.accepted & ~nearer] = "bisection"
        for client in _rising(-self.axes.score):
            if self.flagged[client] and self.accepted[client] and self.accepted.sum() > QUORUM:
                self.reasons[client] = "flagged"

    def by_votes(self, min_accept: int) -> None:
        self.reasons[self.accepted & self.flagged] = "flagged"
        if (missing := min_accept - self.accepted.sum()) > 0:
            self.events.append("rescue")
            order = _rising(self.axes.score)
            self.reasons[order[self.reasons[order] == "flagged"][:missing]] = ""

    def check_inversion(self) -> None:
        """The accepted may be the ones that have left the history, if the attackers are many."""
        anchor, accepted = self.axes.values["anchor"], self.accepted
        enough = accepted.sum() >= QUORUM and (~accepted).sum() >= 2
        if enough and anchor[accepted].mean() > max(10, 1.5 * anchor[~accepted].mean()):
            self._reselect("inversion")

    def check_coalition(self, signatures: np.ndarray, history: History) -> None:
        if history.signature is None or history.signature_rounds < 5 or self.accepted.sum() < QUORUM:
            return
        if 1 - robust.cosine(signatures[self.accepted].mean(0), history.signature) > 0.3:
            self._reselect("coalition")

    def _reselect(self, event: str) -> None:
        self.events.append(event)
        order = _rising(self.axes.values["anchor"])
        self.reasons = np.where(self.axes.above("anchor"), event, "").astype(object)
        self.reasons[order[~self.drifting[order]][:QUORUM]] = ""
        self.reasons[self.drifting] = "drifting"


def select(axes: Axes, signatures: np.ndarray, history: History, min_accept: int) -> Selection:
    selection = Selection(axes)
    nearer = None
    if axes.anchor_on and axes.anchored is not None and len(signatures) >= 5:
        nearer = nearer_cluster(axes.anchored)
    if nearer is None:
        selection.by_votes(min_accept)
    else:
        selection.by_cluster(nearer)
    if axes.anchor_on:
        selection.check_inversion()
        if nearer is None:
            selection.check_coalition(signatures, history)
    if selection.drifting.any():
        selection.events.append("spectral")
    if selection.accepted.sum() < QUORUM:
        selection.events.append("too_few")
    return selection
