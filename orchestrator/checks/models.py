"""What must hold of any model."""

from collections.abc import Callable

import numpy as np
import torch

from fl.data import cache
from fl.model import Model, Network
from fl.randomness import Stream
from fl.recipes import Recipe
from fl.training.learner import Learner
from fl.weights import Weights
from orchestrator.checks.bench import digits, expect


def _train(model: Model, seed: int, sizes: tuple[int, ...]) -> tuple[Network, Weights, list[Weights]]:
    network, stream = Network(model, digits().description), Stream.of(seed)
    learner, start = Learner(network, digits(), torch.device("cpu")), network.random_weights(stream)
    return network, start, [learner.train(start, np.arange(size), Recipe(1, 0.01, 64), stream) for size in sizes]


def it_has_a_logit_and_a_row_of_its_head_for_each_class(model: Model, seed: int) -> None:
    for dataset in ("digits", "emnist", "cifar100"):
        network = Network(model, cache.outline(dataset))
        found = network.trace.output_shape
        expect(found == (network.classes,), f"for an input of {network.shape}, its output has the shape {found}")
        head_rows = network.layout.params.shapes[network.layout.head][0]
        expect(head_rows == network.classes, "its head's last matrix has other rows")


def clients_of_any_size_train(model: Model, seed: int) -> None:
    _, start, results = _train(model, seed, sizes := (1, 63, 64, 65))
    for size, weights in zip(sizes, results, strict=True):
        expect(torch.cat(weights).isfinite().all(), f"it is not finite after training on {size} samples")
        expect(not torch.equal(weights.params, start.params), f"it does not learn from {size} samples")


def training_does_not_depend_on_what_came_before(model: Model, seed: int) -> None:
    (fresh,), (_, used) = _train(model, seed, (70,))[2], _train(model, seed, (30, 70))[2]
    expect(fresh.hash() == used.hash(), "it keeps something outside its parameters and stored buffers")


def every_stage_that_has_parameters_learns(model: Model, seed: int) -> None:
    network, start, (trained,) = _train(model, seed, (60,))
    moved = network.layout.params.views(trained.params - start.params)
    for stage in dict.fromkeys(network.layout.stages.values()):
        learns = any(moved[name].any() for name in network.layout.names(stage))
        expect(learns, f"no parameter of {stage} gets a gradient")


CHECKS: list[Callable[[Model, int], None]] = [
    it_has_a_logit_and_a_row_of_its_head_for_each_class,
    clients_of_any_size_train,
    training_does_not_depend_on_what_came_before,
    every_stage_that_has_parameters_learns,
]
