import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from fl.model import Network
from fl.randomness import Stream
from fl.recipes import Recipe
from fl.training.learner import Learner
from fl.vision.lanes.maps import Lanes
from fl.vision.lanes.vectors import FEATURES
from fl.vision.layers import conv_norm
from fl.vision.resnet import TinyResNet18
from fl.vision.small_cnn import SmallCnn
from tests.support import colour_data, described, square

pytestmark = pytest.mark.skipif("avx2" not in FEATURES, reason="lanes need AVX2")
CPU, STREAM = torch.device("cpu"), Stream.of("test")
needs_bf16 = pytest.mark.skipif("avx512bf16" not in FEATURES, reason="lanes in bf16 need AVX-512 BF16")


def distance(found, expected):
    return float((found.double() - expected).norm() / expected.norm().clamp(min=1e-30))


def unpacked(maps):
    images = maps.values[:, :, :-1].permute(0, 3, 1, 2).flatten(0, 1)[: maps.images]
    return images.unflatten(2, (maps.height, maps.width))


def layer(inputs, outputs, size=3, stride=1):
    conv, norm = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs, momentum=0.3)
    for values in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(values)
    nn.init.uniform_(norm.running_var, 0.5, 2)
    conv.weight.data = conv.weight.data.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
    return nn.Sequential(conv, norm)


def learners(model=None, precision="fp32", samples=128):
    """In lanes, and on torch's own kernels."""
    networks = [Network(model or TinyResNet18(), described(3, 32)) for _ in range(2)]
    fast, plain = (Learner(network, colour_data(samples), CPU, precision) for network in networks)
    plain.placed.feed.lanes = None
    assert fast.placed.feed.lanes
    return fast, plain, fast.network.random_weights(STREAM)


@pytest.mark.parametrize(
    ("dtype", "rounding"), [(torch.float32, 2e-5), pytest.param(torch.bfloat16, 0.04, marks=needs_bf16)]
)
@settings(max_examples=150)
@given(
    images=st.sampled_from([8, 15, 16, 17, 31, 32, 33, 70]),
    shape=st.tuples(st.integers(1, 13), st.integers(1, 9), st.integers(1, 9)),
    geometry=st.tuples(st.sampled_from([4, 8, 12, 20]), st.sampled_from([1, 3]), st.integers(1, 2)),
    training=st.booleans(),
    residual=st.booleans(),
    relu=st.booleans(),
)
def test_a_layer_gives_the_exact_values_gradients_and_statistics(
    dtype, rounding, images, shape, geometry, training, residual, relu
):
    torch.manual_seed(0)
    fast = layer(shape[0], *geometry).train(training)
    lanes = Lanes(fast, shape, dtype)
    exact, x = copy.deepcopy(fast).double(), (torch.randn(images, *shape) + 0.5).requires_grad_()
    skip, incoming = (torch.randn_like(fast[0](x)) for _ in range(2))
    inputs = [x, skip.requires_grad_()] if residual else [x]

    def run():
        return unpacked(conv_norm(*fast, *map(lanes.pack, inputs), relu=relu))

    found, expected = run(), exact(x.double()) + skip * residual
    if relu:  # a value within rounding of zero may fall on either side
        assert distance(found.detach(), expected.relu().detach()) < rounding
        expected = expected * (found > 0)
    results = [
        [y.detach(), *torch.autograd.grad(y, [*inputs, *layers.parameters()], incoming), *list(layers.buffers())[:2]]
        for y, layers in ((found, fast), (expected, exact))
    ]
    if training and shape[0] == 1 and (geometry[1] == 1 or shape[1:] == (1, 1)):
        for result in results:  # normalising undoes a kernel's one weight, so its gradient is only rounding
            del result[1 + len(inputs)]
    for one, other in zip(*results, strict=True):
        assert distance(one, other) < rounding * (5 if training else 1)
    with torch.no_grad():
        assert distance(run(), expected) < rounding


def test_the_variance_survives_a_mean_far_from_zero():
    fast, x = layer(4, 8, size=1), torch.randn(40, 4, 8, 8) + 1000
    exact = copy.deepcopy(fast).double()
    found = unpacked(conv_norm(*fast, Lanes(fast, (4, 8, 8), torch.float32).pack(x), relu=False))
    assert distance(found.detach(), exact(x.double()).detach()) < 1e-3


