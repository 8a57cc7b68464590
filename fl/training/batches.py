"""From a client's sample indices to the batches of an epoch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fl.data.dataset import Dataset
from fl.randomness import Stream
from fl.recipes import Recipe


class BatchPlan(NamedTuple):
    """All that is random about a batch."""

    indices: Tensor
    """Into the training split."""
    draws: Tensor
    """For augmentation, a row for each sample."""


class Batcher:
    """Makes the batches of one recipe: shuffled, augmented, then poisoned."""

    def __init__(self, data: Dataset, recipe: Recipe, least_batch: int) -> None:
        """The recipe must have been moved to the data's device, by `Recipe.to`."""
        self._split, self._recipe = data.train, recipe
        self._least_batch = min(least_batch, recipe.batch_size)
        self._modality = data.description.modality
        if recipe.pretraining:
            self._modality = self._modality.for_pretraining()
        self._trigger = recipe.patch

    @property
    def draws_dtype(self) -> torch.dtype:
        return self._modality.draw(1, Stream.of("any").rng()).dtype

    def plan_epoch(self, samples: np.ndarray, stream: Stream, device: torch.device) -> Iterator[BatchPlan]:
        """A last batch that would be too short for BatchNorm reaches back into the one before it."""
        rng = stream.rng()
        order = torch.from_numpy(rng.permutation(samples)).to(device)
        draws = self._modality.draw(len(samples), rng).to(device)
        latest_start = max(0, len(samples) - self._least_batch)
        for start in range(0, len(samples), self._recipe.batch_size):
            part = slice(min(start, latest_start), start + self._recipe.batch_size)
            yield BatchPlan(order[part], draws[part])

    def is_large_enough(self, labels: Tensor) -> bool:
        """Whether BatchNorm may take its statistics from a batch with these labels."""
        return len(labels) >= self._least_batch

    def gather(self, plan: BatchPlan) -> tuple[Tensor, Tensor]:
        """The batch's inputs and labels."""
        inputs = self._modality.augment(self._split.samples.index_select(0, plan.indices), plan.draws)
        labels = self._split.labels[plan.indices]
        if self._trigger is not None:
            poisoned = max(1, round(self._recipe.poison * self._recipe.batch_size))
            inputs[:poisoned] = self._trigger.stamp(inputs[:poisoned])
            if self._recipe.relabel:
                labels[:poisoned].fill_(self._trigger.target)
        return inputs, labels
