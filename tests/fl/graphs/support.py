"""A small learner and its trainings, for tests of replay."""

import random

import numpy as np
import torch
from torch import nn

from fl.model import Model, Network
from fl.randomness import Stream
from fl.recipes import Recipe
from fl.training.learner import Learner
from fl.training.trainer import Training
from orchestrator.checks.bench import digits

CPU, STREAM = torch.device("cpu"), Stream.of("test")
RECIPE = Recipe(epochs=4, lr=0.05, batch_size=8, weight_decay=1e-3, cosine=True)


class Reads(nn.Module):
    def forward(self, x):
        return x * 2 if x.sum() > 0 else x


class Counts(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x


class Tosses(nn.Module):
    def forward(self, x):
        return x * (1 + (random.random() < 1e-9))


class Owns(nn.Identity):
    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(0)


class Small(Model):
    """With dropout, BatchNorm, a frozen layer, and one of the layers above."""

    layer: str = "Identity"

    def build(self, shape, classes):
        middle = globals().get(self.layer, nn.Identity)()
        frozen = nn.Linear(12, 12).requires_grad_(False)
        layers = [nn.Linear(64, 12), nn.BatchNorm1d(12), middle, nn.Dropout(0.3), frozen, nn.Linear(12, classes)]
        return nn.Sequential(nn.Flatten(), *layers)


def new_learner(layer="Identity"):
    network = Network(Small(layer=layer), digits().description)
    network.module[-2].bias.data += 1  # as a file of weights may do
    return Learner(network, digits(), CPU)


def training(learner, recipe=RECIPE, client=0, samples=24):
    start = learner.network.random_weights(STREAM.sub("start", client))
    return Training(start, np.arange(samples) + 30 * client, recipe, STREAM.sub(client))


def trained(learner, *trainings):
    return [weights.hash() for weights in learner.trainer.train(trainings)]
