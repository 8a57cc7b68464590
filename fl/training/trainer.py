"""Whole trainings, from their steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fl.data.dataset import Dataset
from fl.randomness import Stream
from fl.recipes import Recipe
from fl.training.placed import PlacedNetwork
from fl.training.step import TrainingStep
from fl.weights import Weights


@dataclass(frozen=True)
class Training:
    """One training to do. Its result depends on nothing else."""

    start: Weights
    samples: np.ndarray
    """Indices into the training split."""
    recipe: Recipe
    stream: Stream


class TrainingProgress(NamedTuple):
    """A training between two of its epochs."""

    weights: Weights
    optimiser_state: Tensor | None = None
    """None before the first epoch."""


class Trainer:
    """Does the trainings that it is given one after another."""

    def __init__(self, network: PlacedNetwork, data: Dataset) -> None:
        self._network, self._data = network, data

    def train(self, trainings: Sequence[Training]) -> list[Weights]:
        """The weights after each training, on the device."""
        results = []
        for training in trainings:
            step = self._begin(training)
            for epoch in range(training.recipe.epochs):
                self._run_epoch(step, training, epoch)
            results.append(self._weights())
        return results

    def train_epoch(self, training: Training, epoch: int, optimiser_state: Tensor | None) -> TrainingProgress:
        """One epoch of a training that is too long to do at once. `training.start` is where the last one ended."""
        step = self._begin(training)
        if optimiser_state is not None:
            step.optimiser.state.copy_(optimiser_state)
        self._run_epoch(step, training, epoch)
        return TrainingProgress(self._weights(), step.optimiser.state)

    def _begin(self, training: Training) -> TrainingStep:
        self._network.load(training.start)
        return TrainingStep(self._network, self._data, training.recipe)

    def _run_epoch(self, step: TrainingStep, training: Training, epoch: int) -> None:
        device = self._network.device
        training.stream.sub("model", epoch).seed_torch(device)
        rates = torch.tensor(training.recipe.rates(len(training.samples), epoch), device=device)
        plans = step.batcher.plan_epoch(training.samples, training.stream.sub("epoch", epoch))
        for rate, plan in zip(rates, plans, strict=False):  # `max_steps` may end an epoch early
            step(plan, rate)
        step.end_epoch()

    def _weights(self) -> Weights:
        return self._network.weights.clone()
