"""The one place where Ray is started or joined. Ray reads some settings as it is imported, so that happens here too."""

import logging
import os
import secrets
import shutil
import site
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import psutil

from fl.errors import InputError
from orchestrator.engine.resources import Node, object_store_size, this_node

_LONGEST_FOLDER = 36
"""Ray's sockets lie some 70 bytes below its folder, and a socket's path has at most 107."""
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # `ray start --head` posts even with statistics off, if this is a URL
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_DISABLE_IMPORT_WARNING": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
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


@contextmanager
def private_folder() -> Iterator[Path]:
    """A short path that only this user can enter, for Ray's sockets, logs and home."""
    parent = tempfile.gettempdir()
    folder = Path(
        tempfile.mkdtemp(prefix="fm-", dir=parent if len(os.fsencode(parent)) + 12 <= _LONGEST_FOLDER else "/tmp")
    )
    try:
        # Without this file in its home, a Ray head asks three cloud metadata services where it is.
        (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def private_environment(folder: Path) -> dict[str, str]:
    """For Ray's own processes. Actors get the user's home back, and still find the user's packages."""
    paths = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return _QUIET | {
        "HOME": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(paths),
        "RAY_TMPDIR": str(folder),
    }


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
def connect(address: str | None) -> Iterator[list[Node]]:
    """Join the cluster at `address`, or start one on the loopback interface. Yields its nodes, this one first."""
    own = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    with private_folder() as folder, environment(_QUIET | ({} if address else own)), _reaping():
        import ray

        # Ray puts the working folder first on its workers' import path, where a user's `attacks.py` would hide ours.
        if address:
            try:
                with chdir(folder):
                    ray.init(address, logging_level=logging.ERROR)
            except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
            yield _free_nodes()
            return
        node = this_node()
        with environment(private_environment(folder)), chdir(folder):
            ray.init(
                "local",
                num_cpus=node.cpus,
                num_gpus=node.gpus,
                object_store_memory=object_store_size(node),
                _memory=node.memory,
                include_dashboard=False,
                _temp_dir=str(folder),
                logging_level=logging.ERROR,
            )
        yield [node._replace(id=ray.get_runtime_context().get_node_id())]


def _free_nodes() -> list[Node]:
    import ray
    from ray._private.state import available_resources_per_node

    here = ray.get_runtime_context().get_node_id()
    nodes = [
        Node(int(free.get("CPU", 0)), int(free.get("GPU", 0)), int(free.get("memory", 0)), node_id)
        for node_id, free in available_resources_per_node().items()
    ]
    return sorted(nodes, key=lambda node: (node.id != here, node.id))
