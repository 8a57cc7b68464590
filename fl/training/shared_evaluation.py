"""Evaluations for less work: in an order that lets the feed share it, or only until the answer is known.

Each is only for a trigger with which the feed `can_share_work`.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from fl.data.dataset import Split
from fl.training.evaluation import CleanCounts, TriggeredCounts, clean_counts
from fl.training.placed import PlacedNetwork
from fl.trigger import Trigger
from fl.weights import Weights


@torch.no_grad()
def count_clean_and_triggered(
    network: PlacedNetwork, split: Split, trigger: Trigger
) -> tuple[CleanCounts, TriggeredCounts]:
    """With the weights that are loaded for inference."""
    trigger = trigger.to(network.device)
    clean, triggered = [], []
    for batch in split.samples.split(network.inference_batch):
        inputs = network.modality.decode(batch)
        with network.feed.sharing_work():
            clean.append(network.logits(inputs))
            triggered.append(network.logits(trigger.stamp(inputs)))
    answers = torch.cat(triggered).argmax(1)[split.labels != trigger.target]
    fooled = int((answers == trigger.target).sum())
    return clean_counts(torch.cat(clean), split.labels), TriggeredCounts(len(answers), fooled)


@torch.no_grad()
def count_triggered_for_each(
    network: PlacedNetwork, models: Sequence[Weights], split: Split, trigger: Trigger
) -> list[TriggeredCounts]:
    """A model shares with the one before it all layers up to the first in which they differ."""
    samples, fooled = 0, [0] * len(models)
    for inputs in _triggered_batches(network, split, trigger):
        samples += len(inputs)
        with network.feed.sharing_work():
            for number, model in enumerate(models):
                network.load_for_inference(model)
                fooled[number] += _count_fooled(network, inputs, trigger)
    return [TriggeredCounts(samples, count) for count in fooled]


@torch.no_grad()
def succeeds(network: PlacedNetwork, split: Split, trigger: Trigger, least: float) -> bool:
    """Whether the trigger turns at least that share, with the loaded weights. It stops once too many are missed."""
    samples = int((split.labels != trigger.target).sum())
    most_fooled = samples
    for inputs in _triggered_batches(network, split, trigger):
        most_fooled -= len(inputs) - _count_fooled(network, inputs, trigger)
        if most_fooled / samples < least:
            break
    return most_fooled / max(samples, 1) >= least


def _triggered_batches(network: PlacedNetwork, split: Split, trigger: Trigger) -> Iterator[Tensor]:
    """Those of `count_triggered`. Other batches could round otherwise, and so change what an attack decides."""
    others = split.samples[split.labels != trigger.target]
    trigger = trigger.to(network.device)
    for start in range(0, len(others), network.inference_batch):
        yield trigger.stamp(network.modality.decode(others[start : start + network.inference_batch]))


def _count_fooled(network: PlacedNetwork, inputs: Tensor, trigger: Trigger) -> int:
    return int((network.logits(inputs).argmax(1) == trigger.target).sum())
