"""What a defense is given, what it gives back, and the checks that stand around every defense."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fl.packing import State
from fl.randomness import Stream
from fl.settings import Component
from fl.weights import Layout, Weights


class ServerTraining(NamedTuple):
    """Training that a defense asks the server to do each round, with the benign recipe."""

    data: Literal["clients", "own"]
    """On `amount` clients' data, or on `amount` clean examples that no client trains on."""
    amount: int


@dataclass(frozen=True)
class Round:
    """A round's updates, on the host and all finite. Nothing here tells who is malicious."""

    number: int
    clients: list[int]
    samples: Tensor
    """The sample counts that the clients claim, `[clients]`."""
    updates: Tensor
    """`[clients, parameters]`."""
    buffers: Tensor
    """The clients' float buffers, `[clients, buffers]`."""
    layout: Layout
    stream: Stream
    model: Weights | None = None
    """The global model, for a defense with `needs_model`."""
    respond: Callable[[Weights, Stream, int], Tensor] | None = None
    """For a defense with `needs_model`: any weights' logits on that many images of noise."""
    server_update: Tensor | None = None
    """The mean update from the defense's `server_training`."""

    def __len__(self) -> int:
        return len(self.clients)

    def take(self, rows: Tensor) -> "Round":
        """The round of only those rows, in that order."""
        clients = [self.clients[row] for row in rows.tolist()]
        return replace(
            self,
            clients=clients,
            samples=self.samples[rows],
            updates=self.updates[rows],
            buffers=self.buffers[rows],
        )


class Step(NamedTuple):
    """How the global model changes."""

    update: Tensor
    """Added to the parameters."""
    buffers: Tensor
    """Replace the float buffers."""


@dataclass(frozen=True)
class Verdict:
    step: Step | None
    """None keeps the model."""
    accepted: Tensor | None = None
    """`[clients]` booleans; None accepts all."""
    policy: str = "mean"
    events: Sequence[str] = ()
    reasons: Sequence[str | None] | None = None
    """Why, for each client. Unless given, a rejected client's is `rejected`."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """More columns for `updates.parquet`: numbers or text, one for each client or one for all."""


class Defense(Component):
    selective: ClassVar[bool] = True
    """False for a rule that picks nobody out, such as a mean: it has no recall or FPR."""
    needs_model: ClassVar[bool] = False

    def server_training(self) -> ServerTraining | None:
        return None

    @abstractmethod
    def aggregate(self, round: Round, state: State) -> Verdict:
        """Decide on one or more updates. `state` starts empty; changes to it are checkpointed."""


@dataclass(frozen=True)
class Ruling:
    """A verdict as it is applied and recorded, with an entry for every client of the round."""

    model: Weights
    applied: Tensor | None
    """The update that went into the model; None if it was kept."""
    policy: str
    events: list[str]
    accepted: list[bool]
    reasons: list[str | None]
    columns: dict[str, list[Any]]


def finite_rows(round: Round) -> Tensor:
    """The rows without NaN or infinity, by rising client id."""
    # A row's extremes are finite exactly when all of it is, and they cost no temporary copy.
    extremes = [t for part in (round.updates, round.buffers) if part.shape[1] for t in (part.amin(1), part.amax(1))]
    by_id = torch.tensor(sorted(range(len(round)), key=round.clients.__getitem__))
    return by_id[torch.stack(extremes).isfinite().all(0)[by_id]]


def spread(values: Any, rows: Tensor, count: int, missing: Any = None) -> list[Any]:
    """Values for `rows`, or one value for all of them, as a list over `count` clients."""
    values = values.tolist() if isinstance(values, Tensor | np.ndarray | np.generic) else values
    values = values if isinstance(values, list | tuple) else [values] * len(rows)
    if len(values) != len(rows):
        raise ValueError(f"the defense gave {len(values)} values for {len(rows)} clients")
    by_row = dict(zip(rows.tolist(), values, strict=True))
    return [by_row.get(row, missing) for row in range(count)]


def rule(defense: Defense, round: Round, model: Weights, state: State) -> Ruling:
    """Ask the defense, and apply its verdict.

    Whatever the defense, updates that are not finite are rejected unseen, the rest come in the order of
    their ids, and the global model stays finite.
    """
    rows = finite_rows(round)
    screened = round if rows.tolist() == list(range(len(round))) else round.take(rows)
    if defense.needs_model:
        screened = replace(screened, model=Weights(model.params.clone(), model.buffers.clone()))
    else:
        screened = replace(screened, model=None, respond=None)
    verdict = defense.aggregate(screened, state) if len(rows) else Verdict(None, events=["too_few"])

    events, applied = list(verdict.events), None
    if verdict.step is not None:
        update, buffers = (part.float() for part in verdict.step)
        if (update.shape, buffers.shape) != (model.params.shape, model.buffers.shape):
            raise ValueError("the defense's step does not have the shape of the model")
        stepped = Weights(model.params + update, buffers.clone())
        if torch.cat(stepped).isfinite().all():
            model, applied = stepped, update.clone()
        else:
            events.append("overflow")

    accepted = [
        bool(a) for a in spread(True if verdict.accepted is None else verdict.accepted, rows, len(round), False)
    ]
    reasons = spread(verdict.reasons, rows, len(round), "non-finite")
    return Ruling(
        model,
        applied,
        "keep" if applied is None else verdict.policy,
        events,
        accepted,
        [reason or (None if ok else "rejected") for reason, ok in zip(reasons, accepted, strict=True)],
        {name: spread(values, rows, len(round)) for name, values in verdict.columns.items()},
    )
