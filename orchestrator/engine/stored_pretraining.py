"""A pretraining's progress, which is checkpointed by epochs as a run is by rounds."""

import time

from fl.federation import pretraining
from fl.training.trainer import TrainingProgress
from fl.weights import Weights
from orchestrator.engine.checkpoints import Checkpoints, ResumePoint
from orchestrator.engine.contexts import context_of, experiment_of
from orchestrator.engine.task import Task
from orchestrator.store.claims import Claim
from orchestrator.store.folder import MODEL


class StoredPretraining:
    def __init__(self, task: Task, claim: Claim) -> None:
        context = context_of(task)
        self.checkpoints, self._network = Checkpoints(task, claim), context.new_network()
        experiment_of(task).check(self._network)
        saved = self.checkpoints.load()
        if saved:
            self.epochs_done, self.progress = (
                saved["epoch"],
                TrainingProgress(Weights(*saved["model"]), saved["velocity"]),
            )
        else:
            self.epochs_done, self.progress = 0, pretraining.untrained(context, self._network)

    def resume_point(self) -> ResumePoint:
        return ResumePoint(self.epochs_done, unevaluated=[], notices=self.checkpoints.notices)

    def record_epoch(self, progress: TrainingProgress) -> None:
        self.epochs_done += 1
        self.progress = progress
        if self.checkpoints.due:
            self.commit()

    def commit(self) -> None:
        state = {
            "epoch": self.epochs_done,
            "model": list(self.progress.weights),
            "velocity": self.progress.optimiser_state,
        }
        self.checkpoints.commit(self.epochs_done, state, files={}, began=time.monotonic())

    def finish(self) -> None:
        self.checkpoints.finish(self.epochs_done, {MODEL: self._network.serialise(self.progress.weights)})
