"""FedMAST's decision on one round's features, with all that it remembers between rounds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from fedmast import robust
from fedmast.axes import measure
from fedmast.columns import AXES, SIGNATURE, at
from fedmast.history import History
from fedmast.rules import Rules
from fedmast.selection import QUORUM, select
from fedmast.tracks import Tracks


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

    def export(self) -> dict[str, Any]: ...

    def decide(self, round: int, clients: Sequence[int | str], table: np.ndarray) -> Decision: ...


@dataclass
class Judge:
    rules: Rules
    history: History = field(default_factory=History)
    tracks: Tracks = field(default_factory=Tracks)

    measures: ClassVar[tuple[str, ...]] = ("score", *(f"{prefix}_{axis}" for prefix in "dt" for axis in AXES))
    knows_clients: ClassVar[bool] = False

    def export(self) -> dict[str, Any]:
        return {"history": vars(self.history), "tracks": vars(self.tracks)}

    @classmethod
    def restore(cls, rules: Rules, state: dict[str, Any]) -> Self:
        return cls(rules, History(**state["history"]), Tracks(**state["tracks"]))

    def decide(self, round: int, clients: Sequence[int | str], table: np.ndarray) -> Decision:
        """`table` is `[clients, FEATURES]`, by rising client id."""
        rules, history, ids = self.rules, self.history, [str(client) for client in clients]
        unscored = {"score": 0.0} | {f"d_{axis}": 0.0 for axis in AXES} | {f"t_{axis}": np.inf for axis in AXES}
        if len(ids) < QUORUM:
            return Decision([None] * len(ids), "keep", ["too_few"], unscored)
        z = robust.z_scores(table)
        trajectory = self.tracks.trajectory(ids, z, rules.trajectory_window)
        drift = self.tracks.drift(ids, table, rules)
        if round <= rules.warmup and (not history.frozen or "history" in rules.ablate):
            return Decision([None] * len(ids), "mean", [], unscored)

        axes = measure(table, z, history, (trajectory, self.tracks.momentum(ids)), drift, rules)
        selection = select(axes, table[:, at(SIGNATURE)], history, rules.min_accept)
        score = axes.score
        self.tracks.record_scores(ids, score)
        trusted = selection.accepted & (score <= np.median(score))
        if trusted.any() and not selection.events:
            history.admit(round, table[trusted], z[trusted], rules.window)

        columns: dict[str, Any] = {"score": score}
        for prefix, by_axis in (("d", axes.values), ("t", axes.thresholds), ("by", axes.drivers)):
            columns |= {f"{prefix}_{axis}": values for axis, values in by_axis.items()}
        policy = self._policy(selection.events, selection.accepted.sum())
        return Decision([reason or None for reason in selection.reasons], policy, selection.events, columns)

    def _policy(self, events: list[str], accepted: int) -> str:
        if not events:
            return "mean"
        too_few = "too_few" in events or (self.rules.containment == "trimmed-mean" and accepted < 5)
        return "keep" if too_few else self.rules.containment
