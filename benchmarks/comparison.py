"""A CPU round in fp32 beside the peers that `--peer` names: on the paper's model, and on a full-width ResNet-18."""

import os
from dataclasses import replace
from pathlib import Path
from statistics import median
from unittest.mock import patch

from benchmarks import instructions
from benchmarks.harness import Bench
from benchmarks.rounds import task_of, time_ours, time_peer
from fl.data import cache
from fl.model import Network
from fl.randomness import Stream
from fl.vision.resnet import TinyResNet18
from orchestrator.engine.contexts import context_of
from orchestrator.engine.resources import this_node

_WIDTH = 64
_WIDE_TRAINING, _WIDE_TEST = 640, 200
"""Samples. Four clients then train on about 128 each."""
_WIDE_GRID = f"""
clients = 4
clients_per_round = 4
alpha = 1e9
client.epochs = 1
model = 'wide'
[model.wide]
use = 'tiny-resnet18'
width = {_WIDTH}
"""


def beside_peers(bench: Bench) -> None:
    """An attack-free FedAvg round, with MTA and ASR on the whole test split."""
    _compare(bench, "peers", "")


def wide_beside_peers(bench: Bench) -> None:
    """The same at width 64, from random weights, and on the first few samples so that a round takes seconds."""
    data = cache.load(bench.dataset)
    arrays = {}
    for name, split, count in (("train", data.train, _WIDE_TRAINING), ("test", data.test, _WIDE_TEST)):
        arrays[f"{name}_images"] = split.samples[:count].numpy()
        arrays[f"{name}_labels"] = split.labels[:count].numpy()
    description = replace(data.description, facts=replace(data.description.facts, samples=_WIDE_TRAINING))
    network, weights = Network(TinyResNet18(width=_WIDTH), description), bench.folder / "wide.safetensors"
    weights.write_bytes(network.serialise(network.random_weights(Stream.of("benchmark"))))
    with patch.dict(os.environ, FEDMAST_DATA=str(bench.folder / "cache")):
        cache.write(cache.path_of("few"), cache.fingerprinted(description, arrays), arrays)
        _compare(replace(bench, dataset="few", weights=weights), "wide", _WIDE_GRID)


def _compare(bench: Bench, name: str, settings: str) -> None:
    """The sides take turns, so that a ratio is of times that were taken close together."""
    if not bench.peers or bench.device != "cpu":
        print("left out: it needs a CPU, and --peer NAME=PYTHON")
        return
    print(f"every side computes with {instructions.in_use()}")
    ratios: dict[str, list[float]] = {peer.name: [] for peer in bench.peers}
    for repeat in range(1, bench.repeats + 1):
        grid = bench.grid(f"{name}-{repeat}", f"defense = 'fedavg'\nrounds = {bench.rounds}\n{settings}")
        ours = time_ours(bench, grid)
        for peer in bench.peers:
            ratios[peer.name].append(time_peer(bench, peer, grid, _workers(bench, grid)) / ours)
    for peer_name, found in ratios.items():
        print(f"{median(found):.2f} times as fast as {peer_name} ({min(found):.2f} to {max(found):.2f})")


def _workers(bench: Bench, grid: Path) -> int:
    """One for each core, as far as a round has clients for them."""
    return min(this_node().cpus, context_of(task_of(bench, grid)).federation.clients_per_round)
