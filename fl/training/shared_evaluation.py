"""Evaluations that are much alike, in an order that lets the feed share their work.

Each is only for a trigger with which the feed `can_share_work`.
"""

from collections.abc import Sequence

import torch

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
    others = split.samples[split.labels != trigger.target]
    trigger = trigger.to(network.device)
    fooled = [0] * len(models)
    for start in range(0, len(others), network.inference_batch):
        inputs = trigger.stamp(network.modality.decode(others[start : start + network.inference_batch]))
        with network.feed.sharing_work():
            for number, model in enumerate(models):
                network.load_for_inference(model)
                fooled[number] += int((network.logits(inputs).argmax(1) == trigger.target).sum())
    return [TriggeredCounts(len(others), count) for count in fooled]
