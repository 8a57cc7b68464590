"""Logging FedMAST's features under another defense."""

from typing import Any

from torch import Tensor

from fedmast.defense import feature_columns, feature_table, moved_baseline
from fedmast.summary import summarise
from fl.defense import Round
from fl.packing import State
from fl.summaries import Summary
from fl.weights import Layout


class FeatureLog:
    """An `fl.federation.observer.Observer`. Its baseline update follows every change of the global model."""

    def summarise_update(self, update: Tensor, layout: Layout) -> Summary:
        return summarise(update, layout)

    def columns(self, round: Round, state: State) -> dict[str, Any]:
        summaries = round.summaries(self.summarise_update)
        return feature_columns(feature_table(round, state.get("baseline"), summaries))

    def note_change(self, applied: Tensor, state: State) -> None:
        state["baseline"] = moved_baseline(state.get("baseline"), applied)
