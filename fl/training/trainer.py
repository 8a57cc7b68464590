"""Whole trainings, from their steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fl.data.dataset import Dataset
from fl.randomness import Stream
from fl.recipes import Recipe
from fl.training.placed import PlacedNetwork
from fl.training.replica import ReplayedStep
from fl.training.replicas import Replicas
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
    """Does trainings one after another or, on a GPU, replayed and side by side. The results are the same."""

    def __init__(self, network: PlacedNetwork, data: Dataset, replicas: Replicas) -> None:
        self._network, self._data, self._replicas = network, data, replicas
        self._served: set[str] = set()

    def take_kernels(self) -> str:
        """Which kernels have served since the last call: `graphs` if no training has had to do without them."""
        served, self._served = self._served, set()
        return "graphs" if served == {"graphs"} else self._network.feed.kernels

    def train(self, trainings: Sequence[Training]) -> list[Weights]:
        """The weights after each training, on the device."""
        results: list[Weights] = []
        while len(results) < len(trainings):
            group = trainings[len(results) : len(results) + max(1, self._replicas.most)]
            longest = max(training.recipe.epochs for training in group)
            results += [progress.weights for progress in self._advance(group, range(longest), None)]
        return results

    def train_epoch(self, training: Training, epoch: int, optimiser_state: Tensor | None) -> TrainingProgress:
        """One epoch of a training that is too long to do at once. `training.start` is where the last one ended."""
        (progress,) = self._advance([training], range(epoch, epoch + 1), optimiser_state)
        return progress

    def _advance(
        self, trainings: Sequence[Training], epochs: range, optimiser_state: Tensor | None
    ) -> list[TrainingProgress]:
        """Each training goes through those of the epochs that it has."""
        trainings = [replace(training, recipe=training.recipe.to(self._network.device)) for training in trainings]
        if self._replicas.can_replay("Training", *(training.recipe for training in trainings)):
            return self._advance_together(trainings, epochs, optimiser_state)
        return [self._advance_eagerly(training, epochs, optimiser_state) for training in trainings]

    def _advance_eagerly(self, training: Training, epochs: range, optimiser_state: Tensor | None) -> TrainingProgress:
        self._network.load(training.start)
        step = TrainingStep(self._network, self._data, training.recipe)
        if optimiser_state is not None:
            step.optimiser.state.copy_(optimiser_state)
        for epoch in epochs:
            self._run_epoch(step, training, epoch)
        self._served.add(self._network.feed.kernels)
        return TrainingProgress(self._network.weights.clone(), step.optimiser.state)

    def _advance_together(
        self, trainings: Sequence[Training], epochs: range, optimiser_state: Tensor | None
    ) -> list[TrainingProgress]:
        """Each on a replica. The host queues a whole epoch for one after another, and does not wait for the device.

        An epoch begins by seeding torch, so no training's draws depend on the others.
        """
        starts = [training.start.to(self._network.device) for training in trainings]
        steps, results = [], []
        with self._replicas.working(len(trainings)) as replicas:
            for replica, training, start in zip(replicas, trainings, starts, strict=True):
                with replica.stream.active():
                    replica.network.load(start)
                    step = replica.begin_training(training.recipe)
                    if optimiser_state is not None:
                        step.optimiser.state.copy_(optimiser_state)
                steps.append(step)
            for epoch in epochs:
                for replica, training, step in zip(replicas, trainings, steps, strict=True):
                    with replica.stream.active():
                        self._run_epoch(step, training, epoch)
            for replica, step in zip(replicas, steps, strict=True):
                with replica.stream.active():
                    results.append(TrainingProgress(replica.network.weights.clone(), step.optimiser.state.clone()))
        has_fallen_back = self._replicas.trust.is_lost or any(step.is_refused for step in steps)
        self._served.add(self._network.feed.kernels if has_fallen_back else "graphs")
        return results

    def _run_epoch(self, step: TrainingStep | ReplayedStep, training: Training, epoch: int) -> None:
        if epoch >= training.recipe.epochs:
            return
        training.stream.sub("model", epoch).seed_torch(self._network.device)
        rates = torch.tensor(training.recipe.rates(len(training.samples), epoch), device=step.plan_device)
        plans = step.batcher.plan_epoch(training.samples, training.stream.sub("epoch", epoch), step.plan_device)
        step.run_epoch(zip(plans, rates, strict=False))  # `max_steps` may end an epoch early
