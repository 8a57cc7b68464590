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
LARGEST_RESIDUAL = 6
"""In spreads. Whatever is learned from residuals clips them to this, so that one outlier teaches little."""


def traits(table: np.ndarray) -> np.ndarray:
    """`[clients, TRAITS]` on scales where honest values are about normal. Stage norms count as shares of the whole."""
    logs = np.log(table[:, at(("norm", "layer4_peak", *SIGNATURE))].clip(min=1e-30))
    log_norm = logs[:, :1]
    logs[:, 2:] -= log_norm
    return np.hstack([logs, np.arcsinh(table[:, at(_SKEWED)]), table[:, at(_PLAIN)]])


@dataclass(frozen=True)
class Cloud:
    """The residuals of the clean updates, `[updates, TRAITS]`, and the inverse of their covariance."""

    residuals: np.ndarray
    precision: np.ndarray

    @classmethod
    def fit(cls, residuals: np.ndarray) -> Self:
        covariance = np.cov(residuals.clip(-LARGEST_RESIDUAL, LARGEST_RESIDUAL).T)
        # Several traits nearly repeat each other. Unshrunk, the smallest drift between them would count as huge.
        shrunk = 0.9 * covariance + np.diag(0.1 * covariance.diagonal() + 1e-3)
        return cls(residuals, np.linalg.inv(shrunk))

    def distance(self, residuals: np.ndarray) -> np.ndarray:
        """Each row's Mahalanobis distance, scaled so that a clean update's is about 1."""
        return np.sqrt((residuals @ self.precision * residuals).sum(1) / len(TRAITS))

    def distance_limit(self, rate: float) -> float:
        """The distance that a share `rate` of the clean updates exceed."""
        # The metric was fitted to these very points, so each is measured as if it had been left out.
        own = self.distance(self.residuals)
        leverage = len(TRAITS) * own**2 / len(own)
        left_out = own / np.sqrt((1 - leverage).clip(min=0.25))
        return float(np.quantile(left_out, 1 - rate, method="weibull"))


@dataclass(frozen=True)
class Calibration:
    centre: np.ndarray
    spread: np.ndarray
    """With `centre`, each trait's median and MAD over the clean updates."""
    habits: dict[str, np.ndarray]
    """How each client of the clean rounds differs from the rest, as far as its appearances there show."""
    known: Cloud
    """For those clients, once their habit is taken off."""
    strangers: Cloud
    """For any other client."""

    @classmethod
    def fit(cls, clients: list[str], table: np.ndarray) -> Self:
        """From the clean updates' features, `[updates, FEATURES]`, and who sent each."""
        values = traits(table)
        centre = np.nan_to_num(robust.median(values))
        spread = np.nan_to_num(robust.mad(values)).clip(min=1e-6)
        z = np.nan_to_num((values - centre) / spread).clip(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)

        ids, sender, appearances = np.unique(clients, return_inverse=True, return_counts=True)
        sums = np.zeros((len(ids), len(TRAITS)))
        np.add.at(sums, sender, z)
        client_means = sums / appearances[:, None]
        prior = _prior_appearances(z, client_means[sender], clients=len(ids))
        habits = sums / (appearances[:, None] + prior)
        # Each clean update is held against the habit that its client's other updates show, as a new one will be.
        habits_without_it = (sums[sender] - z) / (appearances[sender, None] - 1 + prior)
        return cls(
            centre=centre,
            spread=spread,
            habits=dict(zip(ids.tolist(), habits, strict=True)),
            known=Cloud.fit(z - habits_without_it),
            strangers=Cloud.fit(z),
        )

    def residuals(self, clients: list[str], table: np.ndarray) -> np.ndarray:
        """`[clients, TRAITS]`: how far each update is from its client's habit, in spreads."""
        z = np.nan_to_num((traits(table) - self.centre) / self.spread).clip(-1e3, 1e3)
        no_habit = np.zeros(len(TRAITS))
        return z - np.array([self.habits.get(client, no_habit) for client in clients])


def _prior_appearances(z: np.ndarray, own_means: np.ndarray, clients: int) -> np.ndarray | float:
    """For each trait, as how many appearances the guess counts that a client has no habit.

    A habit is trusted as far as clients differ more from each other than from themselves, and not at all if no
    client came twice.
    """
    repeats = len(z) - clients
    if repeats == 0:
        return np.inf
    within = ((z - own_means) ** 2).sum(0) / repeats
    between = z.var(0) - within
    return within.clip(min=1e-3) / between.clip(min=1e-3)
