"""FedAvg on Flower's simulation engine, in the shape of its PyTorch tutorial: `flower_app.py WORKERS CORES`.

It prints each round's seconds, MTA and ASR as JSON.
"""

import os
import sys
from collections.abc import Iterable

import peer_task as task
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from safetensors.torch import load_file

client_app, server_app = ClientApp(), ServerApp()


@client_app.train()
def train(message: Message, context: Context) -> Message:
    net, config = task.Net(), message.content["config"]
    net.load_state_dict(message.content["arrays"].to_torch_state_dict())
    job = task.work()["rounds"][config["server-round"] - 1][config["seat"]]
    task.train(net, task.loader(job["samples"]), job["epochs"], job["lr"])
    reply = {"arrays": ArrayRecord(net.state_dict()), "metrics": MetricRecord({"num-examples": len(job["samples"])})}
    return Message(RecordDict(reply), reply_to=message)


class SameClients(FedAvg):
    """Each sampled node does the work of one of the clients that fedmast drew for the round."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_train(server_round, arrays, config, grid))
        for seat, message in enumerate(messages):
            message.content = RecordDict({"arrays": arrays, "config": ConfigRecord({**config, "seat": seat})})
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Flower would go on without a client that fails, and the round would be less work than fedmast's."""
        replies = list(replies)
        reasons = [reply.error.reason for reply in replies if reply.has_error()]
        if reasons or len(replies) != len(task.work()["rounds"][server_round - 1]):
            raise RuntimeError(f"Flower lost a client in round {server_round}: {reasons[:1]}")
        return super().aggregate_train(server_round, replies)


@server_app.main()
def serve(grid: Grid, context: Context) -> None:
    net, record = task.Net(), task.Record()
    net.load_state_dict(load_file(task.work()["weights"]))

    def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord | None:
        if server_round == 0:  # it would not be timed
            return None
        net.load_state_dict(arrays.to_torch_state_dict())
        measures = task.test(net)
        record.end_round(server_round, measures)
        return MetricRecord(measures)

    rounds, clients = len(task.work()["rounds"]), task.work()["clients"]
    share = len(task.work()["rounds"][0]) / clients
    strategy = SameClients(fraction_train=share, fraction_evaluate=0.0, min_available_nodes=clients)
    strategy.start(grid, ArrayRecord(net.state_dict()), rounds, evaluate_fn=evaluate)
    record.print()


if __name__ == "__main__":
    workers, cores = map(int, sys.argv[1:])
    gpus = int(task.DEVICE.type == "cuda")
    ray = {"address": "local", "num_cpus": cores, "num_gpus": gpus, "_temp_dir": os.environ["RAY_TMPDIR"]}
    each = {"num_cpus": cores // workers, "num_gpus": gpus / workers}
    backend = {"init_args": ray, "client_resources": each}
    run_simulation(server_app, client_app, task.work()["clients"], backend_config=backend)
