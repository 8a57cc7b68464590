"""Running unfinished work to its end, or to a signal."""

import asyncio
import platform
import signal
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

from rich.console import Console

from fl.training import devices
from orchestrator.engine import contexts, ray_cluster, resources
from orchestrator.engine.errors import NoGpuError
from orchestrator.engine.options import ExecutionOptions
from orchestrator.engine.progress import Display
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.signals import Stop
from orchestrator.engine.staffing import Actors, choose_device, started_actors
from orchestrator.engine.stalls import Watchdog
from orchestrator.engine.task import Task

SLOW_START = 60.0
"""Seconds after which the wait for the first actor is announced."""


class Outcome(NamedTuple):
    failed: dict[str, str]
    """The cause for each id."""
    stopped_by: signal.Signals | None


def check_device(tasks: Sequence[Task], options: ExecutionOptions) -> None:
    """Refuse, before anything starts, work that this machine cannot do. Other nodes' actors check their own."""
    devices.wanted_kernels()
    if options.address:
        return
    device = choose_device(options.device, [resources.this_node()])
    if device == "cpu":
        if any(task.run.config["precision"] == "bf16" for task in tasks):
            devices.require_bf16("cpu")
    elif not _may_fall_back(options):
        _require_driver(options)


def _may_fall_back(options: ExecutionOptions) -> bool:
    """To the CPU. In an allocation that would hold GPUs idle for hours, unseen."""
    return options.device == "auto" and not resources.in_allocation()


def _require_driver(options: ExecutionOptions) -> None:
    """It saves starting Ray in vain. The GPUs themselves are left to the actors, since a trial takes a context."""
    if options.address or options.peers or choose_device(options.device, [resources.this_node()]) == "cpu":
        return
    problem = devices.why_no_cuda()
    if problem:
        raise NoGpuError([f"{socket.gethostname()}: {problem}"])


def execute(tasks: Sequence[Task], options: ExecutionOptions, console: Console, stop: Stop | None = None) -> Outcome:
    """`stop` is the caller's own.

    Raises `ConnectionError` if the Ray cluster does not form, or loses all its room, and `NoGpuError`.
    """
    if not tasks:
        return Outcome({}, None)
    contexts.forget_tasks()
    display = Display(tasks, console)
    if not options.address:
        shortage = resources.memory_shortage(resources.this_node(), [task.run for task in tasks])
        if shortage:
            display.notice(shortage)
    with ExitStack() as stack:
        if stop is None:
            stop = stack.enter_context(Stop())
        try:
            failed = _start_and_work(tasks, options, display, stop)
        except NoGpuError as error:
            if error.after_work or not _may_fall_back(options):
                raise
            display.notice("\n  ".join(["No GPU is usable, so the clients train on the CPU.", *error.problems]))
            on_cpu = replace(options, device="cpu")
            check_device(tasks, on_cpu)
            failed = _start_and_work(tasks, on_cpu, display, stop)
    return Outcome(failed, stop.by)


def _start_and_work(tasks: Sequence[Task], options: ExecutionOptions, display: Display, stop: Stop) -> dict[str, str]:
    _require_driver(options)
    with started_actors(tasks, options, stop, display.notice) as actors:
        if actors is None:
            return {}
        return asyncio.run(_work_until_stopped(tasks, actors, options, display, stop))


async def _work_until_stopped(
    tasks: Sequence[Task], actors: Actors, options: ExecutionOptions, display: Display, stop: Stop
) -> dict[str, str]:
    """Returns the cause for each id that failed."""
    failed: dict[str, str] = {}
    loop = asyncio.get_running_loop()
    working = asyncio.create_task(_work(tasks, actors, options, display, failed))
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


async def _work(
    tasks: Sequence[Task], actors: Actors, options: ExecutionOptions, display: Display, failed: dict[str, str]
) -> None:
    """It adds to `failed`, also if it is cancelled."""
    try:
        async with asyncio.TaskGroup() as group:
            node_watch = group.create_task(ray_cluster.watch()) if options.ray else None
            await _schedule(tasks, actors, options, display, failed)
            if node_watch:
                node_watch.cancel()
    except ExceptionGroup as errors:
        first: Exception = errors
        while isinstance(first, ExceptionGroup):
            first = first.exceptions[0]
        raise first from None


async def _schedule(
    tasks: Sequence[Task], actors: Actors, options: ExecutionOptions, display: Display, failed: dict[str, str]
) -> None:
    notice = asyncio.get_running_loop().call_later(SLOW_START, display.notice, "Waiting for a client actor to start.")
    await actors.clients.start()
    notice.cancel()
    environment = _environment(actors)
    with display, Watchdog(display.notice) as watchdog:
        scheduler = Scheduler(actors, options, display, watchdog, environment)
        try:
            await scheduler.run(tasks)
        finally:
            failed.update(scheduler.failed)


def _environment(actors: Actors) -> dict[str, Any]:
    """The versions and hardware that each run records. It counts only the actors and GPUs that are in use."""
    clients = actors.clients
    gpu, gpus = None, round(actors.gpus, 2)
    if clients.on_gpus:
        gpu = next((member.trial.name for member in clients.serving), "unknown")
        gpus = len({member.gpu for member in clients.active})
    environment: dict[str, Any] = {}
    for package in ("fedmast", "torch", "ray", "numpy", "numba"):
        with suppress(PackageNotFoundError):  # torch's kernels serve without Numba
            environment[package] = version(package)
    return environment | {
        "python": platform.python_version(),
        "device": actors.device,
        "cpu": devices.processor_name(),
        "gpu": gpu,
        "client_actors": len(actors.clients),
        "gpus": gpus,
    }
