"""Replayed training and evaluation, on the CPU with stand-ins for CUDA's graphs and streams."""

import random
from dataclasses import replace
from functools import partial, wraps

import numpy as np
import pytest
import torch
from torch import nn

from fl.model import Model, Network
from fl.randomness import Stream
from fl.recipes import Recipe, is_pure, pure
from fl.training import replica
from fl.training.learner import Learner
from fl.training.rehearsal import obstacle
from fl.training.trainer import Training, TrainingProgress
from fl.vision.triggers import Patch
from orchestrator.checks.bench import digits
from tests.stand_ins.cuda import stand_in_cuda
from tests.stand_ins.graph import Graph
from tests.support import TINY, column, hashes, run_grid, square
from tests.test_manual import blocks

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


@pytest.fixture
def eager():
    return new_learner()


@pytest.fixture
def cuda(eager):
    with stand_in_cuda("cpu") as stand_in:
        yield stand_in


@pytest.fixture
def replaying(cuda):
    return new_learner()


def training(learner, recipe=RECIPE, client=0, samples=24):
    start = learner.network.random_weights(STREAM.sub("start", client))
    return Training(start, np.arange(samples) + 30 * client, recipe, STREAM.sub(client))


def trained(learner, *trainings):
    return [weights.hash() for weights in learner.trainer.train(trainings)]


def test_graphs_serve_other_clients_rates_and_epochs_without_a_new_capture(eager, replaying, cuda):
    for client in range(4):
        one = training(eager, replace(RECIPE, lr=0.01 * (client + 1), epochs=3 + client), client)
        assert trained(replaying, one) == trained(eager, one)
    assert cuda.counts["captures"] == 1
    assert cuda.counts["replays"] == 3 * (3 + 4 + 5 + 6) - 2
    assert (replaying.take_kernels(), eager.take_kernels()) == ("graphs", "torch")


@pytest.mark.parametrize("at_once", [1, 2, 5])
def test_results_do_not_depend_on_the_grouping_with_dropout_and_short_batches(eager, replaying, cuda, at_once):
    sizes = [3, 16, 21, 24, 29]
    trainings = [training(eager, replace(RECIPE, epochs=5 + n, batch_size=10), n, size) for n, size in enumerate(sizes)]
    found = []
    for first in range(0, len(trainings), at_once):
        found += trained(replaying, *trainings[first : first + at_once])
    assert found == trained(eager, *trainings)
    assert cuda.most_unjoined == at_once


def test_what_is_drawn_after_a_training_is_the_same_with_graphs(eager, replaying):
    draws = []
    for learner in (eager, replaying):
        trained(learner, training(eager, replace(RECIPE, epochs=1)))  # whose last step is captured and checked
        draws.append(torch.rand(3))
    assert torch.equal(*draws)


def test_training_by_single_epochs_is_replayed_too(eager, replaying):
    whole = training(eager, replace(RECIPE, max_steps=10))
    weights, memory = TrainingProgress(whole.start)
    for epoch in range(whole.recipe.epochs):
        weights, memory = replaying.trainer.train_epoch(replace(whole, start=weights), epoch, memory)
        trained(replaying, training(eager, client=1))
    assert [weights.hash()] == trained(eager, whole)


@pure
def pulled(cross_entropy, update, *, toward, weight):
    return cross_entropy + weight * (update - toward).square().sum()


@pure
def shrunk_in_place(update, *, factor):
    return update.mul_(factor)


def test_a_graph_gets_each_trainings_own_loss_mask_projection_and_trigger(eager, replaying, cuda):
    size, patch = eager.layout.params.size, square(eager.data.description)
    for number, weight in enumerate([0.5, 0.5, 0.5, 0.25]):
        noise = STREAM.sub(number).normal(torch.empty(size))
        recipe = replace(
            RECIPE,
            loss=partial(pulled, toward=0.01 * noise, weight=weight),
            mask=(noise > 0).float(),
            project=partial(shrunk_in_place, factor=torch.tensor(0.9 - 0.1 * number)),
            patch=patch.with_pattern(patch.pattern / (number + 1)),
            poison=0.3,
            clip_gradient=1.0,
            keep_momentum=number % 2 == 0,
        )
        assert trained(replaying, training(eager, recipe)) == trained(eager, training(eager, recipe))
    assert cuda.counts["captures"] == 3  # a step for each weight, and the projection
    assert replaying.take_kernels() == "graphs"


@pytest.mark.parametrize(
    "change",
    [{"momentum": 0.5}, {"weight_decay": 0.1}, {"label_smoothing": 0.2}, {"poison": 0.6}, {"relabel": False}, "target"],
    ids=str,
)
def test_a_graph_never_serves_a_recipe_with_another_number(eager, replaying, change):
    first = replace(RECIPE, patch=square(eager.data.description), poison=0.3)
    second = replace(first, **({"patch": first.patch._replace(target=5)} if change == "target" else change))
    found = [trained(replaying, training(eager, recipe)) for recipe in (first, second)]
    assert found[0] != found[1] == trained(eager, training(eager, second))


