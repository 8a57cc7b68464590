"""`fedmast-plus` as a defense."""

from typing import Self

import torch

from fedmast.defense import Structural
from fedmast.history import History
from fedmast.judge import Decision
from fedmast.plus.calibration import LEAST_UPDATES
from fedmast.plus.judge import PlusJudge, PlusRules
from fl.combine import median
from fl.defense import Round, Step
from fl.packing import State
from fl.settings import Setup


class FedMastPlus(PlusRules, Structural):
    """Rejects updates whose structure is far from their own client's in clean rounds, at a set false-positive rate."""

    knows_clients = True

    def fit(self, setup: Setup) -> Self:
        if self.records_history and self.history_rounds * setup.clients_per_round < LEAST_UPDATES:
            raise ValueError(f"it needs {LEAST_UPDATES} clean updates to calibrate on: raise history_rounds")
        return super().fit(setup)

    def _new_judge(self, history: History) -> PlusJudge:
        return PlusJudge.start(self, history)

    def _restore_judge(self, state: State) -> PlusJudge:
        return PlusJudge.restore(self, state)

    def _step(self, round: Round, decision: Decision) -> Step | None:
        # No feature looks at the buffers, so even a round without events takes their median.
        step = super()._step(round, decision)
        if step is None:
            return None
        return Step(step.update, median(round.buffers[torch.from_numpy(decision.accepted)]))
