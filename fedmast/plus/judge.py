"""The decision of `fedmast-plus` on one round's features."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from fedmast.history import History
from fedmast.judge import Decision, Judge
from fedmast.plus.calibration import LEAST_UPDATES, TRAITS, Calibration
from fedmast.rules import Rules, Source
from fedmast.selection import QUORUM


class PlusRules(Source):
    fpr: float = Field(0.05, gt=0, le=0.5)
    """The share of the history's own clean updates that would be rejected."""
    adaptation: float = Field(0.2, ge=0, le=1)
    """How fast the centre follows the accepted updates as training goes on."""


@dataclass
class PlusJudge:
    rules: PlusRules
    opening: Judge
    """Holds the history. Without a frozen one it also decides the first rounds, which then serve as clean."""
    drift: np.ndarray = field(default_factory=lambda: np.zeros(len(TRAITS)))

    measures: ClassVar[tuple[str, ...]] = ("distance", "t_distance")
    knows_clients: ClassVar[bool] = True

    @classmethod
    def start(cls, rules: PlusRules, history: History) -> Self:
        if history.frozen and len(history.clean_clients) < LEAST_UPDATES:
            raise ValueError(f"fedmast-plus needs a history with at least {LEAST_UPDATES} clean updates in it")
        return cls(rules, Judge(Rules(), history))

    @classmethod
    def restore(cls, rules: PlusRules, state: dict[str, Any]) -> Self:
        return cls(rules, Judge.restore(Rules(), state), state["drift"])

    def export(self) -> dict[str, Any]:
        return self.opening.export() | {"drift": self.drift}

    @property
    def history(self) -> History:
        return self.opening.history

    def decide(self, round: int, clients: Sequence[int | str], table: np.ndarray) -> Decision:
        history, ids = self.history, [str(client) for client in clients]
        learning = round <= self.rules.history_rounds or len(history.clean_clients) < LEAST_UPDATES
        if len(ids) < QUORUM or (learning and not history.frozen):
            decision = self.opening.decide(round, clients, table)
            if learning and not history.frozen:
                history.note_clean(ids, table)
            return replace(decision, columns={})

        assert history.clean is not None
        calibration = Calibration.fit(history.clean_clients, history.clean)
        residuals = calibration.residuals(ids, table) - self.drift
        known = np.array([client in calibration.habits for client in ids])
        clouds = (calibration.known, calibration.strangers)
        distances = np.where(known, *(cloud.distance(residuals) for cloud in clouds))
        limits = np.where(known, *(cloud.distance_limit(self.rules.fpr) for cloud in clouds))
        accepted = distances <= limits

        # If most are rejected the federation may have moved, so the nearer half leads the centre after it.
        half = np.argsort(distances, kind="stable")[: (len(ids) + 1) // 2]
        leaders = accepted if 2 * accepted.sum() > len(ids) else half
        self.drift = self.drift + self.rules.adaptation * np.median(residuals[leaders].clip(-6, 6), axis=0)

        events = ["outliers"] * (not accepted.all()) + ["too_few"] * int(accepted.sum() < QUORUM)
        policy = "keep" if "too_few" in events else "median" if events else "mean"
        drivers = ["+".join(TRAITS[trait] for trait in np.argsort(-abs(row))[:2]) for row in residuals]
        columns = {"distance": distances, "t_distance": limits, "by_distance": drivers}
        return Decision([None if ok else "outlier" for ok in accepted], policy, events, columns)
