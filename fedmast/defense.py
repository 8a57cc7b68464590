"""FedMAST as a defense, the recording of its frozen history, and its features under other defenses."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch

from fedmast import history as histories
from fedmast.columns import FEATURES
from fedmast.extraction import extract
from fedmast.history import History
from fedmast.judge import Decides, Decision, Judge
from fedmast.rules import Rules, Source
from fedmast.selection import QUORUM
from fl.combine import median_step, trimmed_step, weighted_step
from fl.defense import Defense, Round, ServerTraining, Step, Verdict
from fl.packing import State
from fl.settings import Setup
from fl.weights import Layout


def feature_table(round: Round, history: History) -> np.ndarray:
    baseline = None if history.baseline is None else torch.from_numpy(history.baseline)
    return extract(round.updates, round.layout, baseline)


def feature_columns(table: np.ndarray) -> dict[str, Any]:
    return dict(zip(FEATURES, table.T, strict=True))


class Structural(Source, Defense):
    """A defense that decides on FedMAST's features, with a history."""

    knows_clients: ClassVar[bool] = False
    """Whether it takes a history's client ids to mean the same clients."""

    def fit(self, setup: Setup) -> Self:
        if setup.clients_per_round < QUORUM:
            raise ValueError(f"FedMAST needs at least {QUORUM} clients a round")
        # With fewer clients than the recorder's min_accept, every round has an event and nothing is admitted.
        if self.records_history and setup.clients_per_round < (least := Rules().min_accept):
            raise ValueError(f'a frozen history needs at least {least} clients a round; else set history = "rolling"')
        admitted = (self.history_rounds - Rules().warmup) * -(-setup.clients_per_round // 2)
        if self.records_history and admitted < histories.LEAST_ADMITTED:
            raise ValueError(f"{self.history_rounds} rounds cannot fill a frozen history: raise history_rounds")
        return self

    @property
    def records_history(self) -> bool:
        """Whether a history must be recorded before the run, and its path then given as `history`."""
        return self.history == "frozen" and self._uses_history

    @property
    def _uses_history(self) -> bool:
        return True

    def server_training(self) -> ServerTraining | None:
        return ServerTraining("clients", 6) if self.baseline == "server-trained" else None

    def _first_history(self, layout: Layout) -> History:
        if self.history == "rolling" or not self._uses_history:
            return History()
        if self.records_history:
            raise ValueError('outside `fedmast run`, history must be "rolling" or the path of a recorded one')
        tensors = {name: torch.tensor(a) for name, a in histories.read_baseline(Path(self.history)).items()}
        if {name: tuple(tensor.shape) for name, tensor in tensors.items()} != dict(layout.params.shapes):
            raise ValueError(f"{self.history} was made for another model")
        return replace(histories.read(Path(self.history)), baseline=layout.params.flatten(tensors).numpy())

    @abstractmethod
    def _judge(self, layout: Layout, state: State) -> Decides: ...

    def first_state(self, layout: Layout) -> State:
        """What it knows before the first round."""
        return self._judge(layout, {}).export()

    def _step(self, round: Round, decision: Decision) -> Step | None:
        accepted = torch.from_numpy(decision.accepted)
        match decision.policy:
            case "mean":
                return weighted_step(round, round.samples * accepted)
            case "median":
                return median_step(round.take(accepted.nonzero()[:, 0]))
            case "trimmed-mean":
                return trimmed_step(round.take(accepted.nonzero()[:, 0]), 0.2)
        return None

    def aggregate(self, round: Round, state: State) -> Verdict:
        judge = self._judge(round.layout, state)
        supplied = round.server_update
        table = feature_table(round, judge.history if supplied is None else History(baseline=supplied.numpy()))
        decision = judge.decide(round.number, round.clients, table)
        step = self._step(round, decision)
        if step and not decision.events:
            judge.history.follow(step.update.numpy())
        state.update(judge.export())
        columns = feature_columns(table) | decision.columns
        return Verdict(
            step,
            torch.from_numpy(decision.accepted),
            decision.policy,
            decision.events,
            decision.reasons,
            columns,
        )


class FedMast(Rules, Structural):
    """Scores the structure of each update on seven axes, and contains suspicious rounds."""

    def fit(self, setup: Setup) -> Self:
        unused = {} if self.records_history else {"history_rounds": Rules().history_rounds}
        return super().fit(setup).model_copy(update=unused)

    @property
    def _uses_history(self) -> bool:
        return "history" not in self.ablate

    def _judge(self, layout: Layout, state: State) -> Judge:
        if state:
            return Judge.restore(self, state)
        return Judge(self, replace(self._first_history(layout), clean=None, clean_clients=[]))


class Recorder(FedMast):
    """FedAvg, watched by a rolling FedMAST that decides nothing and only admits."""

    history: str = "rolling"

    def _step(self, round: Round, decision: Decision) -> Step | None:
        return weighted_step(round, round.samples)

    def aggregate(self, round: Round, state: State) -> Verdict:
        verdict = super().aggregate(round, state)
        history = History(**state["history"])
        history.note_clean(list(map(str, round.clients)), np.column_stack([verdict.columns[name] for name in FEATURES]))
        state["history"] = vars(history)
        note_complete_statistics(state)
        return Verdict(verdict.step, events=verdict.events, columns=verdict.columns)


def note_complete_statistics(state: State) -> None:
    """Rolling statistics can go missing again, so keep the last that were complete."""
    history = state["history"]
    if history["raw"] is not None and history["z"] is not None:
        state["complete"] = {"raw": history["raw"], "z": history["z"]}


def frozen_history(state: State) -> History:
    """What a `Recorder` has gathered."""
    if "complete" not in state:
        raise ValueError(
            "the attack-free rounds admitted too few updates for a frozen history: "
            'raise history_rounds, or set history = "rolling"'
        )
    return History(**state["history"] | state["complete"] | {"frozen": True, "admitted": []})
