"""Settings and steps that several attacks have."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from fl.attack import Attacker
from fl.combine import clip_factors
from fl.settings import Named
from fl.weights import Packing, Weights

Positive = Annotated[float, Field(gt=0)]
Epochs = Annotated[int, Field(ge=1, description="Epochs of poisoned training.")]
Rate = Annotated[Positive, Field(description="Learning rate of the poisoned training.")]
Poison = Annotated[float, Field(gt=0, le=1, description="Poisoned examples in a batch, as a share of the batch size.")]
Scale = Annotated[
    Positive | Named[Literal["replace"]],
    Field(description="Multiplies the update; `replace` is clients a round over attackers a round."),
]
Bound = Annotated[
    Positive | Named[Literal["off", "benign"]],
    Field(description="Project the update to this norm after each epoch; `benign` is that of an honest update."),
]


def scale_factor(scale: float | str, attacker: Attacker, budget: int) -> float:
    return attacker.clients_per_round / budget if isinstance(scale, str) else scale


def honest_model(attacker: Attacker, purpose: str = "honest", member: int | None = None) -> Weights:
    """What a pool member, by default this one, would have sent had it been honest."""
    samples = attacker.pool[attacker.rank if member is None else member % len(attacker.pool)]
    return attacker.train(attacker.benign.draw(attacker.stream.sub(purpose)), purpose, samples=samples)


def honest_norm(attacker: Attacker) -> Tensor:
    return (honest_model(attacker).params - attacker.model.params).norm()


def norm_bound(bound: float | str, attacker: Attacker) -> Tensor | float:
    if isinstance(bound, str):
        return honest_norm(attacker) if bound == "benign" else torch.inf
    return bound


def clip(update: Tensor, bound: Tensor | float) -> Tensor:
    return update * clip_factors(update.norm(), bound)


def clip_each(update: Tensor, reference: Tensor, packing: Packing) -> Tensor:
    """Shrink each tensor of `update` to at most the norm that it has in `reference`."""
    return torch.cat([clip(update[part], reference[part].norm()) for part in packing.slices.values()] or [update])
