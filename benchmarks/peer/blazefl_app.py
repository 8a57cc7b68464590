"""FedAvg on BlazeFL, in the mode that its README recommends: threads of a Python without the GIL.

`blazefl_app.py WORKERS` prints each round's seconds, MTA and ASR as JSON.
"""

import copy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import peer_task as task
import tensor_task
import torch
from blazefl.contrib import FedAvgBaseServerHandler, FedAvgDownlinkPackage, FedAvgUplinkPackage
from blazefl.core import ThreadPoolClientTrainer, deserialize_model, serialize_model


class Selector:
    def select_model(self, model_name: str) -> task.Net:
        """In torch's usual layout, the only one that `serialize_model` takes."""
        return tensor_task.first_net().to(memory_format=torch.contiguous_format)


class Trainer(ThreadPoolClientTrainer[FedAvgUplinkPackage, FedAvgDownlinkPackage]):
    """A client's id is its place in `jobs`."""

    def __init__(self, workers: int) -> None:
        self.num_parallels, self.device, self.device_count = workers, "cpu", 0
        self.cache, self.stop_event = [], threading.Event()
        self.jobs: list[task.Job] = []
        self._template = tensor_task.first_net()

    def net_with(self, payload: FedAvgDownlinkPackage) -> task.Net:
        net = copy.deepcopy(self._template)
        deserialize_model(net, payload.model_parameters)
        return net

    def worker(
        self, cid: int, device: str, payload: FedAvgDownlinkPackage, stop_event: threading.Event
    ) -> FedAvgUplinkPackage:
        net, job = self.net_with(payload), self.jobs[cid]
        task.train(net, tensor_task.Batches(job["samples"]), job["epochs"], job["lr"])
        parameters = serialize_model(net.to(memory_format=torch.contiguous_format))
        return FedAvgUplinkPackage(cid, parameters, len(job["samples"]))

    def uplink_package(self) -> list[FedAvgUplinkPackage]:
        packages, self.cache = self.cache, []
        return packages


def evaluate(net: task.Net, workers: int) -> dict[str, float]:
    """On all the threads. BlazeFL's own server would take the batches one after another."""
    measures, size = {}, tensor_task.evaluation_batch()
    with ThreadPoolExecutor(workers) as threads:
        for name, (inputs, answers) in tensor_task.test_sets().items():
            hits = threads.map(partial(tensor_task.count_hits, net), inputs.split(size), answers.split(size))
            measures[name] = sum(hits) / len(answers)
    return measures


def main(workers: int) -> None:
    if sys._is_gil_enabled():
        sys.exit("BlazeFL's threads would take turns: give it a free-threaded Python")
    rounds = task.work()["rounds"]
    handler = FedAvgBaseServerHandler(
        model_selector=Selector(),
        model_name="resnet",
        dataset=None,
        global_round=len(rounds),
        num_clients=len(rounds[0]),
        sample_ratio=1.0,
        device="cpu",
        batch_size=tensor_task.evaluation_batch(),
        seed=0,
    )
    trainer, record = Trainer(workers), task.Record()
    for number, jobs in enumerate(rounds, start=1):
        trainer.jobs = sorted(jobs, key=tensor_task.cost, reverse=True)  # so that the threads end together
        trainer.local_process(handler.downlink_package(), handler.sample_clients())
        for package in trainer.uplink_package():
            handler.load(package)
        record.end_round(number, evaluate(trainer.net_with(handler.downlink_package()).eval(), workers))
    record.print()


if __name__ == "__main__":
    main(int(sys.argv[1]))
