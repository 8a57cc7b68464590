"""Measuring a run's updates without any say in it."""

from collections.abc import Mapping
from typing import Any, Protocol

from torch import Tensor

from fl.defense import Round
from fl.packing import State
from fl.summaries import Summary
from fl.weights import Layout


class Observer(Protocol):
    """Its `state` starts empty, and is checkpointed. It is itself sent to the jobs, so it holds nothing large."""

    def summarise_update(self, update: Tensor, layout: Layout) -> Summary:
        """As `Defense.summarise_update`."""

    def columns(self, round: Round, state: State) -> Mapping[str, Any]:
        """Values for each client, by name. It sees the round's finite updates before the defense does."""

    def note_change(self, applied: Tensor, state: State) -> None:
        """The parameters of the global model have changed by that much."""
