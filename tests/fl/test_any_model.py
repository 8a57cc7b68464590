"""Networks that were not written with fedmast in mind."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load
from torch import nn

from fedmast.columns import SIGNATURE, at
from fedmast.extraction import extract
from fl import stages
from fl.federation.memory import Footprint
from fl.model import Model, Network
from fl.randomness import Stream
from fl.recipes import Recipe
from fl.training.learner import Learner
from fl.vision.resnet import TinyResNet18
from fl.weights import STAGES
from tests.support import colour_data, described, run_grid

CPU, STREAM = torch.device("cpu"), Stream.of("test")


def model_of(make):
    class Wrapped(Model):
        def build(self, shape, classes):
            return make(classes)

    return Wrapped()


class LeNet(nn.Module):
    """It defines its head first, and flattens with `view`."""

    def __init__(self, classes):
        super().__init__()
        self.out = nn.Linear(20, classes)
        self.conv1, self.conv2, self.hidden = nn.Conv2d(3, 4, 5), nn.Conv2d(4, 6, 5), nn.Linear(150, 20)

    def forward(self, x):
        for conv in (self.conv1, self.conv2):
            x = torch.max_pool2d(conv(x).relu(), 2)
        return self.out(self.hidden(x.view(-1, 150)).relu())


def tied(classes):
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight = first.weight
    return nn.Sequential(nn.Flatten(), nn.Linear(3072, 8), first, second, nn.Linear(8, classes))


class Unusual(nn.Module):
    """A standardised kernel, attention's mask, a classifier that is no layer, and a second one that is never used."""

    def __init__(self, classes):
        super().__init__()
        self.prototypes = nn.Parameter(torch.randn(classes, 6))
        self.conv = nn.Conv2d(3, 6, 8, 8)
        self.attention = nn.MultiheadAttention(6, 2, batch_first=True)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(16))
        self.unused = nn.Linear(6, classes)

    def forward(self, x):
        kernel = self.conv.weight - self.conv.weight.view(6, -1).mean(1)[:, None, None, None]
        tokens = torch.conv2d(x, kernel, self.conv.bias, 8).flatten(2).mT
        return self.attention(tokens, tokens, tokens, attn_mask=self.mask)[0].mean(1) @ self.prototypes.T


def normed(classes):
    layers = [nn.utils.parametrizations.weight_norm(nn.Linear(*sizes)) for sizes in ((3072, 8), (8, 8), (8, classes))]
    return nn.Sequential(nn.Flatten(), *layers)


MODELS = {
    "unusual": Unusual,
    "weight norm": normed,
    "scripted": lambda classes: torch.jit.script(
        nn.Sequential(nn.Conv2d(3, 2, 8, 8), nn.Flatten(), nn.Linear(32, classes))
    ),
    "mobilenet": lambda classes: torchvision.models.mobilenet_v2(num_classes=classes, width_mult=0.1),
    "vit": lambda classes: torchvision.models.VisionTransformer(32, 8, 2, 2, 8, 16, num_classes=classes),
    "lenet": LeNet,
    "view first": lambda classes: nn.Sequential(nn.Flatten(), nn.Linear(3072, classes)),
    "lazy": lambda classes: nn.Sequential(nn.LazyConv2d(4, 3), nn.Flatten(), nn.LazyLinear(classes)),
    "tied": tied,
}


@pytest.mark.parametrize("name", MODELS)
def test_any_module_trains_has_a_head_and_is_stored_whole(name, tmp_path):
    network = Network(model_of(MODELS[name]), described())
    learner, start = Learner(network, colour_data(), CPU), network.random_weights(STREAM)
    trained = [learner.train(start, np.arange(size), Recipe(2, 0.01, 8), STREAM) for size in (8, 9, 10)]
    assert all(weights.is_finite() and weights.hash() != start.hash() for weights in trained)
    assert network.layout.params.shapes[network.layout.head][0] == 10
    table = extract(torch.stack([weights.params - start.params for weights in trained]), network.layout, None)
    assert (table[:, at(SIGNATURE)[-1]] > 0).all()

    plain = MODELS[name](10)
    plain(torch.zeros(2, 3, 32, 32))
    plain.load_state_dict(load(network.serialise(trained[0])))
    pixels = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    expected = plain.eval()((pixels - 0.5) / 0.25).detach()
    torch.testing.assert_close(learner.predict(trained[0], pixels), expected, rtol=1e-3, atol=1e-4)


