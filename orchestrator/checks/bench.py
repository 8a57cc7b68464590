"""A small federation, on digits, in which components are tried."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch

from fl.attack import Attacker, Campaign, Insider
from fl.data import cache as data_cache
from fl.data.dataset import Dataset
from fl.model import Network
from fl.packing import State, check_storable, pack, unpack
from fl.randomness import Stream
from fl.recipes import BenignTraining, Recipe
from fl.settings import Setup
from fl.training.learner import Learner
from fl.vision.resnet import TinyResNet18
from fl.weights import Weights

SETUP = Setup(shape=(1, 8, 8), classes=10, clients=30, clients_per_round=10, budget=1)
BENIGN = BenignTraining(epochs=(1,), lr=(0.005,), batch_size=32)


def expect(holds: object, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def digits() -> Dataset:
    return data_cache.load("digits")


@cache
def trained() -> tuple[Learner, Weights, Weights]:
    """A narrow ResNet's learner, weights that have learned the digits, and the change of an honest round."""
    learner = Learner(Network(TinyResNet18(width=4), digits().description), digits(), torch.device("cpu"))
    stream, everything = Stream.of("bench"), np.arange(len(learner.labels))
    model = learner.train(learner.network.random_weights(stream), everything, Recipe(3, 0.05, 32, cosine=True), stream)
    after = learner.train(model, everything[:200], BENIGN.draw(stream), stream)
    return learner, model, Weights(after.params - model.params, after.buffers - model.buffers)


def attackers(attack: Campaign, seed: int, last: Weights | None, samples: int = 40, round: int = 1) -> list[Attacker]:
    """A round's attackers. `last` is the latest change of the global model."""
    learner, model, _ = trained()
    order = Stream.of(seed, "pool").rng().permutation(len(learner.labels))
    pool = [order.take(range(n * samples, (n + 1) * samples), mode="wrap") for n in range(max(4, attack.budget))]
    return [
        Attacker(
            round=round,
            rank=rank,
            pool=pool,
            model=model.clone(),
            last_update=last.params.clone() if last else None,
            last_buffer_update=last.buffers.clone() if last else None,
            clients_per_round=SETUP.clients_per_round,
            benign=BENIGN,
            patch=attack.patch(learner.data.description, rank),
            stream=Stream.of(seed, round, rank),
            learner=learner,
            defense_state={} if isinstance(attack, Insider) else None,
        )
        for rank in range(attack.budget)
    ]


def through_checkpoint(state: State) -> State:
    check_storable(state, "state")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "state")
        path.write_bytes(pack(state))
        return unpack(path)
