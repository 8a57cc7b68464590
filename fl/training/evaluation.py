"""Counting what a model gets right, and what a trigger turns."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fl.data.dataset import Split
from fl.training.placed import PlacedNetwork
from fl.trigger import Trigger


class CleanCounts(NamedTuple):
    """Those of several parts of a split add up."""

    samples: int
    correct: int
    loss: float
    """Summed cross-entropy."""


class TriggeredCounts(NamedTuple):
    samples: int
    """Those whose true class is not the target."""
    fooled: int
    """Those of them that get the target once triggered."""


@torch.no_grad()
def _logits(network: PlacedNetwork, samples: Tensor, trigger: Trigger | None = None) -> Tensor:
    parts = []
    for batch in samples.split(network.inference_batch):
        inputs = network.modality.decode(batch)
        if trigger is not None:
            inputs = trigger.stamp(inputs)
        parts.append(network.logits(inputs))
    return torch.cat(parts)


def count_clean(network: PlacedNetwork, split: Split) -> CleanCounts:
    """With the weights that are loaded for inference."""
    logits = _logits(network, split.samples)
    correct = int((logits.argmax(1) == split.labels).sum())
    return CleanCounts(len(logits), correct, F.cross_entropy(logits, split.labels, reduction="sum").item())


def count_triggered(network: PlacedNetwork, split: Split, trigger: Trigger) -> TriggeredCounts:
    """With the weights that are loaded for inference."""
    others = split.samples.index_select(0, (split.labels != trigger.target).nonzero()[:, 0])
    if not len(others):
        return TriggeredCounts(0, 0)
    logits = _logits(network, others, trigger.to(network.device))
    return TriggeredCounts(len(others), int((logits.argmax(1) == trigger.target).sum()))
