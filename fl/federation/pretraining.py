"""Central training on the whole training split, an epoch at a time, for `init = "pretrained"`."""

import math
from dataclasses import dataclass

import numpy as np

from fl.federation.context import RunContext
from fl.model import Network
from fl.randomness import Stream
from fl.training.learner import Learner
from fl.training.trainer import Training, TrainingProgress


def _stream(context: RunContext) -> Stream:
    return Stream.of(context.federation.pretrain.seed, "pretraining")


def untrained(context: RunContext, network: Network) -> TrainingProgress:
    """Where the first epoch starts."""
    return TrainingProgress(network.random_weights(_stream(context)))


def epochs(context: RunContext) -> int:
    """How many are begun before `max_steps` is reached."""
    recipe, samples = context.federation.pretrain.recipe, len(context.data.train.labels)
    return math.ceil(recipe.steps(samples) / recipe.steps_an_epoch(samples))


@dataclass(frozen=True)
class PretrainingJob:
    epoch: int
    """From 0."""

    @property
    def title(self) -> str:
        return f"epoch {self.epoch + 1} of pretraining"

    def cost(self, context: RunContext) -> float:
        return len(context.data.train.labels)

    def run(self, context: RunContext, learner: Learner, given: TrainingProgress) -> TrainingProgress:
        everything = np.arange(len(learner.labels))
        training = Training(given.weights, everything, context.federation.pretrain.recipe, _stream(context))
        weights, optimiser_state = learner.trainer.train_epoch(training, self.epoch, given.optimiser_state)
        if not weights.is_finite():
            raise ValueError(f"pretraining diverged in epoch {self.epoch + 1}: lower pretrain.lr")
        assert optimiser_state is not None
        return TrainingProgress(weights.to("cpu"), optimiser_state.cpu())
