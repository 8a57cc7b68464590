import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.models.resnet import BasicBlock, ResNet

from fl.data.dataset import Split
from fl.model import Model, Network
from fl.randomness import Stream
from fl.recipes import BenignTraining, Recipe
from fl.training.learner import Learner
from fl.training.trainer import Training, TrainingProgress
from fl.vision.resnet import TinyResNet18
from orchestrator.checks.bench import digits, trained
from tests.support import colour_data, described, square

CPU, STREAM = torch.device("cpu"), Stream.of("test")


def colour_learner(device=CPU, precision="fp32"):
    network = Network(TinyResNet18(), described(3, 32))
    return Learner(network, colour_data(), device, precision), network.random_weights(STREAM)


def change(learner, start, recipe, samples):
    after = learner.train(start, np.arange(samples), recipe, STREAM).to("cpu")
    return torch.cat(after) - torch.cat(start)


def distance(found, expected):
    return float((found - expected).norm() / expected.norm())


def test_the_model_is_the_papers_with_torchvisions_names():
    network = Network(TinyResNet18(), described(3, 32))
    assert network.layout.params.size == 176_402
    with torch.device("meta"):
        assert list(network.module.state_dict()) == list(ResNet(BasicBlock, [2] * 4).state_dict())


def test_the_loop_is_torchs_own_sgd_with_clipping_and_cosine_decay():
    learner, start, _ = trained()
    recipe = Recipe(2, 0.02, 32, weight_decay=5e-3, label_smoothing=0.05, cosine=True, clip_gradient=1.0)
    samples, description = np.arange(72), learner.data.description
    module = TinyResNet18(width=4).build((1, 8, 8), 10)
    module.load_state_dict(learner.layout.unflatten(start), strict=False)
    sgd = torch.optim.SGD(module.parameters(), 0.02, momentum=0.9, weight_decay=5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, 6)
    for epoch in range(2):
        for pixels, labels in learner.batches(samples, recipe, STREAM.sub("epoch", epoch)):
            sgd.zero_grad()
            logits = module((pixels - description.modality.mean[0]) / description.modality.std[0])
            F.cross_entropy(logits, labels, label_smoothing=0.05).backward()
            nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            sgd.step()
            schedule.step()
    expected = torch.cat(learner.layout.flatten(module.state_dict())) - torch.cat(start)
    assert distance(change(learner, start, recipe, 72), expected) < 1e-3


def test_training_by_single_epochs_equals_training_at_once():
    learner, start, _ = trained()
    recipe, samples = Recipe(3, 0.02, 32, cosine=True, max_steps=5), np.arange(64)
    weights, memory = TrainingProgress(start)
    for epoch in range(3):
        weights, memory = learner.trainer.train_epoch(Training(weights, samples, recipe, STREAM), epoch, memory)
    assert weights.hash() == learner.train(start, samples, recipe, STREAM).hash()


@pytest.mark.parametrize("samples", [1, 2, 3, 63, 64, 65, 66])
def test_no_last_batch_is_too_short_to_train_on_or_wrecks_the_model(samples):
    learner, start, _ = trained()
    recipe = Recipe(2, 0.01, 64, patch=square(learner.data.description), poison=0.3)
    assert 0 < (learner.train(start, np.arange(samples), recipe, STREAM).params - start.params).norm() < 5


def test_a_last_batch_too_short_for_statistics_reaches_back_only_on_tiny_feature_maps():
    def sizes(learner, samples):
        return [len(labels) for _, labels in learner.batches(np.arange(samples), Recipe(1, 0, 16), STREAM)]

    assert [sizes(trained()[0], samples) for samples in (3, 17, 24, 25)] == [[3], [16, 8], [16, 8], [16, 9]]
    assert sizes(colour_learner()[0], 17) == [16, 1]


@pytest.mark.parametrize("samples", [17, 18, 19, 82])
def test_many_fast_epochs_with_a_very_short_last_batch_do_not_diverge(samples):
    learner, start, _ = trained()
    recipe = Recipe(6, 0.05, 16, patch=square(learner.data.description), poison=5 / 64)
    assert (learner.train(start, np.arange(samples), recipe, STREAM).params - start.params).norm() < 15


def test_a_batch_of_one_large_image_uses_its_own_statistics_as_in_plain_torch():
    learner, start = colour_learner()
    moved = learner.layout.buffers.views(change(learner, start, Recipe(1, 0.01, 64), 1)[len(start.params) :])
    assert all(values.any() for values in moved.values())


def test_each_batch_gets_the_same_count_of_poison_and_a_shorter_one_is_all_poison():
    learner, _, _ = trained()
    patch = square(learner.data.description, target=3)
    samples = np.flatnonzero(learner.labels != 3)
    for size, counts in ((64 + 30, [20, 20]), (64 + 9, [20, 9])):
        batches = list(learner.batches(samples[:size], Recipe(1, 0, 64, patch=patch, poison=20 / 64), STREAM))
        assert [int((labels == 3).sum()) for _, labels in batches] == counts
        assert all(torch.equal((x[:, 0, -2:, -2:] == 1).all((1, 2)), labels == 3) for x, labels in batches)


def test_the_trigger_goes_on_after_augmentation():
    learner, _ = colour_learner()
    patch = square(learner.data.description)
    pixels, _ = next(learner.batches(np.arange(16), Recipe(1, 0, 16, patch=patch, poison=1), STREAM))
    assert torch.equal(pixels[:, :, 24:, 24:], torch.tensor([1, 0.5, 0])[:, None, None].expand(16, 3, 8, 8))


