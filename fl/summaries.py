"""What a defense or an observer measures of each update alone, so that this need not wait for the whole round."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from fl.allocation import copy_of
from fl.weights import Layout

Summary = Mapping[str, Tensor]
"""Small tensors by name. Every update's summary has the same names and shapes."""
Summarise = Callable[[Tensor, Layout], Summary]
"""From a finite update, `[parameters]`, on any device."""
SentSummary = dict[str, np.ndarray]
"""A summary on its way. Arrays pass between processes much faster than tensors."""


def summary_of(update: Tensor, summarise: Summarise, layout: Layout, device: torch.device) -> SentSummary:
    """`summarise` gets a copy of the host's `update` on the device, and so cannot change what the server receives."""
    own_copy = copy_of(update) if device.type == "cpu" else update.to(device)
    summary = summarise(own_copy, layout)
    if not isinstance(summary, Mapping) or not all(isinstance(value, Tensor) for value in summary.values()):
        raise TypeError("`summarise_update` must return a dict of tensors")
    # Copies, since a view would keep the whole update alive.
    return {name: value.numpy(force=True).copy() for name, value in summary.items()}


def stack_summaries(summaries: Sequence[SentSummary]) -> dict[str, Tensor]:
    """For each name, `[clients, ...]`."""
    shapes = [{name: value.shape for name, value in summary.items()} for summary in summaries]
    if any(other != shapes[0] for other in shapes):
        raise ValueError("`summarise_update` must give the same names and shapes for every update")
    return {name: torch.tensor(np.stack([summary[name] for summary in summaries])) for name in shapes[0]}


@dataclass
class ReadySummaries:
    """Those that came with a round's updates."""

    summarise: Summarise
    updates: Tensor
    """`[clients, parameters]`."""
    summaries: list[SentSummary]
    """One for each row of `updates`."""
    _changes: int = field(init=False)

    def __post_init__(self) -> None:
        self._changes = self.updates._version  # torch counts the changes in place of a tensor and its views

    def are_of(self, summarise: Summarise, updates: Tensor) -> bool:
        """False if a defense has since replaced or changed the updates, as one that wraps another may."""
        return summarise == self.summarise and updates is self.updates and updates._version == self._changes
