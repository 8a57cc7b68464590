"""The one place where Ray is started or joined. Ray reads some settings as it is imported, so that happens here too."""

import asyncio
import logging
import os
import secrets
import signal
import site
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from fl.errors import InputError
from orchestrator.engine import limits, peer_steps
from orchestrator.engine.resources import Node, Workload, fitting_store, object_store_size, this_node
from orchestrator.engine.scratch import private_folder
from orchestrator.engine.signals import Stop
from orchestrator.engine.start_watch import NOTICE_EVERY, watched_start
from slurm.calling import say
from slurm.commands import Peer

START_PATIENCE = 240.0
"""Seconds that the other nodes of a job have to join."""
WATCH_EVERY = 5.0
_OWN_FOLDER: ContextVar[Path | None] = ContextVar("own_folder", default=None)
"""That of the Ray which this process has started, while it runs."""
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # `ray start --head` posts even with statistics off, if this is a URL
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_DISABLE_IMPORT_WARNING": "1",
    "RAY_COLOR_PREFIX": "0",
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",  # a call's error is in both of its results, and we read it from the first
    # Else Ray finds its own address by connecting toward a public DNS server. Where it needs one, we give it.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Our actors are placed once, so housekeeping ten times a second would only take time from them.
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_raylet_check_gc_period_milliseconds": "1000",
    "RAY_gcs_pull_resource_loads_period_milliseconds": "10000",
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "RAY_event_stats": "0",
    # At Ray's default of 15, one other busy process leaves an actor that is pinned to its core 3% of that core.
    "RAY_worker_niceness": "0",
    **_ONE_THREAD,
}


@contextmanager
def environment(changes: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def private_environment(folder: Path) -> dict[str, str]:
    """For Ray's own processes. Actors get the user's home back, and still find the user's packages."""
    # Without this file in its home, a Ray head asks three cloud metadata services where it is.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    paths = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    private = {
        "HOME": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(paths),
        "RAY_TMPDIR": str(folder),
    }
    if "SLURM_JOB_ID" in os.environ:
        # The monitor reads the whole node's memory, and would kill our actors over what other users' jobs hold.
        private["RAY_memory_monitor_refresh_ms"] = "0"
    return _QUIET | private


@cache
def _token() -> str:
    """One for the process: Ray keeps the first that it reads, even for a cluster that is started later."""
    return secrets.token_hex(32)


