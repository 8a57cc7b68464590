"""A round's seven axes and their thresholds."""

from dataclasses import dataclass

import numpy as np

from fedmast import robust
from fedmast.columns import BANK, FAMILIES, SQUEEZE_PAIRS, at
from fedmast.history import History
from fedmast.rules import Rules
from fedmast.tracks import Drift

_FAMILIES = [np.array(at(names)) for names in FAMILIES.values()]
_PAIRS = np.array([at(pair) for pair in SQUEEZE_PAIRS])
_ANCHOR_LOST = 100
"""Above this median `d_anchor`, the whole population has left the history."""


@dataclass(frozen=True)
class Axes:
    values: dict[str, np.ndarray]
    """By axis, `[clients]`."""
    thresholds: dict[str, float]
    drivers: dict[str, list[str]]
    """For the axes made of features, the two that gave each client its value, as `a+b`."""
    anchored: np.ndarray | None
    """The bank as the history standardises it, with NaN at 0; None without raw statistics."""
    anchor_on: bool
    """Whether the round is near enough to the history to be judged by it."""

    @property
    def score(self) -> np.ndarray:
        """Each client's largest axis."""
        return np.max(list(self.values.values()), axis=0)

    def above(self, axis: str, times: float = 1) -> np.ndarray:
        """Which clients exceed that multiple of the axis's threshold."""
        return self.values[axis] > times * self.thresholds[axis]


def worst_family(deviations: np.ndarray, known: np.ndarray | None = None) -> tuple[np.ndarray, list[str]]:
    """Each client's largest `top2` within a family, over the `known` features, and the two features behind it."""
    families = _FAMILIES
    if known is not None:
        families = [family[known[family]] for family in _FAMILIES]
    by_family = np.array([robust.top2(deviations[:, family]) for family in families])
    drivers = []
    for row, worst in zip(deviations, by_family.argmax(0), strict=True):
        family = families[worst]
        largest_two = family[np.argsort(-abs(row[family]))[:2]]
        drivers.append("+".join(BANK[feature] for feature in largest_two))
    return by_family.max(0), drivers


def _worst_pair(z: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each client's largest length of a squeeze pair's two z-scores, and that pair."""
    lengths = np.sqrt((z[:, _PAIRS] ** 2).sum(2))
    return lengths.max(1), ["+".join(SQUEEZE_PAIRS[pair]) for pair in lengths.argmax(1)]


def _standardised(values: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    """`[clients, BANK]`, in the history's MADs from its medians. It is 0 where either side has no value."""
    medians, mads = statistics
    return np.nan_to_num((values[:, : len(BANK)] - medians) / mads)


def _history_threshold(values: np.ndarray, k: float) -> float:
    """The limit, tightened by a second one that leaves out the outliers, but to no less than half."""
    first = robust.limit(values, k)
    below = values[values <= first]
    second = robust.limit(below, k) if len(below) >= 3 else first
    return max(min(first, second), first / 2)


def measure_axes(
    table: np.ndarray,
    z: np.ndarray,
    history: History,
    rules: Rules,
    *,
    trajectory: np.ndarray,
    momentum: np.ndarray,
    drift: Drift,
) -> Axes:
    """From a round's features and their z-scores, `[clients, FEATURES]`, and the three axes that `Tracks` gives."""
    values = {axis: np.zeros(len(table)) for axis in ("round", "squeeze", "hist", "anchor")}
    drivers = {}

    # Against the round's other clients.
    if "round" not in rules.ablate:
        values["round"], drivers["round"] = worst_family(z)
    if "squeeze" not in rules.ablate:
        values["squeeze"], drivers["squeeze"] = _worst_pair(z)

    # Against the history.
    uses_history = "history" not in rules.ablate
    anchor_on = uses_history
    anchored = None
    if uses_history and history.z is not None:
        values["hist"], drivers["hist"] = worst_family(_standardised(z, history.z))
    if uses_history and history.raw is not None:
        anchored = _standardised(table, history.raw)
        distances, anchor_drivers = worst_family(anchored, known=~np.isnan(history.raw[0]))
        anchor_on = bool(np.median(distances) <= _ANCHOR_LOST)
        if anchor_on:
            values["anchor"] = distances
            drivers["anchor"] = anchor_drivers

    # Against the client's own past.
    values["traj"] = trajectory
    values["momentum"] = momentum

    thresholds = {axis: robust.limit(value, rules.k) for axis, value in values.items()}
    thresholds["hist"] = _history_threshold(values["hist"], rules.k)
    if "spectral" in rules.ablate:
        drift = Drift(np.zeros(len(table)), threshold=np.inf)
    values["spectral"] = drift.values
    thresholds["spectral"] = drift.threshold
    return Axes(values=values, thresholds=thresholds, drivers=drivers, anchored=anchored, anchor_on=anchor_on)
