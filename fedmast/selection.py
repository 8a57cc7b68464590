"""From a round's axes to the clients that are accepted, and the events on the way."""

import numpy as np

from fedmast import robust
from fedmast.axes import Axes
from fedmast.history import History

QUORUM = 3
"""With fewer accepted clients, the model is kept."""
_VOTERS = ("round", "squeeze", "hist")
_LEAST_TO_BISECT = 5
_MOST_PASSES = 30
_CLEARLY_FARTHER = 1.5
"""How many times farther from the history one group must be than another, for a bisection or an inversion."""
_LEAST_INVERTED_ANCHOR = 10
"""Under this mean `d_anchor`, the accepted have not left the history."""
_LEAST_SIGNATURE_ROUNDS = 5
_COALITION_DISTANCE = 0.3
"""The cosine distance from the history's signature at which the accepted count as a coalition."""


def _rising(values: np.ndarray) -> np.ndarray:
    """The row numbers by rising value. Ties keep the order of the ids."""
    return np.argsort(values, kind="stable")


def _two_means(points: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Which points are in the first cluster, and the two centres. None if a cluster is empty."""
    squared_distances = np.array([((points - point) ** 2).sum(1) for point in points])
    farthest_pair = np.unravel_index(squared_distances.argmax(), squared_distances.shape)
    centres = points[list(farthest_pair)]
    for _ in range(_MOST_PASSES):
        to_first, to_second = ((points - centres[:, None]) ** 2).sum(2)
        in_first = to_first <= to_second
        if in_first.all() or not in_first.any():
            return None
        previous = centres
        centres = np.array([points[in_first].mean(0), points[~in_first].mean(0)])
        if (centres == previous).all():
            break
    return in_first, centres


def nearer_cluster(points: np.ndarray) -> np.ndarray | None:
    """Split by 2-means. If both clusters have two members and one lies clearly nearer the origin, a mask of that."""
    split = _two_means(points)
    if split is None:
        return None
    in_first, centres = split
    if in_first.sum() < 2 or (~in_first).sum() < 2:
        return None
    distances = np.linalg.norm(centres, axis=1)
    if distances.max() < _CLEARLY_FARTHER * distances.min():
        return None
    return in_first if distances[0] <= distances[1] else ~in_first


class Selection:
    """Each client's reason for rejection, which is empty while it is accepted.

    It starts with only the barred rejected: those with strong votes against them, and the drifting.
    """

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
        """Accept the nearer cluster, less as many of its flagged members as the quorum allows."""
        self.events.append("bisection")
        self.reasons[self.accepted & ~nearer] = "bisection"
        for client in _rising(-self.axes.score):
            if self.flagged[client] and self.accepted[client] and self.accepted.sum() > QUORUM:
                self.reasons[client] = "flagged"

    def by_votes(self, min_accept: int) -> None:
        """Reject the flagged. If too few are left, re-admit the flagged with the lowest scores."""
        self.reasons[self.accepted & self.flagged] = "flagged"
        missing = min_accept - self.accepted.sum()
        if missing > 0:
            self.events.append("rescue")
            by_score = _rising(self.axes.score)
            rescuable = by_score[self.reasons[by_score] == "flagged"]
            self.reasons[rescuable[:missing]] = ""

    def check_inversion(self) -> None:
        """Reselect if it is the accepted that have left the history, as happens when the attackers are many."""
        accepted = self.axes.values["anchor"][self.accepted]
        rejected = self.axes.values["anchor"][~self.accepted]
        if len(accepted) < QUORUM or len(rejected) < 2:
            return
        if accepted.mean() > max(_LEAST_INVERTED_ANCHOR, _CLEARLY_FARTHER * rejected.mean()):
            self._reselect("inversion")

    def check_coalition(self, signatures: np.ndarray, history: History) -> None:
        """Reselect if the accepted clients' mean signature has turned away from the history's."""
        if history.signature is None or history.signature_rounds < _LEAST_SIGNATURE_ROUNDS:
            return
        if self.accepted.sum() < QUORUM:
            return
        if 1 - robust.cosine(signatures[self.accepted].mean(0), history.signature) > _COALITION_DISTANCE:
            self._reselect("coalition")

    def _reselect(self, event: str) -> None:
        """Start again by `d_anchor`: accept those within its threshold and at least a quorum, but no drifting one."""
        self.events.append(event)
        self.reasons = np.where(self.axes.above("anchor"), event, "").astype(object)
        by_anchor = _rising(self.axes.values["anchor"])
        not_drifting = by_anchor[~self.drifting[by_anchor]]
        self.reasons[not_drifting[:QUORUM]] = ""
        self.reasons[self.drifting] = "drifting"


def select(axes: Axes, signatures: np.ndarray, history: History, min_accept: int) -> Selection:
    """The round's decision. `signatures` is `[clients, SIGNATURE]`."""
    selection = Selection(axes)
    nearer = None
    if axes.anchor_on and axes.anchored is not None and len(signatures) >= _LEAST_TO_BISECT:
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
