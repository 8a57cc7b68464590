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
    size, trigger = network.inference_batch, trigger.to(network.device)
    is_other = split.labels != trigger.target
    shared = _in_full_batches(is_other, size)
    clean, fooled = [], 0
    for start in range(0, len(split.labels), size):
        inputs = network.modality.decode(split.samples[start : start + size])
        with network.feed.sharing_work():
            clean.append(network.logits(inputs))
            if start < shared:
                is_turned = network.logits(trigger.stamp(inputs)).argmax(1) == trigger.target
                fooled += int((is_turned & is_other[start : start + size])[: shared - start].sum())
    for inputs in _triggered_batches(network, Split(split.samples[shared:], split.labels[shared:]), trigger):
        fooled += _count_fooled(network, inputs, trigger)
    return clean_counts(torch.cat(clean), split.labels), TriggeredCounts(int(is_other.sum()), fooled)


def _in_full_batches(is_other: Tensor, size: int) -> int:
    """How many of the first samples lie in full batches, whether or not those of the target class are left out.

    A short batch may take other kernels, which round otherwise. So the rest are triggered as `count_triggered` would.
    """
    others = is_other[: len(is_other) - len(is_other) % size].nonzero()[:, 0]
    in_full = len(others) - len(others) % size
    return int(others[in_full - 1]) + 1 if in_full else 0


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