class Copying(Patch):
    def to(self, device):
        return self.with_pattern(self.pattern.to(device, copy=True))

    @pure
    def stamp(self, pixels):
        return pixels.lerp(Patch.stamp(self, pixels), 0.5)


def test_a_pure_trigger_of_a_plug_in_is_replayed_with_its_present_tensors(eager, replaying, cuda):
    for colour in (1.0, 0.3):
        recipe = replace(RECIPE, patch=Copying(*square(eager.data.description, colour=colour)), poison=0.5)
        assert trained(replaying, training(eager, recipe)) == trained(eager, training(eager, recipe))
    assert (cuda.counts["captures"], replaying.take_kernels()) == (1, "graphs")


def late_change(part):
    """A recipe with a closure whose behaviour changes after more calls than any check makes."""
    calls = []

    def factor():
        calls.append(None)
        return 1.0 if len(calls) < 9 else 0.5

    class Fading(Patch):
        def stamp(self, pixels):
            return factor() * super().stamp(pixels)

    changes = {
        "loss": {"loss": lambda cross_entropy, update: factor() * cross_entropy},
        "projection": {"project": lambda update: factor() * update, "epochs": 10},
        "trigger": {"patch": Fading(*square(digits().description)), "poison": 0.5},
    }
    return replace(RECIPE, **changes[part])


@pytest.mark.parametrize("part", ["loss", "projection", "trigger"])
def test_a_closure_is_never_replayed_and_the_log_says_so(eager, replaying, cuda, caplog, part):
    assert trained(replaying, training(eager, late_change(part))) == trained(eager, training(eager, late_change(part)))
    assert not cuda.counts["captures"]
    assert "not marked as pure" in caplog.text
    trained(replaying, training(eager))
    assert replaying.take_kernels() == "torch"
    trained(replaying, training(eager))
    assert replaying.take_kernels() == "graphs"


def test_a_function_with_enclosing_variables_cannot_be_pure_and_a_wrapper_is_not():
    weight = 2
    with pytest.raises(TypeError, match="enclosing"):
        pure(lambda cross_entropy, update: weight * cross_entropy)
    assert not is_pure(wraps(pulled)(lambda *args: weight))


def test_a_hook_or_an_attribute_that_an_attack_sets_on_the_network_takes_effect(eager, replaying):
    before = trained(replaying, training(eager))
    for learner in (eager, replaying):
        learner.network.module[4].p = 0.1
    changed = trained(replaying, training(eager))
    assert before != changed == trained(eager, training(eager))
    for learner in (eager, replaying):
        learner.network.module[4].p = 0.3
        learner.network.module[1].register_forward_hook(lambda module, inputs, output: output.tanh())
    assert before != trained(replaying, training(eager)) == trained(eager, training(eager))


@pytest.mark.parametrize(
    ("layer", "cause"),
    [("Reads", "waits for a value"), ("Counts", "its own attributes"), ("Tosses", "Python's"), ("Owns", "of its own")],
)
def test_a_network_that_python_steers_runs_eagerly_without_a_capture(caplog, layer, cause):
    eager = new_learner(layer)
    with stand_in_cuda("cpu") as cuda:
        replaying = new_learner(layer)
        assert trained(replaying, training(eager)) == trained(eager, training(eager))
    assert (cuda.counts["captures"], replaying.take_kernels()) == (0, "torch")
    assert cause in caplog.text


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda x: x + torch.ones(3).to(x.device), "copies"),
        (lambda x: x[torch.tensor([0, 1])], "copies"),
        (lambda x: x * torch.rand(()), "on the host"),
        (lambda x: x.index_put((x > 0,), x[0]), "waits"),
        (lambda x: x[x.long()] * torch.tensor(2.0) + torch.rand_like(x), None),
    ],
)
def test_a_rehearsal_sees_what_involves_the_host(work, cause):
    device = torch.device("meta")
    found = obstacle(partial(work, torch.ones(3, device=device)), nn.Identity(), device)
    assert found is None if cause is None else cause in found


class Forgetful(Graph):
    """It leaves its last operation out."""

    def __exit__(self, *args):
        del self.calls[-1]
        return super().__exit__(*args)


class Stale(Graph):
    """It is right once, and then keeps its first batch."""

    def replay(self):
        super().replay()
        self.calls = [call for call in self.calls if call[0] is not torch.ops.aten.index_select.default]


class Failing(Graph):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.addcmul_.default:  # a step's last operation
            self.is_spoilt = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing\nand much more")
        return super().__torch_dispatch__(op, types, args, kwargs)


