"""Counting what a model gets right, and what a trigger turns."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fl.data.dataset import Split
from fl.recipes import pure
from fl.training.placed import PlacedNetwork
from fl.training.replicas import Replicas
from fl.trigger import Trigger
from fl.weights import Weights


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


def clean_counts(logits: Tensor, labels: Tensor) -> CleanCounts:
    correct = int((logits.argmax(1) == labels).sum())
    return CleanCounts(len(logits), correct, F.cross_entropy(logits, labels, reduction="sum").item())


class Evaluator:
    """Runs a network with fixed statistics: eagerly or, on a GPU, replayed."""

    def __init__(self, network: PlacedNetwork, replicas: Replicas) -> None:
        self._network, self._replicas = network, replicas

    def count_clean(self, weights: Weights, split: Split) -> CleanCounts:
        return clean_counts(self._logits(weights, split.samples, trigger=None), split.labels)

    def count_triggered(self, weights: Weights, split: Split, trigger: Trigger) -> TriggeredCounts:
        others = split.samples.index_select(0, (split.labels != trigger.target).nonzero()[:, 0])
        if not len(others):
            return TriggeredCounts(0, 0)
        logits = self._logits(weights, others, trigger.to(self._network.device))
        return TriggeredCounts(len(others), int((logits.argmax(1) == trigger.target).sum()))

    def input_gradient(self, weights: Weights, inputs: Tensor, labels: Tensor) -> Tensor:
        (gradient,) = self._infer(weights, _input_gradient, [(inputs.detach(), labels)])
        return gradient

    def _logits(self, weights: Weights, samples: Tensor, trigger: Trigger | None) -> Tensor:
        batches = [(batch,) for batch in samples.split(self._network.inference_batch)]
        return torch.cat(self._infer(weights, partial(_logits, trigger=trigger), batches))

    def _infer(
        self, weights: Weights, function: Callable[..., Tensor], batches: Sequence[tuple[Tensor, ...]]
    ) -> list[Tensor]:
        """For each batch, `function(network, *batch)`."""
        if not self._replicas.can_replay("Evaluation", function):
            self._network.load_for_inference(weights)
            return [function(self._network, *batch) for batch in batches]
        with self._replicas.working(1) as (replica,), replica.stream.active():
            replica.network.load_for_inference(weights)
            return [replica.call("Evaluation", function, *batch, on_network=True) for batch in batches]


@pure
def _logits(network: PlacedNetwork, samples: Tensor, *, trigger: Trigger | None) -> Tensor:
    with torch.no_grad():
        inputs = network.modality.decode(samples)
        if trigger is not None:
            inputs = trigger.stamp(inputs)
        return network.logits(inputs)


@pure
def _input_gradient(network: PlacedNetwork, inputs: Tensor, labels: Tensor) -> Tensor:
    inputs = inputs.detach().requires_grad_()
    try:
        for parameter in network.parameters:
            parameter.requires_grad = False
        return torch.autograd.grad(F.cross_entropy(network.logits(inputs), labels), inputs)[0]
    finally:
        for parameter in network.parameters:
            parameter.requires_grad = True
