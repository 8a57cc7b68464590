"""FedAvg on Flower's simulation engine, in the shape of its PyTorch tutorial: `peer_app.py WORKERS CORES`.

It prints each round's seconds, MTA and ASR as JSON.
"""

import json
import os
import sys
import time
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
    task.train(net, job["samples"], job["epochs"], job["lr"])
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


@server_app.main()
def serve(grid: Grid, context: Context) -> None:
    net, rows, ends = task.Net(), [], [time.perf_counter()]
    net.load_state_dict(load_file(task.work()["weights"]))

    def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord:
        net.load_state_dict(arrays.to_torch_state_dict())
        measures = task.test(net)
        ends.append(time.perf_counter())
        rows.append({"round": server_round, "seconds": ends[-1] - ends[-2], **measures})
        return MetricRecord(measures)

    rounds = len(task.work()["rounds"])
    strategy = SameClients(fraction_train=0.1, fraction_evaluate=0.0, min_available_nodes=100)
    result = strategy.start(grid, ArrayRecord(net.state_dict()), rounds, evaluate_fn=evaluate)
    if len(result.train_metrics_clientapp) != rounds:
        raise RuntimeError("Flower's clients failed in some round")
    print(json.dumps(rows))


if __name__ == "__main__":
    workers, cores = map(int, sys.argv[1:])
    gpus = int(task.DEVICE.type == "cuda")
    ray = {"address": "local", "num_cpus": cores, "num_gpus": gpus, "_temp_dir": os.environ["RAY_TMPDIR"]}
    each = {"num_cpus": cores // workers, "num_gpus": gpus / workers}
    run_simulation(server_app, client_app, 100, backend_config={"init_args": ray, "client_resources": each})