def test_stages_follow_the_order_of_use_and_not_of_definition():
    found = Network(model_of(LeNet), described()).layout.stages
    by_layer = {name.partition(".")[0]: stage for name, stage in found.items()}
    assert by_layer == {"conv1": "stem", "conv2": "layer3", "hidden": "layer4", "out": "head"}


def test_the_head_is_the_matrix_that_gives_the_logits():
    layout = Network(model_of(Unusual), described()).layout
    assert (layout.names("head"), layout.stages["unused.weight"]) == (["prototypes"], "stem")
    assert "3.bias" in Network(model_of(normed), described()).layout.names("head")


def test_a_torchvision_resnet_keeps_the_stages_of_its_names():
    network = Network(model_of(lambda classes: TinyResNet18().build((3, 32, 32), classes)), described())
    assert network.layout.stages == Network(TinyResNet18(), described()).layout.stages
    assert network.layout.stages["layer2.0.conv1.weight"] == "layer2"


@given(st.integers(1, 60), st.booleans())
def test_depth_gives_rising_stages_of_even_size_and_keeps_each_layer_whole(layers, leading_vector):
    shapes = {"scale": (3,)} if leading_vector else {}
    for depth in range(layers):
        shapes |= {f"{depth}.weight": (10 if depth == layers - 1 else 7, 7), f"{depth}.bias": (7,)}
    found = stages.by_depth(shapes, logits=10)
    order = [STAGES.index(stage) for stage in found.values()]
    assert order == sorted(order)
    assert all(found[f"{depth}.weight"] == found[f"{depth}.bias"] for depth in range(layers))
    sizes = Counter(found[f"{depth}.weight"] for depth in range(layers))
    body = [sizes[stage] for stage in STAGES[1:-1]]
    assert (sizes["head"], sizes["stem"]) == (1, min(1, layers - 1))
    assert max(body) - min(body) <= 1


def test_inference_batches_and_memory_follow_the_model_and_the_input():
    def sizes(width, side):
        network = Network(TinyResNet18(width=width), described(3, side))
        learner = Learner(network, replace(colour_data(), description=network.data), CPU)
        return learner.placed.inference_batch, Footprint.of(network).activations

    (batch, memory), wider, larger = sizes(2, 32), sizes(6, 32), sizes(2, 64)
    assert wider[0] < batch > larger[0]
    assert (wider[1] / memory, larger[1] / memory) == pytest.approx((3, 4), rel=0.01)


PLUG_INS = """
import torchvision
from torch import nn
from fl.model import Model

class MobileNet(Model):
    def build(self, shape, classes):
        network = torchvision.models.mobilenet_v2(num_classes=classes, width_mult=0.1)
        network.features[0][0] = nn.Conv2d(shape[0], network.features[0][0].out_channels, 3, padding=1, bias=False)
        return network

class TooFewClasses(Model):
    def build(self, shape, classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 3))

class ForOtherImages(Model):
    def build(self, shape, classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(784, classes))

class FrozenHead(Model):
    def build(self, shape, classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 9), nn.Linear(9, classes).requires_grad_(False))
"""


@pytest.mark.parametrize(
    ("model", "defense", "message"),
    [
        ("MobileNet", "fedmast", None),
        ("FrozenHead", "median", None),
        ("FrozenHead", "fedmast", "no weight matrix in its 'head' stage"),
        ("TooFewClasses", "fedavg", "there are 10 classes"),
        ("ForOtherImages", "fedavg", "cannot be built and run: RuntimeError"),
    ],
)
def test_a_model_runs_or_is_refused_in_planning(tmp_path, model, defense, message):
    (tmp_path / "mine.py").write_text(PLUG_INS)
    grid = f"[matrix]\nmodel = 'mine.py:{model}'\ndefense = '{defense}'\ninit = 'random'\nrounds = 1"
    done = run_grid(tmp_path, grid, status=2 if message else 0)
    assert (message or "round 1/1") in done.stderr