@pytest.mark.parametrize("model", [TinyResNet18(), SmallCnn(width=4)])
@pytest.mark.parametrize(("precision", "rounding"), [("fp32", 0.01), pytest.param("bf16", 0.3, marks=needs_bf16)])
def test_lanes_are_as_near_the_exact_gradient_as_torchs_kernels(model, precision, rounding):
    fast, plain, start = learners(model, precision)
    pixels, labels = next(fast.batches(np.arange(50), Recipe(1, 0, 64), STREAM))
    found = [learner.gradient(start, pixels, labels) for learner in (fast, plain)]
    module = copy.deepcopy(plain.placed.module).double()
    F.cross_entropy(module((pixels.double() - 0.5) / 0.25), labels).backward()
    exact = plain.layout.params.flatten({name: p.grad for name, p in module.named_parameters()})
    assert not torch.equal(*found)
    assert distance(found[0], exact) < min(rounding, 1.5 * distance(found[1], exact) + 1e-3)


@pytest.mark.parametrize("fixed_statistics", [False, True])
def test_training_and_evaluation_in_lanes_are_the_plain_ones(fixed_statistics):
    fast, plain, start = learners()
    recipe = Recipe(2, 1e-4, 40, weight_decay=1e-3, fixed_statistics=fixed_statistics)
    found, expected = (learner.train(start, np.arange(90), recipe, STREAM) for learner in (fast, plain))
    assert distance(found.params - start.params, expected.params - start.params) < 0.02
    torch.testing.assert_close(found.buffers, expected.buffers, rtol=1e-3, atol=1e-4)
    patch = square(fast.data.description)
    assert fast.count_clean(found, slice(None)) == pytest.approx(plain.count_clean(found, slice(None)), rel=1e-5)
    assert fast.count_triggered(found, slice(None), patch) == plain.count_triggered(found, slice(None), patch)


def test_the_gradient_of_the_pixels_is_the_plain_one():
    fast, plain, start = learners()
    pixels, labels = next(fast.batches(np.arange(20), Recipe(1, 0, 20), STREAM))
    (expected,) = torch.autograd.grad(F.cross_entropy(plain.predict(start, pixels.requires_grad_()), labels), pixels)
    assert distance(fast.input_gradient(start, pixels, labels), expected) < 0.01
    assert all(param.requires_grad for param in fast.placed.module.parameters())


def test_a_residual_block_gives_the_plain_gradients_and_gives_them_again():
    torch.manual_seed(0)
    first, second = layer(8, 8), layer(8, 8)
    x, incoming = torch.randn(20, 8, 5, 5, requires_grad=True), torch.randn(20, 8, 5, 5)
    leaves = [x, *first.parameters(), *second.parameters()]

    def block(inputs):
        return conv_norm(*second, conv_norm(*first, inputs, relu=False), skip=inputs, relu=False)

    expected = torch.autograd.grad(block(x), leaves, incoming)
    y = unpacked(block(Lanes(first, (8, 5, 5), torch.float32).pack(x)))
    once = torch.autograd.grad(y, leaves, incoming, retain_graph=True)
    twice = torch.autograd.grad(y, leaves, incoming)
    for one, again, plain in zip(once, twice, expected, strict=True):
        assert distance(one, plain) < 1e-3
        assert torch.equal(one, again)


def test_a_second_derivative_in_lanes_is_refused():
    fast, x = layer(4, 4), torch.randn(16, 4, 4, 4, requires_grad=True)
    y = unpacked(conv_norm(*fast, Lanes(fast, (4, 4, 4), torch.float32).pack(x)))
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(y.sum(), x, create_graph=True)


@pytest.mark.parametrize("precision", ["fp32", pytest.param("bf16", marks=needs_bf16)])
def test_a_weight_that_is_not_a_number_is_not_hidden(precision):
    fast, _, start = learners(precision=precision)
    start.params[0] = torch.nan
    assert fast.predict(start, torch.rand(16, 3, 32, 32)).isnan().all()
    assert fast.train(start, np.arange(16), Recipe(1, 0.01, 16), STREAM).params[-1].isnan()