@pytest.mark.parametrize(("faulty", "cause"), [(Forgetful, "differs"), (Stale, "differs"), (Failing, "not permitted")])
def test_a_faulty_graph_changes_no_result_and_is_reported_once(eager, replaying, cuda, caplog, faulty, cause):
    cuda.graph_class = faulty
    trainings = [training(eager, client=client) for client in range(3)]
    for _ in range(2):
        assert trained(replaying, *trainings) == trained(eager, *trainings)
        assert replaying.take_kernels() == "torch"
    assert [cause in message for message in caplog.messages] == [True]
    assert not replaying.replicas and not cuda.graphs_of_pool.total()


def test_a_training_that_diverges_neither_proves_nor_condemns_a_graph(eager, replaying, cuda, caplog):
    cuda.graph_class = Stale
    (weights,) = replaying.trainer.train([training(eager, replace(RECIPE, lr=float("inf")))])
    assert not weights.is_finite() and not caplog.messages
    assert trained(replaying, training(eager)) == trained(eager, training(eager))
    assert "differs" in caplog.text


def test_evaluation_is_replayed_with_each_calls_weights_and_trigger(eager, replaying, cuda):
    patch, samples = square(eager.data.description), np.arange(40)
    inputs, labels = next(eager.batches(samples, RECIPE, STREAM))
    for number in range(7):
        weights = eager.network.random_weights(STREAM.sub(number))
        trigger = patch.with_pattern(patch.pattern * 10 * number)
        assert replaying.count_clean(weights, slice(50)) == eager.count_clean(weights, slice(50))
        assert replaying.success(weights, samples, trigger) == eager.success(weights, samples, trigger)
        assert torch.equal(*(each.input_gradient(weights, inputs + number, labels) for each in (eager, replaying)))
    assert (cuda.counts["captures"], cuda.counts["replays"]) == (3, 15)


def test_the_cache_of_graphs_is_bounded(eager, replaying, cuda, monkeypatch):
    monkeypatch.setattr(replica, "MOST_GRAPHS", 4)
    monkeypatch.setattr(replica, "MOST_PROGRAMS", 3)
    sizes = [training(eager, replace(RECIPE, batch_size=32), samples=size) for size in range(8, 18)]
    recipes = [training(eager, replace(RECIPE, momentum=number / 10)) for number in range(8)]
    for trainings, most in ((sizes, 4), (recipes, 3)):
        alive = []
        for one in trainings:
            assert trained(replaying, one) == trained(eager, one)
            alive.append(cuda.graphs_of_pool.total())
        assert max(alive[3:]) == most


def test_using_less_memory_halves_the_streams_down_to_none_with_the_same_results(eager, replaying, cuda):
    trainings = [training(eager, replace(RECIPE, epochs=2), client) for client in range(4)]
    expected, streams, batches = trained(eager, *trainings), [], []
    while True:
        assert trained(replaying, *trainings) == expected
        streams.append(len(replaying.replicas))
        batches.append(replaying.placed.inference_batch)
        if not replaying.use_less_memory():
            break
        assert not cuda.graphs_of_pool.total()
    assert streams[:4] == [4, 2, 1, 0]
    assert batches == [4000, 2000, 1000, 500, 250, 125, 62, 31, 15, 8]


def test_a_run_records_graphs_or_their_failure_and_has_the_same_hashes(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.TINY", TINY.replace("width = 4", "width = 2"))  # which lanes do not serve
    grid = "[matrix]\ndefense = 'fedavg'\nrounds = 1\ninit = 'random'\nclient.batch_size = 16"
    run_grid(tmp_path, grid, out="eager")
    with stand_in_cuda("cpu") as cuda:
        run_grid(tmp_path, grid, "--streams", "3", out="replayed")
        assert cuda.most_unjoined == 3
        cuda.graph_class = Forgetful
        run_grid(tmp_path, grid, "--streams", "6", out="fallen")
        monkeypatch.setenv("FEDMAST_KERNELS", "torch")
        cuda.counts.clear()
        run_grid(tmp_path, grid, out="off")
        assert not cuda.counts
    for folder, kernels in {"replayed": "graphs", "fallen": "torch", "off": "torch"}.items():
        assert hashes(tmp_path / folder) == hashes(tmp_path / "eager")
        assert list(column(tmp_path / folder, "rounds", "kernels").values()) == [[None, kernels]]


def test_the_attack_of_the_manual_is_replayed(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.TINY", TINY.replace("width = 4", "width = 2"))
    (example,) = blocks("gpu.md", "python")
    (tmp_path / "mine.py").write_text(example)
    with stand_in_cuda("cpu"):
        run_grid(tmp_path, "[matrix]\nattack = 'mine.py:Follower'\ndefense = 'fedavg'\nrounds = 2\ninit = 'random'")
    assert list(column(tmp_path / "results", "rounds", "kernels").values()) == [[None, "graphs", "graphs"]]
