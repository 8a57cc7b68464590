"""What every stage is given: the device, the data and the sizes."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor

from fl.data import cache
from fl.model import Model, Network
from fl.randomness import Stream
from fl.training.devices import KERNELS_VARIABLE, prepare
from fl.training.learner import Learner
from fl.training.placed import Precision
from fl.training.programs import CHECKED_REPLAYS, EAGER_CALLS
from fl.vision.resnet import TinyResNet18
from fl.weights import Weights

STREAM = Stream.of("first contact")
UNTIL_TRUSTED = EAGER_CALLS + CHECKED_REPLAYS + 1
"""Calls, of which the last is a replay that nothing checks."""


class Staffing(NamedTuple):
    graphs: bool
    actors: int
    streams: int


@dataclass(frozen=True, kw_only=True)
class Sizes:
    width: int
    """Of the ResNet."""
    samples: int
    """Of a client, where a stage chooses them."""
    attack_repeats: int
    """How often an attack is made with graphs. The last is compared."""
    streams: tuple[int, ...]
    staffings: tuple[Staffing, ...]
    """The most telling first, since the last may find no time."""
    timed_rounds: int
    lga_rounds: int
    settings: dict[str, int] = field(default_factory=dict)
    """For every grid."""
    options: tuple[str, ...] = ()
    """For the commands that leave the staffing to `fedmast`."""


FULL = Sizes(
    width=8,
    samples=400,
    attack_repeats=UNTIL_TRUSTED,
    streams=(1, 2, 4, 8, 16),
    staffings=(
        Staffing(graphs=True, actors=4, streams=4),
        Staffing(graphs=False, actors=4, streams=1),
        Staffing(graphs=True, actors=1, streams=8),
        Staffing(graphs=True, actors=2, streams=4),
        Staffing(graphs=True, actors=4, streams=1),
        Staffing(graphs=False, actors=1, streams=1),
    ),
    timed_rounds=10,
    lga_rounds=200,
)
TINY = Sizes(
    width=2,  # too narrow for the CPU's lanes, which the stand-in for a graph cannot record
    samples=12,
    attack_repeats=1,
    streams=(2,),
    staffings=(Staffing(graphs=True, actors=1, streams=3),),
    timed_rounds=2,
    lga_rounds=2,
    settings={"clients_per_round": 5, "client.epochs": 1, "attack.lga.epochs": 1},
    options=("--no-ray",),
)


@dataclass(frozen=True, kw_only=True)
class Trial:
    device: str
    dataset: str
    sizes: Sizes
    folder: Path
    """For grids and their results."""
    init: Path | None = None
    deadline: float = float("inf")
    """When the stage is stopped, by `time.time`."""

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.time()

    @property
    def model(self) -> Model:
        return TinyResNet18(width=self.sizes.width)

    def start(self) -> Weights:
        network = Network(self.model, cache.require(self.dataset))
        return network.load(self.init) if self.init else network.random_weights(STREAM)

    def learner(
        self, *, graphs: bool, device: str | None = None, model: Model | None = None, precision: Precision = "fp32"
    ) -> Learner:
        data = cache.load(self.dataset)
        with kernels(graphs):
            network = Network(model or self.model, data.description)
            return Learner(network, data, prepare(device or self.device), precision)


@contextmanager
def kernels(graphs: bool) -> Iterator[None]:
    """For the learners that are made within, and the commands that are started."""
    with mock.patch.dict(os.environ, {KERNELS_VARIABLE: "auto" if graphs else "torch"}):
        yield


def distance(found: Tensor, expected: Tensor) -> float:
    """As a share of the expected vector's length."""
    return float((found - expected).norm() / expected.norm().clamp(min=1e-12))


def changes(results: list[Weights], start: Weights) -> Tensor:
    """The updates of several trainings, as one vector on the host."""
    return torch.cat([result.params.cpu() - start.params for result in results])
