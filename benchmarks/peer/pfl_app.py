"""FedAvg on pfl, as its guide "Fast distributed simulations" teaches: a process for each worker, users balanced by
their cost, data in memory, and central evaluation in shards.

`pfl_app.py WORKERS RANK` is one of those processes. Each prints every round's seconds, MTA and ASR as JSON.
"""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import peer_task as task
import tensor_task
import torch
import torch.distributed
from torch import Tensor

WORKERS, RANK = map(int, sys.argv[1:])

# pfl joins its workers as it is imported, at a TCP server that listens on every interface. Here they meet in a file
# instead, and then talk over the loopback interface alone.
os.environ.update(TORCHELASTIC_RUN_ID="peer", RANK=str(RANK), WORLD_SIZE=str(WORKERS), GLOO_SOCKET_IFNAME="lo")
_MEETING = Path(os.environ["PEER_WORK"]).with_name("meeting").as_uri()
_join = partial(torch.distributed.init_process_group, init_method=_MEETING, rank=RANK, world_size=WORKERS)
with patch("torch.distributed.init_process_group", lambda backend: _join("gloo")):
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.callback.central_evaluation import CentralEvaluationCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics, StringMetricName, Weighted
    from pfl.model.pytorch import PyTorchModel

JOBS = [job for jobs in task.work()["rounds"] for job in jobs]
"""Each is a user of its own, so that pfl meets the clients that fedmast drew."""


class Module(torch.nn.Module):
    """The network, with the two methods that pfl calls."""

    def __init__(self) -> None:
        super().__init__()
        self.net = tensor_task.first_net()

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        if not self.training:
            self.train()
        return task.loss(self.net(inputs), labels)

    def metrics(self, inputs: Tensor, answers: Tensor) -> dict[str, Weighted]:
        if self.training:
            self.eval()
        return {"share": Weighted(tensor_task.count_hits(self.net, inputs, answers), len(answers))}


class User(Dataset):
    def __init__(self, number: int) -> None:
        super().__init__((), user_id=str(number))
        self.job = JOBS[number]
        self.batches = tensor_task.Batches(self.job["samples"])

    def __len__(self) -> int:
        return len(self.job["samples"])

    def iter(self, batch_size: int | None) -> Iterator[tuple[Tensor, Tensor]]:
        return iter(self.batches)


class OwnRecipes(FederatedAveraging):
    """Each user has its own epochs and rate, and none is evaluated on its own data."""

    _steps = 0

    def local_optimizer(self, parameters: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
        return task.sgd(parameters, lr, self._steps)

    def simulate_one_user(self, model: PyTorchModel, user_dataset: User, central_context: Any) -> Any:
        epochs, lr = user_dataset.job["epochs"], user_dataset.job["lr"]
        self._steps = epochs * len(user_dataset.batches)
        recipe = NNTrainHyperParams(local_num_epochs=epochs, local_learning_rate=lr, local_batch_size=task.BATCH)
        context = replace(central_context, model_train_params=recipe, do_evaluation=False)
        return super().simulate_one_user(model, user_dataset, context)


class Recording(TrainingProcessCallback):
    def __init__(self) -> None:
        self.record = task.Record()

    def after_central_iteration(
        self, aggregate_metrics: Metrics, model: PyTorchModel, *, central_iteration: int
    ) -> tuple[bool, Metrics]:
        found = aggregate_metrics.to_simple_dict(to_lowercase=True)
        # In the first round, which is not timed, pfl evaluates before training instead of after it.
        measures = {name: found[f"{name} share"] for name in tensor_task.test_sets()}
        self.record.end_round(central_iteration + 1, measures)
        return False, Metrics()


def averaged_model(algorithm: OwnRecipes) -> PyTorchModel:
    """pfl averages only what has a gradient. The other peers also average BatchNorm's statistics, so those join in."""
    module = Module()
    statistics = {name: buffer for name, buffer in module.named_buffers() if buffer.is_floating_point()}
    central = torch.optim.SGD([*module.parameters(), *statistics.values()], lr=1.0)
    model = PyTorchModel(module, algorithm.local_optimizer, central)
    model.variable_map.update(statistics)
    return model


def evaluation(measure: str, data: tuple[Tensor, Tensor]) -> CentralEvaluationCallback:
    batches = NNEvalHyperParams(local_batch_size=tensor_task.evaluation_batch())
    return CentralEvaluationCallback(Dataset(data), batches, format_fn=lambda n: StringMetricName(f"{measure} {n}"))


def main() -> None:
    rounds, algorithm, recording = task.work()["rounds"], OwnRecipes(), Recording()
    costs = dict(enumerate(map(tensor_task.cost, JOBS)))
    users = FederatedDataset(User, itertools.cycle(costs).__next__, user_id_to_weight=costs)
    algorithm.run(
        algorithm_params=NNAlgorithmParams(
            central_num_iterations=len(rounds),
            evaluation_frequency=len(rounds),
            train_cohort_size=len(rounds[0]),
            val_cohort_size=None,
        ),
        backend=SimulatedBackend(users, None, postprocessors=[WeightByDatapoints()]),
        model=averaged_model(algorithm),
        model_train_params=NNTrainHyperParams(local_num_epochs=1, local_learning_rate=0.0, local_batch_size=task.BATCH),
        callbacks=[*itertools.starmap(evaluation, tensor_task.test_sets().items()), recording],
        send_metrics_to_platform=False,
    )
    recording.record.print()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
