"""The keeper of a pretraining's progress, which is checkpointed by epochs as a run is by rounds."""

import time

import torch
from torch import Tensor

from fl.model import Network
from fl.randomness import Stream
from fl.weights import Weights
from orchestrator.engine.checkpoints import Checkpoints
from orchestrator.engine.task import Opened, Reply, Task
from orchestrator.engine.world import world_of
from orchestrator.store.claims import Claim
from orchestrator.store.folder import MODEL


class Pretrainer:
    def __init__(self, task: Task, claim: Claim) -> None:
        world, self.checkpoints = world_of(task), Checkpoints(task, claim)
        facts = world.data.description.facts
        self.network = Network(world.model, facts.shape, facts.classes)
        if saved := self.checkpoints.load():
            self.epoch, self.weights, self.velocity = (
                saved["epoch"],
                Weights(*saved["model"]),
                saved["velocity"],
            )
        else:
            self.weights = self.network.random_weights(Stream.of(world.federation.pretrain.seed, "pretraining"))
            self.epoch, self.velocity = 0, torch.zeros_like(self.weights.params)

    def opened(self) -> Reply:
        return Reply(Opened(self.epoch, [], self.checkpoints.notice), (self.weights, self.velocity))

    def step(self, progress: tuple[Weights, Tensor]) -> Reply:
        if not torch.cat(progress[0]).isfinite().all():
            raise ValueError(f"pretraining diverged in epoch {self.epoch + 1}: lower pretrain.lr")
        self.epoch += 1
        self.weights, self.velocity = progress
        return self.commit()

    def commit(self, now: bool = False) -> Reply:
        if now or self.checkpoints.due:
            state = {"epoch": self.epoch, "model": list(self.weights), "velocity": self.velocity}
            self.checkpoints.commit(self.epoch, state, {}, time.monotonic())
        return Reply()

    def finish(self) -> Reply:
        self.checkpoints.finish(self.epoch, {MODEL: self.network.serialise(self.weights)})
        return Reply()
