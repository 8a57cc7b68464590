"""What honest updates look like, and how far they stray, fitted to attack-free rounds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedmast import robust
from fedmast.columns import ENTROPIES, SIGNATURE, TOP_SVS, at

_PLAIN = (
    "cos_to_baseline",
    "head_sign_agreement",
    "head_entropy",
    "head_top_sv",
    "class_entropy",
    *TOP_SVS,
    *ENTROPIES,
)
_SKEWED = ("layer4_skewness", "layer3_kurtosis", "backbone_kurtosis")
TRAITS = ("norm", "layer4_peak", *SIGNATURE, *_SKEWED, *_PLAIN)
"""The features that do not depend on the round's other updates, so that an attacker cannot make others look odd."""
LEAST_UPDATES = 3 * len(TRAITS)


def traits(table: np.ndarray) -> np.ndarray:
    """`[clients, TRAITS]` on scales where honest values are about normal. Stage norms count as shares of the whole."""
    logs = np.log(table[:, at(("norm", "layer4_peak", *SIGNATURE))].clip(min=1e-30))
    logs[:, 2:] -= logs[:, :1]
    return np.hstack([logs, np.arcsinh(table[:, at(_SKEWED)]), table[:, at(_PLAIN)]])


@dataclass(frozen=True)
class Cloud:
    """Clean residuals, with the metric in which they are round."""

    residuals: np.ndarray
    precision: np.ndarray

    @classmethod
    def fit(cls, residuals: np.ndarray) -> Self:
        covariance = np.cov(residuals.clip(-6, 6).T)
        # Several traits nearly repeat each other. Unshrunk, the smallest drift between them would count as huge.
        return cls(residuals, np.linalg.inv(0.9 * covariance + np.diag(0.1 * covariance.diagonal() + 1e-3)))

    def distance(self, residuals: np.ndarray) -> np.ndarray:
        return np.sqrt((residuals @ self.precision * residuals).sum(1) / len(TRAITS))

    def distance_limit(self, rate: float) -> float:
        # The metric was fitted to these very points, so each is measured as if it had been left out.
        own = self.distance(self.residuals)
        left_out = own / np.sqrt((1 - len(TRAITS) * own**2 / len(own)).clip(min=0.25))
        return float(np.quantile(left_out, 1 - rate, method="weibull"))


@dataclass(frozen=True)
class Calibration:
    centre: np.ndarray
    spread: np.ndarray
    habits: dict[str, np.ndarray]
    """How each client of the clean rounds differs from the rest, as far as its appearances there show."""
    known: Cloud
    """For those clients, once their habit is taken off."""
    strangers: Cloud

    @classmethod
    def fit(cls, clients: list[str], table: np.ndarray) -> Self:
        values = traits(table)
        centre = np.nan_to_num(robust.median(values))
        spread = np.nan_to_num(robust.mad(values)).clip(min=1e-6)
        z = np.nan_to_num((values - centre) / spread).clip(-6, 6)
        ids, who, counts = np.unique(clients, return_inverse=True, return_counts=True)
        sums = np.zeros((len(ids), len(TRAITS)))
        np.add.at(sums, who, z)
        within = ((z - (sums / counts[:, None])[who]) ** 2).sum(0) / max(1, len(z) - len(ids))
        # A habit is trusted as far as clients differ more from each other than from themselves.
        prior = within.clip(min=1e-3) / (z.var(0) - within).clip(min=1e-3) if len(z) > len(ids) else np.inf
        left_out = z - (sums[who] - z) / (counts[who, None] - 1 + prior)
        habits = dict(zip(ids.tolist(), sums / (counts[:, None] + prior), strict=True))
        return cls(centre, spread, habits, Cloud.fit(left_out), Cloud.fit(z))

    def residuals(self, clients: list[str], table: np.ndarray) -> np.ndarray:
        z = np.nan_to_num((traits(table) - self.centre) / self.spread).clip(-1e3, 1e3)
        return z - np.array([self.habits.get(client, np.zeros(len(TRAITS))) for client in clients])
