"""The three axes that follow a client from one appearance to the next."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fedmast import robust
from fedmast.columns import ENTROPIES, TOP_SVS, TRACKED, at
from fedmast.rules import Rules

_NEWER_WEIGHT = 0.3
_OLDER_WEIGHT = 0.7
"""In the moving averages of a trajectory and of a momentum."""
_LEAST_EARLIER_APPEARANCES = 3
"""Before a client has a trajectory."""
_LEAST_RANKS = 5
"""Before a client has a momentum."""
_LEAST_COMPARED = 3
"""Clients with a value, without which it has no z-scores."""
_LEAST_ACTIVE = 5
"""Clients with a drift in the whole federation, without which it has no threshold."""


class Drift(NamedTuple):
    values: np.ndarray
    """`d_spectral`, `[clients]`."""
    threshold: float


def _traits(series: np.ndarray) -> np.ndarray:
    """The 16 traits of `[appearances, TRACKED]`, whose last row is today's."""
    earlier = series[:-1]
    ages = np.arange(len(earlier) - 1, -1, -1.0)
    weights = _NEWER_WEIGHT * _OLDER_WEIGHT**ages
    weights[0] /= _NEWER_WEIGHT  # the average starts at the oldest value
    surprise = series[-1] - weights @ earlier

    time = np.arange(len(series)) - (len(series) - 1) / 2
    slope = time @ series / (time @ time)
    return np.concatenate([abs(surprise), series.std(0), abs(slope), [_straightness(series)]])


def _straightness(series: np.ndarray) -> float:
    """The mean cosine between successive steps that both have a length; NaN if there are none."""
    steps = np.diff(series, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    cosines = (steps[:-1] * steps[1:]).sum(1) / (lengths[:-1] * lengths[1:] + robust.TINY)
    both_moved = (lengths[:-1] > robust.TINY) & (lengths[1:] > robust.TINY)
    return cosines[both_moved].mean() if both_moved.any() else np.nan


def _usable_z_scores(values: np.ndarray) -> np.ndarray:
    """Of those columns that have enough finite values, and a spread."""
    has_values = np.isfinite(values).sum(0) >= _LEAST_COMPARED
    has_spread = robust.mad(robust.filled(values)) >= robust.TINY
    return robust.z_scores(values[:, has_values & has_spread])


def _add_to_average(averages: dict[str, list[float]], client: str, value: float, decay: float) -> None:
    if client not in averages:
        averages[client] = [value, 1]
        return
    old, count = averages[client]
    averages[client] = [decay * old + (1 - decay) * value, count + 1]


@dataclass
class Tracks:
    trajectories: dict[str, list[list[float]]] = field(default_factory=dict)
    """For each client, the z-scores of the `TRACKED` features at its latest appearances."""
    momenta: dict[str, list[float]] = field(default_factory=dict)
    """For each client, the moving average of its ranks and the count of values behind it."""
    drifts: dict[str, list[float]] = field(default_factory=dict)
    """The same of its spectral scores."""

    def trajectory(self, clients: list[str], z: np.ndarray, window: int) -> np.ndarray:
        """Record today's appearance, and return `d_traj`."""
        traits_by_row = {}
        todays = z[:, at(TRACKED)].tolist()
        for row, client in enumerate(clients):
            earlier = self.trajectories.get(client, [])
            series = [*earlier, todays[row]]
            self.trajectories[client] = series[-window:]
            if len(earlier) >= _LEAST_EARLIER_APPEARANCES:
                traits_by_row[row] = _traits(np.array(series))
        axis = np.zeros(len(clients))
        if len(traits_by_row) >= _LEAST_COMPARED:
            traits = np.array(list(traits_by_row.values()))
            axis[list(traits_by_row)] = robust.top2(robust.z_scores(traits))
        return axis

    def momentum(self, clients: list[str]) -> np.ndarray:
        """`d_momentum`, from the ranks of earlier rounds."""
        momenta, counts = np.array([self.momenta.get(client, [0, 0]) for client in clients], float).T
        seasoned = counts >= _LEAST_RANKS
        axis = np.zeros(len(clients))
        if seasoned.sum() >= _LEAST_COMPARED:
            axis[seasoned] = robust.z_scores(momenta[seasoned]).clip(min=0)
        return axis

    def record_scores(self, clients: list[str], scores: np.ndarray) -> None:
        """A client's rank is the share of the round's scores that are at most its own."""
        ranks = np.searchsorted(np.sort(scores), scores, side="right") / len(scores)
        for client, rank in zip(clients, ranks.tolist(), strict=True):
            _add_to_average(self.momenta, client, rank, decay=_OLDER_WEIGHT)

    def drift(self, clients: list[str], table: np.ndarray, rules: Rules) -> Drift:
        """Record today's appearance, and return `d_spectral` with its threshold."""
        entropies = _usable_z_scores(table[:, at(ENTROPIES)])
        top_svs = _usable_z_scores(table[:, at(TOP_SVS)])
        if entropies.shape[1] >= 2 and top_svs.shape[1] >= 2:
            scores = entropies.mean(1) - top_svs.mean(1)
            for client, score in zip(clients, scores.tolist(), strict=True):
                _add_to_average(self.drifts, client, score, decay=rules.spectral_decay)

        active = {client: drift for client, (drift, seen) in self.drifts.items() if seen >= rules.spectral_appearances}
        threshold = np.inf
        if len(active) >= _LEAST_ACTIVE:
            percentile = float(np.percentile(list(active.values()), rules.spectral_percentile))
            threshold = max(percentile, rules.spectral_floor)
        return Drift(np.array([active.get(client, 0.0) for client in clients]), threshold)
