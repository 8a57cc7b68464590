"""Running unfinished work to its end, or to a signal."""

import asyncio
import platform
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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
from orchestrator.engine.task import ActorLostError, Task, WorkError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)


@dataclass(frozen=True)
class Options:
    device: Literal["auto", "cpu", "cuda"] = "auto"
    client_actors: int | None = None
    address: str | None = None
    ray: bool = True
    retry_failed: bool = False
    wait: bool = True
    """Whether to wait for runs that another job has claimed."""


class Outcome(NamedTuple):
    failed: dict[str, str]
    """The cause for each id."""
    stopped_by: signal.Signals | None


class Staff(NamedTuple):
    clients: list[Actor]
    aggregators: list[Actor]
    device: str


def choose_device(wanted: str, nodes: Sequence[Node]) -> str:
    has_gpus = any(node.gpus for node in nodes)
    if wanted == "cuda" and not has_gpus:
        raise InputError("--device cuda, but there is no GPU that this job may use")
    return "cuda" if has_gpus and wanted != "cpu" else "cpu"


def check_device(options: Options) -> None:
    if not options.address and choose_device(options.device, [resources.this_node()]) == "cuda":
        require_cuda()


@contextmanager
def _staff(tasks: Sequence[Task], options: Options) -> Iterator[Staff]:
    if not options.ray:
        device = choose_device(options.device, [resources.this_node()])
        yield Staff([LocalActor(CLIENT, device)], [LocalActor(AGGREGATOR)], device)
        return
    with ray_cluster.connect(options.address) as nodes:
        from orchestrator.engine.ray_actors import Aggregator, Client, RayActor

        device = choose_device(options.device, nodes)
        per_round = max(task.run.config["clients_per_round"] for task in tasks)
        if not any(node.cpus and (node.gpus or device == "cpu") for node in nodes):
            raise InputError(f"the Ray cluster at {options.address} has no node with room for a client actor")
        seats = resources.seats(nodes, device, options.client_actors, useful=len(tasks) * (per_round + 2))
        # A round's jobs differ in length, so one run keeps only about half of its clients' actors busy.
        working = min(len(seats), sum(node.cpus for node in nodes))
        lanes = min(len(tasks), 1 + -(-2 * working // per_round))
        yield Staff(
            [RayActor(Client, seat, CLIENT, device) for seat in seats],
            [RayActor(Aggregator, Seat(nodes[n % len(nodes)].id, 0, 0, None), AGGREGATOR) for n in range(lanes)],
            device,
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
    versions = {name: version(name) for name in ("fedmast", "torch", "ray", "numpy")}
    hardware = {"device": staff.device, "cpu": _processor(), "gpu": gpu, "client_actors": len(staff.clients)}
    return versions | {"python": platform.python_version()} | hardware


async def _supervise(tasks: Sequence[Task], staff: Staff, options: Options, console: Console) -> Outcome:
    failed: dict[str, str] = {}
    stopped_by: list[signal.Signals] = []

    async def work() -> None:
        environment = await _environment(staff)
        with Display(tasks, console) as display:
            settings = (environment, options.retry_failed, options.wait, failed)
            await Scheduler(Pool(staff.clients), staff.aggregators, display, *settings).run(tasks)

    loop, working = asyncio.get_running_loop(), asyncio.create_task(work())

    def stop(number: int, frame: Any) -> None:
        if stopped_by and number == signal.SIGINT:
            raise KeyboardInterrupt
        if not stopped_by:
            stopped_by.append(signal.Signals(number))
            loop.call_soon_threadsafe(working.cancel)

    # Ray has put in a handler of its own by now. A signal that is ignored, as under nohup, stays so.
    before = {
        number: signal.signal(number, stop) for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        await working
    except asyncio.CancelledError:
        if not stopped_by:
            raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return Outcome(failed, stopped_by[0] if stopped_by else None)


def execute(tasks: Sequence[Task], options: Options, console: Console) -> Outcome:
    if not tasks:
        return Outcome({}, None)
    with _staff(tasks, options) as staff:
        return asyncio.run(_supervise(tasks, staff, options, console))
