"""What stand-ins cannot show of graphs and streams. Each check says what it found, or raises `AssertionError`."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.gpu.trial import STREAM, UNTIL_TRUSTED, Trial, changes, distance
from fl.attack import NoAttack
from fl.modality import Shape
from fl.model import Model
from fl.recipes import Recipe, pure
from fl.training import cuda_stream
from fl.training.learner import Learner
from fl.training.placed import Precision
from fl.training.trainer import Training


class WithDropout(Model):
    def build(self, shape: Shape, classes: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(shape[0], 8, kernel_size=3),
            nn.BatchNorm2d(8),
            nn.Tanh(),
            nn.Dropout(0.5),
            nn.AdaptiveAvgPool2d(2),
            nn.Flatten(),
            nn.Linear(32, classes),
        )


def _trainings(trial: Trial, learner: Learner, count: int) -> list[Training]:
    """Each has a full batch and a short one, of a size of its own."""
    start, size = learner.network.random_weights(STREAM), min(64, trial.sizes.samples)
    recipe = Recipe(UNTIL_TRUSTED + 1, lr=0.002, batch_size=size, weight_decay=5e-4, cosine=True)
    return [Training(start, np.arange(2 * size - 1 - client), recipe, STREAM.sub(client)) for client in range(count)]


def _compare(replaying: Learner, eager: Learner, trainings: list[Training], kernels: str = "graphs") -> str:
    # With cuDNN's sums in a fixed order, any difference is a fault, where otherwise training would amplify rounding.
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        found, expected = (changes(each.trainer.train(trainings), trainings[0].start) for each in (replaying, eager))
    served, apart = replaying.take_kernels(), distance(found, expected)
    assert served == kernels, f"{served} served, not {kernels}"
    assert apart < 1e-3, f"{apart:.1e} from the eager update"
    return f"{apart:.1e} from the eager update"


def clients_at_once(trial: Trial, model: Model | None = None, precision: Precision = "fp32") -> str:
    replaying, eager = (trial.learner(graphs=graphs, model=model, precision=precision) for graphs in (True, False))
    return _compare(replaying, eager, _trainings(trial, eager, count=min(4, max(trial.sizes.streams))))


def evaluation(trial: Trial) -> str:
    replaying, eager = trial.learner(graphs=True), trial.learner(graphs=False)
    trigger, part = NoAttack().patch(eager.data.description), slice(5 * trial.sizes.samples)
    for number in range(UNTIL_TRUSTED):
        weights = eager.network.random_weights(STREAM.sub(number))
        found, expected = (each.count_clean(weights, part) for each in (replaying, eager))
        assert np.isclose(found.loss, expected.loss, rtol=1e-4), f"{found}, not {expected}"
        fooled = [each.count_triggered(weights, part, trigger).fooled for each in (replaying, eager)]
        assert abs(fooled[0] - fooled[1]) <= 1, f"{fooled[0]} fooled, not {fooled[1]}"
    assert replaying.replicas.graphs == 2, f"{replaying.replicas.graphs} graphs, not 2"
    return "the eager counts"


def dropped_graphs(trial: Trial) -> str:
    """Graphs must outlive those of another learner, and new ones must follow those that were dropped."""
    kept, other, eager = (trial.learner(graphs=graphs, model=WithDropout()) for graphs in (True, True, False))
    trainings = _trainings(trial, eager, count=2)
    _compare(kept, eager, trainings)
    _compare(other, eager, trainings)
    assert other.use_less_memory()
    _compare(other, eager, trainings)
    return _compare(kept, eager, trainings)


@pure
def _waits_for_the_device(cross_entropy: Tensor, update: Tensor) -> Tensor:
    """A rehearsal cannot see this, so the capture itself fails."""
    cuda_stream.cuda.synchronize()
    return cross_entropy


def failed_capture(trial: Trial) -> str:
    """The learner must go on eagerly, dropout included, and another must still be able to capture."""
    failing, eager = (trial.learner(graphs=graphs, model=WithDropout()) for graphs in (True, False))
    (training,) = _trainings(trial, eager, count=1)
    spoilt = replace(training, recipe=replace(training.recipe, loss=_waits_for_the_device))
    _compare(failing, eager, [spoilt], kernels="torch")
    return _compare(trial.learner(graphs=True, model=WithDropout()), eager, [training])


def in_bf16(trial: Trial) -> str:
    if trial.device == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return "left out, since this GPU has no bf16"
    return clients_at_once(trial, trial.model if trial.device == "cuda" else WithDropout(), "bf16")


CHECKS: dict[str, Callable[[Trial], str]] = {
    "clients at once": clients_at_once,
    "clients at once, with dropout": partial(clients_at_once, model=WithDropout()),
    "clients at once, in bf16": in_bf16,
    "evaluation": evaluation,
    "dropped graphs": dropped_graphs,
    "a capture that is made to fail": failed_capture,  # last, in case it spoils the process
}


def check_graphs(trial: Trial) -> bool:
    if trial.device == "cuda":
        print(f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}")
    passed = True
    for name, check in CHECKS.items():
        try:
            print(f"{name}: {check(trial)}")
        except (AssertionError, RuntimeError):
            print(f"{name}: FAILED\n{traceback.format_exc(limit=-3)}")
            passed = False
    return passed
