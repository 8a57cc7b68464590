"""FedMAST's features: what they leave to the aggregator with a large model, and what they cost as a library."""

import functools
import multiprocessing
import pickle
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

import fedmast
from benchmarks.harness import Bench
from fedmast.defense import FedMast
from fedmast.observer import FeatureLog
from fl.attack import NoAttack, Submission
from fl.data import cache
from fl.defense import Defense
from fl.defenses.fedavg import FedAvg
from fl.federation.loop import fitted_context
from fl.federation.messages import ClientUpdate, TrainingResult
from fl.federation.observer import Observer
from fl.federation.server import Server, first_state
from fl.federation.settings import Federation
from fl.federation.summarising import summarisers, with_summaries
from fl.model import Network
from fl.randomness import Stream
from fl.training.devices import prepare
from fl.vision.resnet import TinyResNet18
from orchestrator.engine.ledger import Ledger

_CLIENTS = 10
_LARGE_WIDTH = 64
_WARM_UP = 4


def aggregator(bench: Bench) -> None:
    """All that the aggregator does in a round of 10 clients with 11 million parameters, but for checkpoints."""
    # Warm-up takes the mean. After it, an outlier has to be rescued, and that event brings the median.
    fedmast_defense = FedMast(history="rolling", warmup=_WARM_UP, min_accept=_CLIENTS)
    _time_aggregator("fedmast", fedmast_defense, observer=None, rounds=_WARM_UP + 3)
    _time_aggregator("fedavg with features", FedAvg(), observer=FeatureLog(), rounds=4)
    _time_aggregator("fedavg", FedAvg(), observer=None, rounds=4)


def _time_aggregator(name: str, defense: Defense, observer: Observer | None, rounds: int) -> None:
    federation = Federation(dataset="digits", clients=_CLIENTS, clients_per_round=_CLIENTS, init="random")
    context = fitted_context(federation, TinyResNet18(width=_LARGE_WIDTH), NoAttack(), defense)
    learner = context.new_learner(prepare("cpu"))
    server = Server(context, learner.network, first_state(context, learner.network, None, None), observer)
    ledger = Ledger(name, defense_logs_features=isinstance(defense, FedMast))

    result = with_summaries(_noise_updates(server), summarisers(context.defense, observer), learner)
    if result.summary_seconds:
        print(f"{name}, on a client actor: {sum(result.summary_seconds.values()) / _CLIENTS:.2f} s an update")

    object_store = np.ones(4 * server.state.model.params.nbytes, np.uint8)
    times_by_policy = defaultdict(list)
    for _ in range(rounds):
        began, began_on_cpu = time.perf_counter(), time.process_time()
        record = server.step([result])
        ledger.add_round(record, seconds=0)
        _send(server.broadcast(), object_store)
        _send(server.snapshot(), object_store)
        if record.round > 1:  # which has no baseline yet
            times_by_policy[record.policy].append((time.perf_counter() - began, time.process_time() - began_on_cpu))
    for policy, times in times_by_policy.items():
        wall, cpu = np.median(times, axis=0)
        print(f"{name}, on the aggregator: {wall:.2f} s a round that takes the {policy} ({cpu:.2f} s of CPU time)")


def _noise_updates(server: Server) -> TrainingResult:
    """One for each client. The first stands out."""
    params, buffers = server.state.model
    updates = {}
    for client in range(_CLIENTS):
        scale = 1e-2 if client == 0 else 1e-3
        updates[client] = ClientUpdate.of(Submission(scale * Stream.of("update", client).normal(params), buffers))
    return TrainingResult(phase="train", updates=updates, seconds=0, kernels="torch")


def _send(message: object, object_store: np.ndarray) -> None:
    """As Ray does: pickle it with its arrays set aside, and copy all of that into the store."""
    arrays: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(message, protocol=5, buffer_callback=arrays.append)
    end = 0
    for part in [rest, *(array.raw() for array in arrays)]:
        start, end = end, end + len(part)
        object_store[start:end] = np.frombuffer(part, np.uint8)


def library(bench: Bench) -> None:
    """`fedmast.features` on 10 updates in a new process as it starts, and in one that is set up as a run's are."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as plain, ProcessPoolExecutor(1, spawn, prepare, ("cpu",)) as prepared:
        for width, turns in ((8, 41), (_LARGE_WIDTH, 2)):
            # They take turns, so that both meet the same load on the machine.
            seconds = [
                [side.submit(_time_features, width).result() for side in (plain, prepared)] for _ in range(turns)
            ]
            as_library, in_a_run = np.median(seconds, axis=0)
            wall, cpu = as_library / in_a_run
            print(
                f"fedmast.features, width {width}: {1000 * as_library[0]:.0f} ms as a library, and "
                f"{1000 * in_a_run[0]:.0f} ms in a run: {wall:.2f} times ({cpu:.2f} in its thread's CPU time)",
                flush=True,
            )


def _time_features(width: int) -> tuple[float, float]:
    """One call's seconds: by the wall clock, and of the thread's CPU time."""
    baseline, *updates = _named_updates(width)
    began, began_on_cpu = time.perf_counter(), time.thread_time()
    fedmast.features(updates, baseline)
    return time.perf_counter() - began, time.thread_time() - began_on_cpu


@functools.cache
def _named_updates(width: int) -> list[dict[str, torch.Tensor]]:
    """A baseline, and one for each client."""
    shapes = Network(TinyResNet18(width=width), cache.outline("cifar10")).layout.params.shapes
    torch.manual_seed(0)
    return [{name: 1e-3 * torch.randn(shapes[name]) for name in shapes} for _ in range(1 + _CLIENTS)]
