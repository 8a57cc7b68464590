"""Starting the actors for some tasks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fl.errors import InputError
from orchestrator.engine import ray_cluster, resources
from orchestrator.engine.actors import Actor, LocalActor
from orchestrator.engine.aggregator import AggregatorService
from orchestrator.engine.client import ClientService
from orchestrator.engine.options import ExecutionOptions
from orchestrator.engine.resources import Node, Placement, Workload
from orchestrator.engine.roster import Roster
from orchestrator.engine.signals import Stop
from orchestrator.engine.task import Task


class Actors(NamedTuple):
    clients: Roster
    aggregators: Sequence[Actor[AggregatorService]]
    device: str
    gpus: float
    """The client actors' shares, added up."""


def choose_device(wanted: str, nodes: Sequence[Node]) -> str:
    has_gpus = any(node.gpus for node in nodes)
    if wanted == "cuda" and not has_gpus:
        raise InputError("--device cuda, but there is no GPU that this job may use")
    return "cuda" if has_gpus and wanted != "cpu" else "cpu"


@contextmanager
def started_actors(
    tasks: Sequence[Task], options: ExecutionOptions, stop: Stop, log: Callable[[str], None]
) -> Iterator[Actors | None]:
    """None if a signal came while Ray was starting."""
    if not options.ray:
        yield _local_actors(choose_device(options.device, [resources.this_node()]), log)
        return
    workload = Workload.of([task.run for task in tasks], options.most_runs)
    store = resources.object_store_size(resources.this_node(), workload)
    with ray_cluster.connect(options.address, options.peers, stop, store) as nodes:
        yield None if stop.by else _ray_actors(nodes, workload, options, log)


def _local_actors(device: str, log: Callable[[str], None]) -> Actors:
    gpus = 1 if device == "cuda" else 0
    clients = Roster([LocalActor(ClientService, device)], device, log, in_process=True)
    return Actors(clients, [LocalActor(AggregatorService)], device, gpus)


def _ray_actors(nodes: list[Node], workload: Workload, options: ExecutionOptions, log: Callable[[str], None]) -> Actors:
    from orchestrator.engine.ray_actors import (  # only once `ray_cluster` has set Ray up
        AggregatorActor,
        ClientActor,
        RayActor,
    )

    device = choose_device(options.device, nodes)
    if not any(node.can_train_on(device) for node in nodes):
        raise InputError(f"the Ray cluster at {options.address} has no node with room for a client actor")
    placements = resources.place_clients(nodes, device, workload, options.client_actors)
    clients = [RayActor(ClientActor, placement, ClientService, device) for placement in placements]
    aggregators = []
    for number in range(resources.count_aggregators(nodes, len(placements), workload)):
        anywhere = Placement(nodes[number % len(nodes)].id, cpus=0, gpus=0, core=None)
        aggregators.append(RayActor(AggregatorActor, anywhere, AggregatorService))
    gpus = sum(placement.gpus for placement in placements)
    return Actors(Roster(clients, device, log), aggregators, device, gpus)