@contextmanager
def _silent_once_stopped(stop: Stop) -> Iterator[None]:
    """Slurm signals every process of a job that it ends, and Ray would report each death, some with a traceback."""
    from ray._private import worker

    relay = worker.print_to_stdstream

    def relay_unless_stopped(data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        if data.get("pid") == "raylet":
            time.sleep(0.5)  # in a thread of Ray's; the signal may reach this process last
        if not stop.heard - {signal.SIGUSR1}:
            relay(data, *args, **kwargs)

    worker.print_to_stdstream = relay_unless_stopped
    try:
        yield
    finally:
        worker.print_to_stdstream = relay


@contextmanager
def _reaping() -> Iterator[None]:
    """End, by id, whatever this process starts in the block and leaves running."""
    me = psutil.Process()
    before = set(me.children(recursive=True))
    try:
        yield
    finally:
        import ray

        started = set(me.children(recursive=True)) - before
        ray.shutdown()
        started |= set(me.children(recursive=True)) - before
        for process in started:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(started, timeout=0.5)


@contextmanager
def connect(address: str | None, peers: Sequence[Peer], stop: Stop, store: int | None = None) -> Iterator[list[Node]]:
    """Join the cluster at `address`, or start one here and on `peers`. Yields its nodes, this one first.

    Without peers it listens on the loopback interface only. After a signal, nodes may be missing.
    `store` is the size of each node's object store, in bytes.
    """
    # The token travels in the environment, and so is in no script, log or command line.
    token = {} if address else {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _token()}
    with ExitStack() as stack:
        folder = stack.enter_context(private_folder())
        stack.enter_context(environment(_QUIET | token))
        stack.enter_context(_silent_once_stopped(stop))
        stack.callback(stop.listen)  # Ray's shutdown gives SIGTERM its default action back
        stack.enter_context(_reaping())
        try:
            nodes = _join(address, folder, stop) if address else _form(folder, peers, stack, stop, store)
        except SystemExit as exit:
            if exit.code != signal.SIGTERM:
                raise
            nodes = []  # Ray's handler had the signal
        except ConnectionError:
            if not stop.by:
                raise
            nodes = []  # the signal ended Ray's processes too
        yield nodes


def _init(address: str, folder: Path, stop: Stop, **settings: Any) -> str:
    """Returns the head's address."""
    import ray

    # Ray puts the working folder first on its workers' import path, where a user's `attacks.py` would hide ours.
    with chdir(folder), stop.overheard():
        ray.init(address, logging_level=logging.CRITICAL, **settings)
    return ray.get_runtime_context().gcs_address


def _address_toward(host: str) -> str:
    """This node's address, as that one sees it. Connecting a UDP socket sends nothing."""
    try:
        family, kind, _, _, target = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            return probe.getsockname()[0]
    except OSError as error:
        raise ConnectionError(f"no route from {socket.gethostname()} to {host}: {error.strerror}") from None


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65_535:
        raise ValueError("give the HOST:PORT that `ray start --head` printed, or `auto`")
    return host.strip("[]"), int(port)


def _join(address: str, folder: Path, stop: Stop) -> list[Node]:
    import ray
    from ray._private.services import find_node_ids
    from ray._private.state import available_resources_per_node

    try:
        # Ray would try for minutes in either case, and then not say why.
        if address != "auto":
            socket.create_connection(_host_and_port(address), timeout=10).close()
        if not find_node_ids():
            raise ValueError("this machine is not one of its nodes; add it with `ray start --address=... --num-cpus=0`")
        _init(address, folder, stop, runtime_env={"env_vars": _ONE_THREAD})
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
    return _nodes(available_resources_per_node())


def _size(store: int | None) -> dict[str, Any]:
    """Ray's settings for this node. Raises `ConnectionError` if the process's limits do not allow them."""
    node = this_node()
    store = fitting_store(node, store) if store else object_store_size(node, Workload())
    limits.raise_soft_limits()
    shortage = limits.shortage(store)
    if shortage:
        raise ConnectionError(shortage)
    return {"num_cpus": node.cpus, "num_gpus": node.gpus, "object_store_memory": store, "memory": node.memory}


def _form(folder: Path, peers: Sequence[Peer], stack: ExitStack, stop: Stop, store: int | None) -> list[Node]:
    """The system picks every port, so that jobs which share a node never meet."""
    size = _size(store)
    size["_memory"] = size.pop("memory")
    here = _address_toward(peers[0].address) if peers else None
    with environment(private_environment(folder)), watched_start(folder):
        head = _init(
            "local", folder, stop, include_dashboard=False, _temp_dir=str(folder), _node_ip_address=here, **size
        )
    stack.callback(_OWN_FOLDER.reset, _OWN_FOLDER.set(folder))
    command = [sys.executable, "-P", "-m", "orchestrator", "node", head, str(size["object_store_memory"])]
    steps = stack.enter_context(peer_steps.running_on(peers, command, folder))
    return _nodes(_wait_for_nodes(steps, stop))


def _wait_for_nodes(steps: Sequence[peer_steps.PeerStep], stop: Stop) -> dict[str, dict[str, float]]:
    """Returns each node's resources by its id, once all have joined or a signal has come."""
    import ray

    began, next_notice = time.monotonic(), NOTICE_EVERY
    while True:
        joined = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        if len(joined) > len(steps) or stop.by:
            return joined
        for step in steps:
            step.keep_starting()
        waited = time.monotonic() - began
        so_far = f"only {len(joined)} of {len(steps) + 1} nodes have joined in {waited:.0f} seconds"
        if waited > START_PATIENCE:
            raise ConnectionError("\n".join([so_far, *(f"{step.name}: {step.words()}" for step in steps)]))
        if waited > next_notice:
            say(f"Still waiting: {so_far}.")
            next_notice += NOTICE_EVERY
        time.sleep(0.1)


def serve(head: str, store: int | None = None) -> None:
    """Be a node of the cluster at `head` until standard input ends, as it does however the driver ends."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with private_folder() as folder, environment(private_environment(folder)), chdir(folder), _reaping():
        # `ray start` does the same, but takes fixed ports, and cannot be kept from its probe of a public address.
        from ray._private import node, parameter

        here = _address_toward(_host_and_port(head)[0])
        settings = parameter.RayParams(gcs_address=head, node_ip_address=here, temp_dir=str(folder), **_size(store))
        with watched_start(folder):
            node.Node(settings, head=False, shutdown_at_exit=False, spawn_reaper=True)
        sys.stdin.read()


async def watch() -> None:
    """Raise once this process's own node is dead or cannot start actors. Calls would then neither end nor fail."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    while True:
        await asyncio.sleep(WATCH_EVERY)
        folder = _OWN_FOLDER.get()
        lacking = limits.exhausted_in(folder.glob("session_latest/logs/raylet.*")) if folder else None
        if lacking:
            raise ConnectionError(limits.explained(f"Ray ran out of {lacking}; fewer --client-actors need less"))
        if not any(node["NodeID"] == here and node["Alive"] for node in ray.nodes()):
            raise ConnectionError("Ray has died on this node; the checkpoints stand")


def _nodes(resources: dict[str, dict[str, float]]) -> list[Node]:
    """This node first."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    nodes = [
        Node(cpus=int(has.get("CPU", 0)), gpus=int(has.get("GPU", 0)), memory=int(has.get("memory", 0)), id=node_id)
        for node_id, has in resources.items()
    ]
    return sorted(nodes, key=lambda node: (node.id != here, node.id))
