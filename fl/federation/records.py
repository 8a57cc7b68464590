"""What is recorded of a round."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fl.federation.messages import EvaluationResult
from fl.training.evaluation import TriggeredCounts


class UpdateRecord(NamedTuple):
    client: int
    """The client that really sent it."""
    alias: int | None
    """The id that the defense saw, in a run whose attackers take new ids."""
    samples: int
    """How many the client really has."""
    malicious: bool
    accepted: bool
    selected: bool
    """Whether it went into the model: accepted, in a round that did not keep the model."""
    reason: str | None
    notes: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class RoundRecord:
    """Round 0, the initial model, has only a hash."""

    round: int
    weights_hash: str
    policy: str | None = None
    events: list[str] = field(default_factory=list)
    kernels: str | None = None
    """Which computed the clients' training, as in `lanes`, `torch` or `lanes+torch`."""
    seconds: dict[str, float] = field(default_factory=dict)
    """Busy time by phase: `train`, `attack`, `defense`, and `logging` for the observer."""
    updates: list[UpdateRecord] = field(default_factory=list)
    observed: dict[str, list[Any]] = field(default_factory=dict)
    """The observer's columns, with a value for each of `updates`."""
    columns: dict[str, list[Any]] = field(default_factory=dict)
    """The defense's own."""


class Measures(NamedTuple):
    """Of a round's model, on the whole test split. Shares are from 0 to 1."""

    mta: float
    asr: float | None
    """None if every test sample has the target's class."""
    asr_floor: float | None
    """For a trigger that changes: its ASR on the last model before the attack began."""
    loss: float
    eval_seconds: float

    @classmethod
    def of(cls, parts: Sequence[EvaluationResult]) -> "Measures":
        samples = sum(part.clean.samples for part in parts)
        return cls(
            mta=sum(part.clean.correct for part in parts) / samples,
            asr=share_fooled([part.triggered for part in parts]),
            asr_floor=share_fooled([part.floor for part in parts if part.floor is not None]),
            loss=sum(part.clean.loss for part in parts) / samples,
            eval_seconds=sum(part.seconds for part in parts),
        )


def share_fooled(parts: Sequence[TriggeredCounts]) -> float | None:
    samples = sum(part.samples for part in parts)
    return sum(part.fooled for part in parts) / samples if samples else None
