"""How often the host calls on a GPU for a step, counted on the stand-ins for one. It needs no GPU."""

import subprocess
import sys

import numpy as np
import torch

from benchmarks.gpu.trial import STREAM, UNTIL_TRUSTED, kernels
from benchmarks.harness import Bench
from fl.attack import NoAttack
from fl.data import cache
from fl.data.dataset import Dataset
from fl.model import Network
from fl.recipes import BenignTraining, Recipe
from fl.training.learner import Learner
from fl.training.trainer import Training
from fl.vision.resnet import TinyResNet18

TARGET = 5
_SAMPLES = 400
"""Of the paper's mean client: six batches of 64, and one of 16."""


def host_calls(bench: Bench) -> None:
    """In a process of its own, since the stand-in device cannot be removed."""
    subprocess.run([sys.executable, "-m", "benchmarks.host_calls"], check=True)


def _count() -> None:
    """All that a training asks of the device, with loading, uploads and views, over its steps."""
    from tests.stand_ins.cuda import stand_in_cuda  # the other parts do without torch's private calls
    from tests.stand_ins.device import install

    torch.set_num_threads(1)
    data = Dataset.blank(cache.outline("cifar10"), _SAMPLES)
    start = Network(TinyResNet18(), data.description).random_weights(STREAM)
    recipes = {
        "an honest client, 2 epochs": BenignTraining(epochs=2).draw(STREAM),
        "an attacker, 3 epochs": Recipe(3, 0.01, 64, patch=NoAttack().patch(data.description), poison=20 / 64),
    }
    device, on_device = install()
    with stand_in_cuda(device.type) as cuda:
        for label, recipe in recipes.items():
            training, calls = Training(start, np.arange(_SAMPLES), recipe, STREAM), []
            for graphs in (False, True):
                with kernels(graphs):
                    learner = Learner(Network(TinyResNet18(), data.description), data, device)
                for _ in range(UNTIL_TRUSTED // recipe.epochs if graphs else 0):
                    learner.trainer.train([training])
                before = on_device["operations"] + cuda.counts.total()
                learner.trainer.train([training])
                calls.append((on_device["operations"] + cuda.counts.total() - before) / recipe.steps(_SAMPLES))
            print(f"{label}: {calls[0]:.0f} calls a step eagerly, {calls[1]:.1f} replayed (target: {TARGET})")


if __name__ == "__main__":
    _count()
