"""One actor's training step and evaluation, and how near they come to the hardware's limit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.breakdown import Profile
from benchmarks.harness import Bench, milliseconds
from benchmarks.instructions import precisions
from fl.attack import NoAttack
from fl.data import cache
from fl.model import Network
from fl.randomness import Stream
from fl.recipes import Recipe
from fl.training.devices import prepare
from fl.training.learner import Learner
from fl.training.placed import Precision
from fl.vision.resnet import TinyResNet18
from fl.weights import Weights

STREAM, SHAPE = Stream.of("benchmark"), (3, 32, 32)


def learner_for(
    bench: Bench, device: str = "cpu", precision: Precision = "fp32", width: int = 8
) -> tuple[Learner, Weights]:
    network = Network(TinyResNet18(width=width), cache.describe(bench.dataset))
    weights = network.load(bench.weights) if width == 8 else network.random_weights(STREAM)
    return Learner(network, cache.load(bench.dataset), prepare(device), precision), weights


def _products() -> list[int]:
    """The multiplications of one image in each convolution, less those with the padding's zeros."""
    module, counts = TinyResNet18().build(SHAPE, 10), []

    def count(conv: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        ones = torch.ones_like(inputs[0]), torch.ones_like(conv.weight)
        counts.append(int(torch.conv2d(*ones, None, conv.stride, conv.padding).sum()))

    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_pre_hook(count)
    module(torch.zeros(1, *SHAPE))
    return counts


def _dense_rate(precision: Precision) -> float:
    """GFLOP/s of torch on a layer that suits it."""
    dtype = torch.bfloat16 if precision == "bf16" else None
    x, kernel = (
        torch.ones(count, 256, side, side, dtype=dtype).contiguous(memory_format=torch.channels_last)
        for count, side in ((8, 34), (256, 3))
    )
    return 2 * 8 * 32 * 32 * kernel.numel() / milliseconds(partial(torch.conv2d, x, kernel), 9) / 1e6


def _shares(work: Callable[[], object]) -> str:
    profile = Profile()
    with profile.watching():
        for _ in range(3):
            work()
    return ", ".join(f"{kind} {profile.share(kind):.0%}" for kind in ("convolutions", "BatchNorm, ReLU and sums"))


class _Operations(TorchDispatchMode):
    """Counts those that compute. On a GPU, each is at least one kernel launch."""

    count = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not (operation.is_view or "empty" in operation.name())
        return operation(*args, **kwargs or {})


def _time(learner: Learner, model: Weights, steps: int, images: int, times: int) -> tuple[float, float]:
    """Milliseconds for a step of 64 images, and for the evaluation of 1,000."""
    train, evaluate = _work(learner, model, steps, images)
    return milliseconds(train, times) / steps, milliseconds(evaluate, times) * 1000 / images


def _work(learner: Learner, model: Weights, steps: int, images: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
    recipe, trigger = Recipe(1, 0.004, 64), NoAttack().patch(learner.data.description)
    return (
        lambda: learner.train(model, np.arange(64 * steps), recipe, STREAM).to("cpu"),
        lambda: learner.count_clean_and_triggered(model, slice(images), trigger),
    )


def steps(bench: Bench) -> None:
    stem, *later = _products()
    forward = 2e-6 * (stem + sum(later))
    # Back, there are two more passes, of which the stem needs one. Nine test images in ten are also triggered.
    # What those share with the clean ones counts as if it were computed twice.
    operations = {"a step of 64": 64 * (3 * forward - 2e-6 * stem), "evaluating 1,000": 1900 * forward}
    for precision in precisions(bench.device):
        learner, model = learner_for(bench, bench.device, precision)
        print(f"{precision}: one core on a 256-channel layer {_dense_rate(precision):.0f} GFLOP/s")
        times, jobs = _time(learner, model, 10, 1000, 9), _work(learner, model, 10, 1000)
        for (name, flop), time, job in zip(operations.items(), times, jobs, strict=True):
            print(f"  {name}: {time:.1f} ms, {flop / time:.0f} GFLOP/s; {_shares(job)}")
        learner.placed.feed.lanes = None
        with _Operations() as counted:
            jobs[0]()
        print(f"  on torch's kernels, as on a GPU, a step has {counted.count / 10:.0f} operations")


def widths(bench: Bench) -> None:
    """Lanes beside torch's own kernels, also on models that they were not tuned to."""
    for width, steps, images in ((8, 10, 1000), (16, 4, 256), (24, 2, 128)):
        for precision in precisions("cpu"):
            learner, model = learner_for(bench, "cpu", precision, width)
            ours = _time(learner, model, steps, images, 5)
            learner.placed.feed.lanes = None
            plain = _time(learner, model, steps, images, 5)
            print(
                f"width {width}, {precision}: a step {ours[0]:.1f} ms, on torch's kernels {plain[0]:.1f}; "
                f"evaluating 1,000 {ours[1]:.0f} and {plain[1]:.0f}"
            )
