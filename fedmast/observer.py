"""Logging FedMAST's features under another defense."""

from typing import Any

from torch import Tensor

from fedmast.defense import feature_columns, feature_table
from fedmast.history import moving_average
from fl.defense import Round
from fl.packing import State


class FeatureLog:
    """An `fl.federation.observer.Observer`. Its baseline update follows every change of the global model."""

    def columns(self, round: Round, state: State) -> dict[str, Any]:
        return feature_columns(feature_table(round, state.get("baseline")))

    def note_change(self, applied: Tensor, state: State) -> None:
        state["baseline"] = moving_average(state.get("baseline"), applied.numpy())
