"""Running unfinished work to its end, or to a signal."""

import asyncio
import platform
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rich.console import Console

from fl.errors import InputError
from orchestrator.engine import ray_cluster, resources
from orchestrator.engine.actors import AGGREGATOR, CLIENT, Actor, LocalActor
from orchestrator.engine.pool import Pool
from orchestrator.engine.process import require_cuda
from orchestrator.engine.progress import Display
from orchestrator.engine.resources import Node, Seat
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.signals import Stop
from orchestrator.engine.task import ActorLostError, Task, WorkError
from slurm.commands import Peer


@dataclass(frozen=True)
class Options:
    device: Literal["auto", "cpu", "cuda"] = "auto"
    client_actors: int | None = None
    address: str | None = None
    ray: bool = True
    retry_failed: bool = False
    wait: bool = True
    """Whether to wait for runs that another job has claimed."""
    peers: Sequence[Peer] = ()
    """Other nodes to form the Ray cluster with."""
    most_runs: int | None = None
    """At once, so that other jobs get their part."""
    failed_before: Mapping[str, int] = field(default_factory=dict)
    """Runs' failures when a job was submitted. Unlike `retry_failed`, it allows one more try among all its tasks."""


class Outcome(NamedTuple):
    failed: dict[str, str]
    """The cause for each id."""
    stopped_by: signal.Signals | None


class Staff(NamedTuple):
    clients: list[Actor]
    aggregators: list[Actor]
    device: str
    gpus: float = 0
    """The client actors' shares, added up."""


def choose_device(wanted: str, nodes: Sequence[Node]) -> str:
    has_gpus = any(node.gpus for node in nodes)
    if wanted == "cuda" and not has_gpus:
        raise InputError("--device cuda, but there is no GPU that this job may use")
    return "cuda" if has_gpus and wanted != "cpu" else "cpu"


def check_device(options: Options) -> None:
    if not options.address and choose_device(options.device, [resources.this_node()]) == "cuda":
        require_cuda()


@contextmanager
def _staff(tasks: Sequence[Task], options: Options, stop: Stop) -> Iterator[Staff | None]:
    """None if a signal came while Ray was starting."""
    if not options.ray:
        device = choose_device(options.device, [resources.this_node()])
        yield Staff([LocalActor(CLIENT, device)], [LocalActor(AGGREGATOR)], device, int(device == "cuda"))
        return
    with ray_cluster.connect(options.address, options.peers, stop) as nodes:
        if stop.by:
            yield None
            return
        from orchestrator.engine.ray_actors import Aggregator, Client, RayActor

        device = choose_device(options.device, nodes)
        per_round = max(task.run.config["clients_per_round"] for task in tasks)
        if not any(node.cpus and (node.gpus or device == "cpu") for node in nodes):
            raise InputError(f"the Ray cluster at {options.address} has no node with room for a client actor")
        seats = resources.seats(nodes, device, options.client_actors, useful=len(tasks) * (per_round + 2))
        # A round's jobs differ in length, so one run keeps only about half of its clients' actors busy.
        working = min(len(seats), sum(node.cpus for node in nodes))
        lanes = min(len(tasks), options.most_runs or len(tasks), 1 + -(-2 * working // per_round))
        yield Staff(
            [RayActor(Client, seat, CLIENT, device) for seat in seats],
            [RayActor(Aggregator, Seat(nodes[n % len(nodes)].id, 0, 0, None), AGGREGATOR) for n in range(lanes)],
            device,
            sum(seat.gpus for seat in seats),
        )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")),
        platform.machine(),
    )


async def _environment(staff: Staff) -> dict[str, Any]:
    try:
        gpu = (await staff.clients[0].call("gpu_name")).value
    except WorkError as error:
        raise InputError(f"a client actor cannot start: {error}") from None
    except ActorLostError:
        gpu = "unknown" if staff.device == "cuda" else None
    versions = {name: version(name) for name in ("fedmast", "torch", "ray", "numpy", "numba")}
    hardware = {"device": staff.device, "cpu": _processor(), "gpu": gpu, "client_actors": len(staff.clients)}
    hardware["gpus"] = round(staff.gpus, 2)
    return versions | {"python": platform.python_version()} | hardware


async def _supervise(
    tasks: Sequence[Task], staff: Staff, options: Options, console: Console, stop: Stop
) -> dict[str, str]:
    failed: dict[str, str] = {}

    async def work() -> None:
        environment = await _environment(staff)
        with Display(tasks, console) as display:
            settings = (environment, options.retry_failed, options.wait, failed, options.failed_before)
            try:
                async with asyncio.TaskGroup() as group:
                    watch = group.create_task(ray_cluster.watch() if options.ray else asyncio.sleep(0))
                    await Scheduler(Pool(staff.clients), staff.aggregators, display, *settings).run(tasks)
                    watch.cancel()
            except* ConnectionError:
                raise ConnectionError(
                    "the Ray cluster has lost this node, or has no room left for a client actor; the checkpoints stand"
                ) from None

    loop, working = asyncio.get_running_loop(), asyncio.create_task(work())
    stop.then = lambda: loop.call_soon_threadsafe(working.cancel)
    if stop.by:
        working.cancel()
    try:
        await working
    except asyncio.CancelledError:
        if not stop.by:
            raise
    finally:
        stop.then = None
    return failed


def execute(tasks: Sequence[Task], options: Options, console: Console, stop: Stop | None = None) -> Outcome:
    """Raises `ConnectionError` if the Ray cluster does not form, or loses all its room. `stop` is the caller's own."""
    if not tasks:
        return Outcome({}, None)
    with nullcontext(stop) if stop else Stop() as stop, _staff(tasks, options, stop) as staff:
        failed = asyncio.run(_supervise(tasks, staff, options, console, stop)) if staff else {}
    return Outcome(failed, stop.by)