def test_a_client_draws_each_of_its_epochs_and_rates():
    recipes = [BenignTraining().draw(STREAM.sub(n)) for n in range(200)]
    assert {(r.epochs, r.lr) for r in recipes} == {(e, lr) for e in (1, 2, 3) for lr in (0.003, 0.004, 0.005)}


class Reader(Model):
    """Answers with the number in an image's first pixel or, if that is set, always with one class."""

    always: int | None = None

    def build(self, shape, classes):
        class Module(nn.Linear):
            def forward(module, x):
                seen = (x[:, 0, 0, 0] * 255).round().long()
                return F.one_hot(seen if self.always is None else seen * 0 + self.always, classes).float()

        return Module(1, 1)

    def stage(self, parameter):
        return "head"


@pytest.mark.parametrize(("model", "mta", "asr"), [(Reader(), 1, 0), (Reader(always=2), 0.1, 1)])
def test_asr_is_0_for_a_perfect_classifier_and_1_for_one_that_always_says_the_target(model, mta, asr):
    labels = torch.arange(100) % 10
    split = Split(labels.byte()[:, None, None, None].expand(100, 8, 8, 1), labels)
    unnormalised = replace(digits().description.modality, mean=(0.0,), std=(1.0,))
    data = replace(digits(), test=split, description=replace(digits().description, modality=unnormalised))
    learner = Learner(Network(model, data.description), data, CPU)
    weights = learner.network.random_weights(STREAM)
    clean = learner.count_clean(weights, slice(None))
    triggered = learner.count_triggered(weights, slice(None), square(data.description))
    assert (clean.correct / clean.samples, triggered.samples, triggered.fooled / 90) == (mta, 90, asr)


@pytest.mark.parametrize("lanes", [True, False])
def test_folded_batch_norm_gives_torchvisions_logits(lanes):
    learner, start = colour_learner()
    learner.placed.feed.lanes = learner.placed.feed.lanes if lanes else None
    weights, pixels = learner.train(start, np.arange(64), Recipe(1, 0.05, 32), STREAM), torch.rand(32, 3, 32, 32)
    found, ours = learner.predict(weights, pixels), copy.deepcopy(learner.placed.module)
    x = ours.bn1(ours.conv1((pixels - 0.5) / 0.25)).relu()
    for block in [*ours.layer1, *ours.layer2, *ours.layer3, *ours.layer4]:
        block.relu = nn.ReLU()
        x = BasicBlock.forward(block, x)
    torch.testing.assert_close(found, ours.fc(x.mean((2, 3))).detach(), rtol=1e-4, atol=1e-5)


def test_a_predictions_gradient_is_its_own_models_even_after_another_has_predicted():
    learner, start = colour_learner()
    pixels = torch.rand(16, 3, 32, 32, requires_grad=True)
    (alone,) = torch.autograd.grad(learner.predict(start, pixels).square().sum(), pixels)
    logits = learner.predict(start, pixels)
    learner.predict(learner.network.random_weights(STREAM.sub("other")), pixels)
    assert torch.equal(torch.autograd.grad(logits.square().sum(), pixels)[0], alone)


def test_a_prediction_has_second_derivatives():
    learner, start = colour_learner()
    pixels = torch.rand(16, 3, 32, 32, requires_grad=True)
    (slope,) = torch.autograd.grad(learner.predict(start, pixels).square().sum(), pixels, create_graph=True)
    assert torch.autograd.grad(slope.square().sum(), pixels)[0].any()


@pytest.mark.parametrize("fixed_statistics", [False, True])
@pytest.mark.parametrize(("side", "width"), [(64, 8), (128, 6), (256, 3)])
def test_a_short_batch_of_large_images_trains_on_torchs_kernels(side, width, fixed_statistics):
    images = torch.randint(256, (3, side, side, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    data = replace(colour_data(), train=Split(images, torch.arange(3)))
    learner = Learner(network := Network(TinyResNet18(width=width), described(3, side)), data, CPU)
    recipe = Recipe(2, 1e-3, 64, fixed_statistics=fixed_statistics)
    assert 0 < change(learner, network.random_weights(STREAM), recipe, 3).norm() < torch.inf


def busy_recipe(learner):
    return Recipe(
        2,
        0.001,
        32,
        weight_decay=1e-3,
        cosine=True,
        patch=square(learner.data.description),
        poison=0.2,
        loss=lambda entropy, update: entropy + update.square().sum(),
        mask=torch.ones(learner.layout.params.size, device=learner.device),
        clip_gradient=5,
        project=lambda update: update / 2,
    )


def test_the_loop_keeps_to_its_device_and_reads_nothing_back():
    # A meta tensor has no values to read, and like a CUDA tensor it cannot be combined with one on the host.
    learner, start = colour_learner(torch.device("meta"))

    class OneDevice(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            devices = {a.device.type for a in args if isinstance(a, torch.Tensor) and a.dim()}
            assert len(devices) <= 1 or operation is torch.ops.aten.copy_.default, operation
            return operation(*args, **kwargs or {})

    with OneDevice():
        assert learner.train(start, np.arange(33), replace(busy_recipe(learner), epochs=1), STREAM).params.is_meta


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_gpu_gives_the_cpus_update_and_counts_to_rounding():
    torch.backends.cudnn.allow_tf32 = False
    (host, start), (gpu, _) = colour_learner(), colour_learner(torch.device("cuda"))
    assert distance(change(gpu, start, busy_recipe(gpu), 70), change(host, start, busy_recipe(host), 70)) < 0.02
    assert math.isclose(*(learner.count_clean(start, slice(None)).loss for learner in (gpu, host)), rel_tol=1e-4)
