"""The three axes that follow a client from one appearance to the next."""

from dataclasses import dataclass, field

import numpy as np

from fedmast import robust
from fedmast.columns import ENTROPIES, TOP_SVS, TRACKED, at
from fedmast.rules import Rules


def _traits(series: np.ndarray) -> np.ndarray:
    """The 16 traits of `[appearances, TRACKED]`, whose last row is today's."""
    weights = 0.3 * 0.7 ** np.arange(len(series) - 2, -1, -1.0)
    weights[0] /= 0.3
    time = np.arange(len(series)) - (len(series) - 1) / 2
    steps = np.diff(series, axis=0)
    lengths = np.linalg.norm(steps, axis=1)
    moving = (lengths[:-1] > robust.TINY) & (lengths[1:] > robust.TINY)
    turns = ((steps[:-1] * steps[1:]).sum(1) / (lengths[:-1] * lengths[1:] + robust.TINY))[moving]
    surprise, slope = series[-1] - weights @ series[:-1], time @ series / (time @ time)
    return np.concatenate([abs(surprise), series.std(0), abs(slope), [turns.mean() if len(turns) else np.nan]])


def _advance(averages: dict[str, list[float]], client: str, value: float, decay: float) -> None:
    old, count = averages.get(client, (value, 0))
    averages[client] = [decay * old + (1 - decay) * value if count else value, count + 1]


@dataclass
class Tracks:
    trajectories: dict[str, list[list[float]]] = field(default_factory=dict)
    momenta: dict[str, list[float]] = field(default_factory=dict)
    """For each client, its moving average and the count of values behind it."""
    drifts: dict[str, list[float]] = field(default_factory=dict)
    """Likewise."""

    def trajectory(self, clients: list[str], z: np.ndarray, window: int) -> np.ndarray:
        """Record today's appearance, and give `d_traj`."""
        traits = {}
        for row, (client, today) in enumerate(zip(clients, z[:, at(TRACKED)].tolist(), strict=True)):
            series = [*self.trajectories.get(client, []), today]
            self.trajectories[client] = series[-window:]
            if len(series) > 3:
                traits[row] = _traits(np.array(series))
        axis = np.zeros(len(clients))
        if len(traits) >= 3:
            axis[list(traits)] = robust.top2(robust.z_scores(np.array(list(traits.values()))))
        return axis

    def momentum(self, clients: list[str]) -> np.ndarray:
        momenta, ranks = np.array([self.momenta.get(client, [0, 0]) for client in clients], float).T
        axis = np.zeros(len(clients))
        if (seasoned := ranks >= 5).sum() >= 3:
            axis[seasoned] = robust.z_scores(momenta[seasoned]).clip(min=0)
        return axis

    def record_scores(self, clients: list[str], scores: np.ndarray) -> None:
        ranks = np.searchsorted(np.sort(scores), scores, side="right") / len(scores)
        for client, rank in zip(clients, ranks.tolist(), strict=True):
            _advance(self.momenta, client, rank, 0.7)

    def drift(self, clients: list[str], table: np.ndarray, rules: Rules) -> tuple[np.ndarray, float]:
        """Record today's appearance, and give `d_spectral` and its threshold."""
        kinds = []
        for names in (ENTROPIES, TOP_SVS):
            values = table[:, at(names)]
            usable = (np.isfinite(values).sum(0) >= 3) & (robust.mad(robust.filled(values)) >= robust.TINY)
            kinds.append(robust.z_scores(values[:, usable]))
        if all(kind.shape[1] >= 2 for kind in kinds):
            for client, signed in zip(clients, (kinds[0].mean(1) - kinds[1].mean(1)).tolist(), strict=True):
                _advance(self.drifts, client, signed, rules.spectral_decay)
        active = {client: drift for client, (drift, seen) in self.drifts.items() if seen >= rules.spectral_appearances}
        threshold = np.inf
        if len(active) >= 5:
            threshold = max(
                float(np.percentile(list(active.values()), rules.spectral_percentile)), rules.spectral_floor
            )
        return np.array([active.get(client, 0.0) for client in clients]), threshold
