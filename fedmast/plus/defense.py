"""`fedmast-plus` as a defense."""

from typing import Self

import torch

from fedmast.defense import Structural
from fedmast.judge import Decision
from fedmast.plus.calibration import LEAST_UPDATES
from fedmast.plus.judge import PlusJudge, PlusRules
from fl.combine import median
from fl.defense import Round, Step
from fl.packing import State
from fl.settings import Setup
from fl.weights import Layout


class FedMastPlus(PlusRules, Structural):
    """Rejects updates whose structure is far from their own client's in clean rounds, at a set false-positive rate."""

    knows_clients = True

    def fit(self, setup: Setup) -> Self:
        if self.records_history and self.history_rounds * setup.clients_per_round < LEAST_UPDATES:
            raise ValueError(f"it needs {LEAST_UPDATES} clean updates to calibrate on: raise history_rounds")
        return super().fit(setup)

    def _judge(self, layout: Layout, state: State) -> PlusJudge:
        return PlusJudge.restore(self, state) if state else PlusJudge.start(self, self._first_history(layout))

    def _step(self, round: Round, decision: Decision) -> Step | None:
        # No feature looks at the buffers, so even a round without events takes their median.
        step = super()._step(round, decision)
        return step and Step(step.update, median(round.buffers[torch.from_numpy(decision.accepted)]))
