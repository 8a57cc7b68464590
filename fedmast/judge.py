"""FedMAST's decision on one round's features, with all that it remembers between rounds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from fedmast import robust
from fedmast.axes import Axes, measure_axes
from fedmast.columns import AXES, SIGNATURE, at
from fedmast.history import History
from fedmast.rules import Rules
from fedmast.selection import QUORUM, select
from fedmast.tracks import Tracks

_LEAST_TO_TRIM = 5
"""Of fewer accepted updates, a trimmed mean would drop none."""


@dataclass(frozen=True)
class Decision:
    reasons: list[str | None]
    """Why each client was rejected; None if it was accepted."""
    policy: str
    events: list[str]
    columns: dict[str, Any]
    """The axes, thresholds, drivers and score, as they are recorded."""

    @property
    def accepted(self) -> np.ndarray:
        return np.array([reason is None for reason in self.reasons])


class Decides(Protocol):
    """The part of a defense that needs only the features, and so can be replayed."""

    measures: ClassVar[tuple[str, ...]]
    """The numeric ones among its decisions' columns."""
    knows_clients: ClassVar[bool]
    """Whether it looks clients up among the history's `clean_clients`."""

    @property
    def history(self) -> History: ...

    def export(self) -> dict[str, Any]:
        """All that it remembers, as a checkpoint holds it."""

    def decide(self, round: int, clients: Sequence[int | str], table: np.ndarray) -> Decision:
        """`table` is `[clients, FEATURES]`, by rising client id."""


@dataclass
class Judge:
    """FedMAST's own `Decides`."""

    rules: Rules
    history: History = field(default_factory=History)
    tracks: Tracks = field(default_factory=Tracks)

    measures: ClassVar[tuple[str, ...]] = ("score", *(f"d_{axis}" for axis in AXES), *(f"t_{axis}" for axis in AXES))
    knows_clients: ClassVar[bool] = False

    def export(self) -> dict[str, Any]:
        return {"history": vars(self.history), "tracks": vars(self.tracks)}

    @classmethod
    def restore(cls, rules: Rules, state: dict[str, Any]) -> Self:
        return cls(rules, History(**state["history"]), Tracks(**state["tracks"]))

    def decide(self, round: int, clients: Sequence[int | str], table: np.ndarray) -> Decision:
        ids = [str(client) for client in clients]
        if len(ids) < QUORUM:
            return _unscored(len(ids), policy="keep", events=["too_few"])

        # Trajectories and drifts advance in warm-up too.
        z = robust.z_scores(table)
        trajectory = self.tracks.trajectory(ids, z, self.rules.trajectory_window)
        drift = self.tracks.drift(ids, table, self.rules)
        if self._is_warming_up(round):
            return _unscored(len(ids), policy="mean", events=[])

        momentum = self.tracks.momentum(ids)
        axes = measure_axes(table, z, self.history, self.rules, trajectory=trajectory, momentum=momentum, drift=drift)
        selection = select(axes, table[:, at(SIGNATURE)], self.history, self.rules.min_accept)
        score = axes.score
        self.tracks.record_scores(ids, score)

        # Quarantine: only the better half of a round without events teaches the history.
        trusted = selection.accepted & (score <= np.median(score))
        if trusted.any() and not selection.events:
            self.history.admit(round, table[trusted], z[trusted], self.rules.window)

        return Decision(
            reasons=[reason or None for reason in selection.reasons],
            policy=self._policy(selection.events, selection.accepted.sum()),
            events=selection.events,
            columns={"score": score} | _axis_columns(axes),
        )

    def _is_warming_up(self, round: int) -> bool:
        has_frozen_history = self.history.frozen and "history" not in self.rules.ablate
        return round <= self.rules.warmup and not has_frozen_history

    def _policy(self, events: list[str], accepted: int) -> str:
        if not events:
            return "mean"
        if "too_few" in events:
            return "keep"
        if self.rules.containment == "trimmed-mean" and accepted < _LEAST_TO_TRIM:
            return "keep"
        return self.rules.containment


def _unscored(clients: int, policy: str, events: list[str]) -> Decision:
    """All are accepted, and every axis reads 0."""
    columns = {"score": 0.0}
    columns |= {f"d_{axis}": 0.0 for axis in AXES}
    columns |= {f"t_{axis}": np.inf for axis in AXES}
    return Decision(reasons=[None] * clients, policy=policy, events=events, columns=columns)


def _axis_columns(axes: Axes) -> dict[str, Any]:
    columns: dict[str, Any] = {f"d_{axis}": values for axis, values in axes.values.items()}
    columns |= {f"t_{axis}": threshold for axis, threshold in axes.thresholds.items()}
    columns |= {f"by_{axis}": drivers for axis, drivers in axes.drivers.items()}
    return columns
