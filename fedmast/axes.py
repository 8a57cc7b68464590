"""A round's seven axes and their thresholds."""

from dataclasses import dataclass

import numpy as np

from fedmast import robust
from fedmast.columns import BANK, FAMILIES, SQUEEZE_PAIRS, at
from fedmast.history import History
from fedmast.rules import Rules

_FAMILIES = [np.array(at(names)) for names in FAMILIES.values()]
_PAIRS = np.array([at(pair) for pair in SQUEEZE_PAIRS])
_ANCHOR_LOST = 100
"""Above this median `d_anchor`, the whole population has left the history."""


@dataclass(frozen=True)
class Axes:
    values: dict[str, np.ndarray]
    thresholds: dict[str, float]
    drivers: dict[str, list[str]]
    """For the axes made of features, the two that gave each client its value, as `a+b`."""
    anchored: np.ndarray | None
    """The bank as the history standardises it, with NaN at 0; None without raw statistics."""
    anchor_on: bool

    @property
    def score(self) -> np.ndarray:
        return np.max(list(self.values.values()), axis=0)

    def above(self, axis: str, times: float = 1) -> np.ndarray:
        return self.values[axis] > times * self.thresholds[axis]


def worst_family(deviations: np.ndarray, known: np.ndarray | None = None) -> tuple[np.ndarray, list[str]]:
    """Each client's largest `top2` within a family, over the `known` features, and the features behind it."""
    families = _FAMILIES if known is None else [family[known[family]] for family in _FAMILIES]
    values = np.array([robust.top2(deviations[:, family]) for family in families])
    drivers = [
        "+".join(BANK[feature] for feature in families[worst][np.argsort(-abs(row[families[worst]]))[:2]])
        for row, worst in zip(deviations, values.argmax(0), strict=True)
    ]
    return values.max(0), drivers


def _standardised(values: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    return np.nan_to_num((values[:, : len(BANK)] - statistics[0]) / statistics[1])


def _history_threshold(values: np.ndarray, k: float) -> float:
    first = robust.limit(values, k)
    below = values[values <= first]
    second = robust.limit(below, k) if len(below) >= 3 else first
    return max(min(first, second), first / 2)


def measure(
    table: np.ndarray,
    z: np.ndarray,
    history: History,
    tracked: tuple[np.ndarray, np.ndarray],
    drift: tuple[np.ndarray, float],
    rules: Rules,
) -> Axes:
    """`tracked` is `d_traj` and `d_momentum`; `drift` is `d_spectral` and its threshold."""
    values = {axis: np.zeros(len(table)) for axis in ("round", "squeeze", "hist", "anchor")}
    drivers, anchored, anchor_on = {}, None, "history" not in rules.ablate
    if "round" not in rules.ablate:
        values["round"], drivers["round"] = worst_family(z)
    if "squeeze" not in rules.ablate:
        pairs = np.sqrt((z[:, _PAIRS] ** 2).sum(2))
        values["squeeze"], drivers["squeeze"] = (
            pairs.max(1),
            ["+".join(SQUEEZE_PAIRS[p]) for p in pairs.argmax(1)],
        )
    if anchor_on and history.z is not None:
        values["hist"], drivers["hist"] = worst_family(_standardised(z, history.z))
    if anchor_on and history.raw is not None:
        anchored = _standardised(table, history.raw)
        distance, behind = worst_family(anchored, ~np.isnan(history.raw[0]))
        if anchor_on := bool(np.median(distance) <= _ANCHOR_LOST):
            values["anchor"], drivers["anchor"] = distance, behind
    values["traj"], values["momentum"] = tracked

    thresholds = {axis: robust.limit(value, rules.k) for axis, value in values.items()}
    thresholds["hist"] = _history_threshold(values["hist"], rules.k)
    values["spectral"], thresholds["spectral"] = (np.zeros(len(table)), np.inf) if "spectral" in rules.ablate else drift
    return Axes(values, thresholds, drivers, anchored, anchor_on)
