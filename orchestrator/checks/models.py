"""What must hold of any model."""

from collections.abc import Callable

import numpy as np
import torch

from fedmast.columns import SIGNATURE, at
from fedmast.extraction import extract
from fl.learner import Learner
from fl.model import Model, Network
from fl.randomness import Stream
from fl.recipes import Recipe
from fl.weights import Weights
from orchestrator.checks.bench import SETUP, digits, expect


def _train(model: Model, seed: int, sizes: tuple[int, ...]) -> tuple[Network, Weights, list[Weights]]:
    network, stream = Network(model, SETUP.shape, SETUP.classes), Stream.of(seed)
    learner, start = Learner(network, digits(), torch.device("cpu")), network.random_weights(stream)
    return network, start, [learner.train(start, np.arange(size), Recipe(1, 0.01, 64), stream) for size in sizes]


def it_has_a_logit_and_a_row_of_its_head_for_each_class(model: Model, seed: int) -> None:
    for shape, classes in (((1, 8, 8), 10), ((1, 28, 28), 47), ((3, 32, 32), 100)):
        network = Network(model, shape, classes)
        logits = network.module.eval()(torch.zeros(2, *shape))
        expect(logits.shape == (2, classes), f"for images of {shape}, its output has the shape {tuple(logits.shape)}")
        expect(network.layout.params.shapes[network.layout.head][0] == classes, "its head's last matrix has other rows")


def clients_of_any_size_train(model: Model, seed: int) -> None:
    _, start, results = _train(model, seed, sizes := (1, 63, 64, 65))
    for size, weights in zip(sizes, results, strict=True):
        expect(torch.cat(weights).isfinite().all(), f"it is not finite after training on {size} samples")
        expect(not torch.equal(weights.params, start.params), f"it does not learn from {size} samples")


def training_does_not_depend_on_what_came_before(model: Model, seed: int) -> None:
    (fresh,), (_, used) = _train(model, seed, (70,))[2], _train(model, seed, (30, 70))[2]
    expect(fresh.hash() == used.hash(), "it keeps something outside its parameters and stored buffers")


def fedmast_can_measure_every_stage(model: Model, seed: int) -> None:
    network, start, results = _train(model, seed, (40, 50, 60))
    table = extract(torch.stack([weights.params - start.params for weights in results]), network.layout, None)
    for name, norms in zip(SIGNATURE, table[:, at(SIGNATURE)].T, strict=True):
        expect(norms.all(), f"{name} is 0: give `stage()` a trained parameter for each of the six stages")


CHECKS: list[Callable[[Model, int], None]] = [
    it_has_a_logit_and_a_row_of_its_head_for_each_class,
    clients_of_any_size_train,
    training_does_not_depend_on_what_came_before,
    fedmast_can_measure_every_stage,
]