def test_no_result_depends_on_what_fresh_memory_holds():
    fast, _, start = learners()
    expected = fast.train(start, np.arange(50), Recipe(1, 0.01, 40), STREAM).hash()
    torch.use_deterministic_algorithms(True)  # torch.empty then gives NaN
    try:
        assert fast.train(start, np.arange(50), Recipe(1, 0.01, 40), STREAM).hash() == expected
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_hook_sees_plain_tensors_and_leaves_no_trace():
    (fast, _, start), seen, pixels = learners(), [], torch.rand(32, 3, 32, 32)
    before = fast.predict(start, pixels)
    with fast.placed.module.layer4.register_forward_hook(lambda module, inputs, output: seen.append(output.shape)):
        fast.predict(start, pixels)
    assert seen == [(32, 64, 4, 4)]
    assert torch.equal(fast.predict(start, pixels), before)


def test_images_of_another_shape_get_torchs_error():
    data = colour_data()
    learner = Learner(network := Network(TinyResNet18(), described(1, 32)), data, CPU)
    with pytest.raises(RuntimeError, match="channels"):
        learner.predict(network.random_weights(STREAM), torch.rand(32, 3, 32, 32))


class WithDropout(TinyResNet18):
    def build(self, shape, classes):
        module = super().build(shape, classes)
        module.layer1.append(nn.Dropout2d(0.1))
        return module


class Rebuilt(SmallCnn):
    def build(self, shape, classes):
        module = super().build(shape, classes)
        module.layer1[1], module.layer1[2], module.head[0] = nn.GroupNorm(2, 8), nn.GELU(), nn.AdaptiveMaxPool2d(1)
        module.register_forward_pre_hook(lambda _, inputs: (inputs[0].permute(0, 2, 3, 1).view(-1), None)[1])
        return module


@pytest.mark.parametrize("model", [WithDropout(), Rebuilt(), TinyResNet18(width=3), SmallCnn(width=32)])
def test_a_changed_odd_or_wide_model_trains_on_plain_tensors(model):
    learner = Learner(network := Network(model, described(3, 32)), colour_data(), CPU)
    start = network.random_weights(STREAM)
    assert learner.placed.feed.lanes is None
    assert 0 < (learner.train(start, np.arange(16), Recipe(1, 0.01, 16), STREAM).params - start.params).norm() < 1


def test_the_kernels_are_as_right_with_avx2_alone(tmp_path):
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", __file__, "-q", "-k", "exact_values or the_plain_ones"]
    done = subprocess.run(command, env=os.environ | older, capture_output=True, text=True)
    assert "3 passed, 1 skipped" in done.stdout, done.stdout


COMPILE = """
import errno, numpy as np
from numba.core import caching

def fail(*_):
    raise OSError(errno.EDQUOT, "Disk quota exceeded")

{}
from fl.vision.lanes.normalisation import fold
print(fold(*np.float32([[3], [1], [2], [3]]), 1.0).ravel())
"""


def compiled(folder, trouble=""):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder), "NUMBA_DEBUG_CACHE": "1"}
    return subprocess.check_output([sys.executable, "-c", COMPILE.format(trouble)], env=environment, text=True)


def zero_a_block(content):
    third = len(content) // 3
    return content[:third] + bytes(third) + content[2 * third :]


def test_a_kernel_is_compiled_once_and_again_if_its_file_is_damaged(tmp_path):
    assert "data saved" in compiled(tmp_path)
    assert "data loaded" in compiled(tmp_path)
    for pattern, damage in (("*.nb?", lambda content: content[:40]), ("*.nbc", zero_a_block)):
        for path in tmp_path.rglob(pattern):
            path.write_bytes(damage(path.read_bytes()))
        output = compiled(tmp_path)
        assert "data saved" in output
        assert output.endswith("[ 1.5 -2. ]\n")
    assert "data loaded" in compiled(tmp_path)


@pytest.mark.parametrize("setting", [{"NUMBA_DISABLE_JIT": "1"}, {"NUMBA_CPU_FEATURES": "+sse2"}])
def test_there_are_no_lanes_where_numba_may_not_use_the_instructions(setting):
    ask = "import torch, fl.vision.lanes.maps as m; print(m.Lanes.supports(torch.nn.Conv2d(4, 4, 1), torch.float32))"
    assert subprocess.check_output([sys.executable, "-c", ask], env=os.environ | setting, text=True) == "False\n"


@pytest.mark.parametrize("step", ["_CacheLocator.ensure_cache_path", "IndexDataCacheFile._open_for_write"])
def test_kernels_work_where_no_cache_can_be_written(tmp_path, step):
    assert compiled(tmp_path, f"caching.{step} = fail").endswith("[ 1.5 -2. ]\n")
