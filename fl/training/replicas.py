"""Which work a learner gives to CUDA graphs, and the replicas that do it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fl.data.dataset import Dataset
from fl.training import cuda_stream
from fl.training.devices import wanted_kernels
from fl.training.placed import PlacedNetwork
from fl.training.programs import Trust
from fl.training.rehearsal import python_state
from fl.training.replica import Replica
from fl.training.signatures import is_transparent

MOST_STREAMS = 16
USUAL_STREAMS = 4
"""How many honest clients an actor trains at once, unless the user says. It is a guess that `make gpu` tests."""


def usual_streams(device_type: str) -> int:
    return USUAL_STREAMS if _are_graphs_wanted(torch.device(device_type)) else 1


def _are_graphs_wanted(device: torch.device) -> bool:
    return cuda_stream.has_graphs(device) and wanted_kernels() != "torch"


class Replicas:
    """They are made when they are first needed. On a CPU there are none."""

    def __init__(self, network: PlacedNetwork, data: Dataset) -> None:
        self._network, self._data = network, data
        self.most = MOST_STREAMS if _are_graphs_wanted(network.device) else 0
        """How many may work at once."""
        self.trust = Trust()
        self._replicas: list[Replica] = []
        self._as_built = python_state(network.module) if self.most else []

    def __len__(self) -> int:
        return len(self._replicas)

    @property
    def graphs(self) -> int:
        return sum(replica.graphs for replica in self._replicas)

    def can_replay(self, what: str, *values: Any) -> bool:
        """Whether a replica would do work that depends on those values just as the learner's own network would."""
        if not self.most or self.trust.is_lost:
            return False
        if not all(map(is_transparent, values)):
            cause = "its loss, projection or trigger is not marked as pure"
        elif python_state(self._network.module) != self._as_built:
            cause = "the network's layers, attributes or hooks have been changed"
        elif torch.is_inference_mode_enabled() or torch.is_autocast_enabled(self._network.device.type):
            cause = "it was called within autocast or inference mode"
        else:
            return True
        self.trust.refuse(what, cause)
        return False

    @contextmanager
    def working(self, count: int) -> Iterator[list[Replica]]:
        """That many replicas. Afterwards the caller's stream may use their results."""
        while len(self._replicas) < count:
            self._replicas.append(Replica(self._network, self._data, self.trust))
        replicas = self._replicas[:count]
        for replica in replicas:
            replica.make_room()
        try:
            yield replicas
        finally:
            for replica in replicas:
                replica.stream.join()
        if self.trust.is_lost:
            self._drop_all()

    def halve(self) -> bool:
        """Drop all graphs, and allow half the replicas that there were; after one, none. False if none was allowed."""
        if not self.most or self.trust.is_lost:
            return False
        in_use = min(self.most, max(2, len(self._replicas)))
        self.most = in_use // 2
        if not self.most:
            self.trust.lose("the device is short of memory")
        self._drop_all()
        return True

    def _drop_all(self) -> None:
        while self._replicas:
            self._replicas.pop().forget()
