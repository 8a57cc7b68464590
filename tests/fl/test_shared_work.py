"""Passes of inference that reuse the one before them."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
import torch

from attacks.critical_layers import transplant
from fl.vision.lanes import layer
from fl.vision.lanes.vectors import FEATURES
from fl.vision.resnet import TinyResNet18
from fl.vision.small_cnn import SmallCnn
from fl.vision.triggers import Patch
from tests.fl.test_lanes import STREAM, learners, needs_bf16
from tests.support import square

pytestmark = pytest.mark.skipif("avx2" not in FEATURES, reason="lanes need AVX2")


@contextmanager
def products():
    """The multiplications of each convolution that is computed inside it, for one lane."""
    counts, convolve = [], layer.convolve

    def counted(x, weights, transposed, table, pixels, *more):
        counts.append(len(x) * len(pixels) * weights.size)
        convolve(x, weights, transposed, table, pixels, *more)

    with patch.object(layer, "convolve", counted):
        yield counts


def undecided(learner, weights, trigger):
    """The same, with the target's bias such that the trigger turns about half of the test split."""
    logits = learner.predict(weights, trigger.stamp(learner.placed.modality.decode(learner.data.test.samples)))
    own = logits[:, trigger.target].clone()
    logits[:, trigger.target] = -torch.inf
    moved = weights.clone()
    learner.layout.unflatten(moved)["fc.bias"][trigger.target] += (logits.amax(1) - own).quantile(0.5 + 1e-3)
    return moved


@pytest.mark.parametrize("model", [TinyResNet18(), SmallCnn(width=4)])
@pytest.mark.parametrize("precision", ["fp32", pytest.param("bf16", marks=needs_bf16)])
def test_a_pass_is_the_same_to_the_bit_whatever_changed_since_the_last(model, precision):
    learner, _, weights = learners(model, precision)
    torch.manual_seed(0)
    inputs = torch.rand(33, 3, 32, 32)
    passes = [(weights, inputs)] * 2
    for row, column in [(0, 0), (31, 31), (15, 16), (0, 31)]:
        inputs = inputs.clone()
        inputs[32, 2, row, column] += 50
        passes.append((weights, inputs))
    for name in list(learner.layout.unflatten(weights))[::-5]:  # buffers too
        weights = weights.clone()
        learner.layout.unflatten(weights)[name].add_(0.02)
        passes.append((weights, inputs))
    passes += [(weights, inputs[:size]) for size in (16, 3, 16, 33)]  # 3 are too few for lanes
    expected = [learner.predict(*one) for one in passes]
    with learner.placed.feed.sharing_work():
        for one, logits in zip(passes, expected, strict=True):
            assert torch.equal(learner.predict(*one), logits)


@pytest.mark.parametrize("corner", ["bottom-right", "top-left"])
def test_clean_and_triggered_counts_are_those_taken_apart_for_less_work(corner):
    learner, _, weights = learners(samples=320)
    trigger = square(learner.data.description, corner=corner)
    weights = undecided(learner, weights, trigger)
    with products() as clean_work:
        clean = learner.count_clean(weights, slice(None))
    triggered = learner.count_triggered(weights, slice(None), trigger)
    with products() as both_work:
        assert learner.count_clean_and_triggered(weights, slice(None), trigger) == (clean, triggered)
    assert 0 < triggered.fooled < triggered.samples < clean.samples
    assert sum(both_work) < 1.7 * sum(clean_work)


@pytest.mark.parametrize("samples", [1, 63, 64, 72, 75, 130, 143, 150])
def test_each_triggered_sample_counts_once_and_a_short_last_batch_is_the_one_taken_apart(samples):
    learner, _, weights = learners(SmallCnn(width=4), samples=150)
    trigger, feed = square(learner.data.description), learner.placed.feed
    learner.layout.unflatten(weights)["head.2.bias"][trigger.target] = 100
    with patch.object(feed, "forward", wraps=feed.forward) as forward:
        apart = learner.count_triggered(weights, slice(samples), trigger)
        last_apart = forward.call_args.args[0]
        assert learner.count_clean_and_triggered(weights, slice(samples), trigger)[1] == apart
    assert apart.fooled == apart.samples
    if len(last_apart) < learner.placed.inference_batch:
        assert torch.equal(forward.call_args.args[0], last_apart)


def test_substituted_layers_have_the_successes_taken_apart_for_less_work():
    learner, _, weights = learners()
    trigger, samples = square(learner.data.description), np.arange(80)
    weights, other = undecided(learner, weights, trigger), learner.network.random_weights(STREAM.sub("other"))
    near = weights._replace(params=weights.params.lerp(other.params, 0.01))
    models = [transplant(weights, near, [name], learner.layout.params) for name in learner.layout.matrices()[::-1]]
    with products() as apart_work:
        apart = [learner.success(model, samples, trigger) for model in models]
    with products() as shared_work:
        assert learner.successes(models, samples, trigger) == apart
    assert len(set(apart)) > 3
    assert sum(shared_work) < 0.6 * sum(apart_work)


def test_a_success_is_reached_exactly_and_one_far_out_of_reach_takes_one_batch():
    learner, _, weights = learners()
    trigger, samples = square(learner.data.description), np.arange(128)
    weights = undecided(learner, weights, trigger)
    success = learner.success(weights, samples, trigger)
    assert learner.succeeds(weights, samples, trigger, success)
    assert not learner.succeeds(weights, samples, trigger, np.nextafter(success, 1))
    with products() as convolutions:
        assert not learner.succeeds(weights, samples, trigger, 0.95)
    assert len(convolutions) == 20


def test_samples_that_all_have_the_target_class_give_no_success():
    learner, _, weights = learners()
    trigger = square(learner.data.description)
    samples = np.flatnonzero(learner.labels == trigger.target)
    assert learner.successes([weights] * 2, samples, trigger) == [0, 0]
    assert learner.succeeds(weights, samples, trigger, 0)
    assert not learner.succeeds(weights, samples, trigger, 0.01)


class Flickering(Patch):
    def stamp(self, pixels):
        return torch.where(self.mask, 20 * torch.randn_like(pixels), pixels)


def test_a_trigger_that_draws_at_random_gets_the_batches_that_it_would_get_apart():
    learner, _, weights = learners()
    trigger, samples = Flickering(*square(learner.data.description)), np.arange(64)
    weights = undecided(learner, weights, trigger)
    torch.manual_seed(0)
    counts = learner.count_triggered(weights, slice(None), trigger)
    apart = [learner.success(weights, samples, trigger) for _ in range(4)]
    torch.manual_seed(0)
    assert learner.count_clean_and_triggered(weights, slice(None), trigger)[1] == counts
    assert learner.successes([weights] * 4, samples, trigger) == apart
    assert len(set(apart)) > 1
