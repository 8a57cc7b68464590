"""The client actor. It keeps data and networks on its device, and nothing on which a result depends."""

import json
import time
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fl.attack import Attacker, Coalition, Submission, carry_out
from fl.learner import Learner
from fl.model import Network
from fl.packing import State, moved
from fl.randomness import Stream
from fl.weights import Weights
from orchestrator.engine.process import prepare
from orchestrator.engine.task import Reply, Task
from orchestrator.engine.world import World, world_of


class Broadcast(NamedTuple):
    """What the aggregator hands out for a round."""

    model: Weights
    last_change: Weights | None = None
    """The latest change that was applied to the model."""
    coalition: State | None = None
    defense: State | None = None
    """Only in a run whose attack is an `Insider`."""


@dataclass(frozen=True)
class Delivery:
    """What one job hands to the aggregator."""

    phase: str
    """`train`, `attack`, or `defense` for the server's own training."""
    seconds: float
    submissions: dict[int, Submission]
    coalition: State | None = None


@dataclass(frozen=True)
class _Kind:
    """Runs that agree on `key` can use one learner."""

    key: tuple[str, str]
    world: World = field(compare=False)


class ClientActor:
    def __init__(self, device: str) -> None:
        self.device = prepare(device)
        self._learners = lru_cache(maxsize=4)(self._new_learner)

    def gpu_name(self) -> Reply:
        return Reply(torch.cuda.get_device_name() if self.device.type == "cuda" else None)

    def _new_learner(self, kind: _Kind) -> Learner:
        world, facts = kind.world, kind.world.data.description.facts
        return Learner(
            Network(world.model, facts.shape, facts.classes),
            world.data,
            self.device,
            world.federation.precision,
        )

    def _open(self, task: Task) -> tuple[World, Learner]:
        world = world_of(task)
        bearing = [item for item in task.run.config.items() if item[0].startswith(("model", "image_size", "precision"))]
        return world, self._learners(_Kind((task.fingerprint, json.dumps(bearing)), world))

    def _honest(self, task: Task, samples: np.ndarray, stream: Stream, model: Weights) -> Submission:
        world, learner = self._open(task)
        trained = learner.train(model, samples, world.federation.client.draw(stream), stream).to("cpu")
        return Submission(trained.params - model.params, trained.buffers)

    def train(self, task: Task, round: int, client: int, broadcast: Broadcast) -> Reply:
        began, world = time.perf_counter(), world_of(task)
        submission = self._honest(
            task, world.partition.clients[client], world.client_stream(round, client), broadcast.model
        )
        return Reply(payload=Delivery("train", time.perf_counter() - began, {client: submission}))

    def train_for_server(self, task: Task, round: int, number: int, broadcast: Broadcast) -> Reply:
        began, world = time.perf_counter(), world_of(task)
        stream = world.stream.sub("server", round, number)
        submission = self._honest(task, world.server_samples(round)[number], stream, broadcast.model)
        return Reply(payload=Delivery("defense", time.perf_counter() - began, {number: submission}))

    def attack(self, task: Task, round: int, ranks: dict[int, int], broadcast: Broadcast) -> Reply:
        """One attacker, or a whole coalition."""
        began = time.perf_counter()
        world, learner = self._open(task)
        last = broadcast.last_change and broadcast.last_change.to(self.device)
        attackers = [
            Attacker(
                round,
                rank,
                [samples.copy() for samples in world.pool],
                broadcast.model.to(self.device),
                last.params if last else None,
                last.buffers if last else None,
                world.federation.clients_per_round,
                world.federation.client,
                world.attack.patch(world.data.description, rank).to(self.device),
                world.client_stream(round, client),
                learner,
                moved(broadcast.defense, "cpu"),
            )
            for client, rank in ranks.items()
        ]
        # Arrays from Ray are read-only, and the aggregator keeps all state on the host.
        state = moved(broadcast.coalition or {}, self.device) if isinstance(world.attack, Coalition) else None
        submissions = dict(zip(ranks, carry_out(world.attack, attackers, state), strict=True))
        return Reply(payload=Delivery("attack", time.perf_counter() - began, submissions, moved(state, "cpu")))

    def evaluate(self, task: Task, part: slice, broadcast: Broadcast) -> Reply:
        began = time.perf_counter()
        world, learner = self._open(task)
        patch = world.attack.patch(world.data.description)
        if isinstance(world.attack, Coalition):
            patch = world.attack.current(patch, broadcast.coalition or {})
        tally = learner.evaluate(broadcast.model, part, patch)
        return Reply((tally, time.perf_counter() - began))

    def pretrain(self, task: Task, epoch: int, progress: tuple[Weights, Tensor]) -> Reply:
        """One epoch; `progress` is the weights and the momentum."""
        world, learner = self._open(task)
        settings, velocity = world.federation.pretrain, progress[1].to(self.device)
        stream, samples = Stream.of(settings.seed, "pretraining"), np.arange(len(learner.labels))
        weights = learner.train(progress[0], samples, settings.recipe, stream, jitter=False, only=(epoch, velocity))
        return Reply(payload=(weights.to("cpu"), velocity.cpu()))
