"""A run's federation, which any process rebuilds from the run's settings."""

from functools import cached_property, lru_cache

import numpy as np

from fl.attack import Campaign
from fl.data import cache
from fl.data.partition import Partition, partition
from fl.errors import InputError
from fl.randomness import Stream
from fl.schedule import attacker_pool, participants
from grids.experiment import Experiment
from orchestrator.engine.task import Task
from orchestrator.store.manifest import files_folder


@lru_cache(maxsize=4)
def _data(name: str, image_size: int | None, fingerprint: str) -> cache.Dataset:
    data = cache.load(name, image_size)
    if data.description.fingerprint != fingerprint:
        raise InputError(f"the data set {name} is not the same here as where, or when, the job began")
    return data


class World:
    def __init__(self, task: Task) -> None:
        experiment = Experiment.restore(task.run, files_folder(task.results))
        self.federation, self.model = experiment.federation, experiment.model
        self.attack, self.defense = experiment.attack, experiment.defense
        self.data = _data(self.federation.dataset, self.federation.image_size, task.fingerprint)
        # A history is recorded on the same clients, but with draws of its own.
        self.stream = Stream.of(self.federation.seed, task.run.kind)

    @cached_property
    def partition(self) -> Partition:
        federation = self.federation
        labels = self.data.train.labels.numpy()
        return partition(labels, self.data.owners, federation.clients, federation.alpha, federation.seed)

    @cached_property
    def pool(self) -> list[np.ndarray]:
        """The samples of each member of the attackers' pool."""
        members = attacker_pool(self.attack, self.federation.clients, self.stream)
        sybils = isinstance(self.attack, Campaign) and self.attack.sybils
        return [self.partition.clients[members[0] if sybils else client] for client in members]

    def participants(self, round: int) -> dict[int, int | None]:
        federation = self.federation
        return participants(self.attack, federation.clients, federation.clients_per_round, round, self.stream)

    def client_stream(self, round: int, client: int) -> Stream:
        return self.stream.sub("client", round, client)

    def server_samples(self, round: int) -> list[np.ndarray]:
        """The data of each update that the defense asks the server to train."""
        if not (wanted := self.defense.server_training()):
            return []
        clients, spare = self.partition
        if wanted.data == "clients":
            drawn = self.stream.sub("server", round).rng().permutation(len(clients))
            return [clients[client] for client in drawn[: wanted.amount]]
        if len(spare) < wanted.amount:
            raise InputError(f"the server needs {wanted.amount} examples, but only {len(spare)} are no client's")
        return [self.stream.sub("server data").rng().permutation(spare)[: wanted.amount]]


world_of = lru_cache(maxsize=32)(World)
