"""FedMAST as a Flower strategy. It needs the `flower` extra."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from torch import nn

from fedmast.defense import FedMast
from fl.defense import Defense, Round
from fl.federation.ruling import rule
from fl.packing import State
from fl.randomness import Stream
from fl.stages import of_module
from fl.weights import Layout, Weights, trained_shapes


class FedMastStrategy(FedAvg):
    """Flower's `FedAvg`, whose other arguments it takes, with a defense in place of the average.

    `model` only tells parameters from buffers, and `stages` maps a parameter's name to its stage. Clients
    reply with their whole state dict and their sample count, as they do to `FedAvg`.
    """

    def __init__(
        self,
        model: nn.Module,
        defense: Defense | None = None,
        stages: Callable[[str], str] | None = None,
        **fedavg: Any,
    ) -> None:
        super().__init__(**fedavg)
        named = {name: stages(name) for name in trained_shapes(model)} if stages else of_module(model)
        self.layout = Layout.of(model, named)
        self.defense = defense or FedMast(history="rolling")
        if self.defense.server_training():
            raise ValueError("this defense needs data at the server, which the strategy does not have")
        self.state: State = {"rounds": 0, "defense": {}}
        """All that it remembers. `fl.packing.pack` and `unpack` store it across a restart."""
        self.rejections: dict[int, dict[int, str]] = {}
        """For each round, the reason for each node that was rejected."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._global = arrays.to_torch_state_dict()
        return super().configure_train(server_round, arrays, config, grid)

    def _read(self, reply: Message) -> tuple[Weights, float] | None:
        """None for a reply that is not one model and a count. It may be hostile, and must not end the training."""
        try:
            ((arrays,), (metrics,)) = reply.content.array_records.values(), reply.content.metric_records.values()
            weights, samples = self.layout.flatten(arrays.to_torch_state_dict()), metrics[self.weighted_by_key]
        except (ValueError, KeyError, TypeError, RuntimeError, EOFError):
            return None
        return (weights, samples) if isinstance(samples, int | float) and 0 < samples < math.inf else None

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        read = {reply.metadata.src_node_id: self._read(reply) for reply in replies if not reply.has_error()}
        sound = {node: found for node, found in read.items() if found}
        rejected = self.rejections[server_round] = dict.fromkeys(read.keys() - sound.keys(), "malformed")
        if not sound:
            return None, None
        model, self.state["rounds"] = self.layout.flatten(self._global), self.state["rounds"] + 1
        round = Round(
            self.state["rounds"],
            list(sound),
            torch.tensor([samples for _, samples in sound.values()], dtype=torch.float64),
            torch.stack([weights.params - model.params for weights, _ in sound.values()]),
            torch.stack([weights.buffers for weights, _ in sound.values()]),
            self.layout,
            Stream.of("flower", self.state["rounds"]),
        )
        ruling = rule(self.defense, round, model, self.state["defense"])
        rejected |= {node: why for node, why in zip(sound, ruling.reasons, strict=True) if why}
        changed = {
            name: t.to(self._global[name].dtype).contiguous() for name, t in self.layout.unflatten(ruling.model).items()
        }
        counts = {"accepted": sum(ruling.accepted), "rejected": len(rejected), "events": len(ruling.events)}
        return ArrayRecord(self._global | changed), MetricRecord(dict(counts))
