"""What this machine offers, and a small grid that proves a site profile."""

import os
import platform
import shutil
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch

from fl.data import cache
from fl.errors import InputError
from fl.files import cache_folder
from fl.training.devices import require_cuda
from grids.planning import plan
from orchestrator.cluster.jobs import LOGS, Order, Queue
from orchestrator.cluster.submission import Submission
from orchestrator.engine import resources
from orchestrator.store.folder import RunFolder
from orchestrator.store.status import survey
from slurm import commands, script
from slurm.errors import SlurmError
from slurm.site import Site, seconds

TRIAL_TIME = "10:00"
"""Short, so that it is scheduled soon."""
_TRIAL = """
[run]
dataset = "digits"
init = "random"
clients = 20
rounds = 2
defense = "fedavg"
"client.epochs" = 1
"""


class Finding(NamedTuple):
    topic: str
    text: str
    good: bool = True


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB"


def _gpus(count: int) -> Finding:
    if not count:
        built = f"torch is built for CUDA {torch.version.cuda}" if torch.version.cuda else "torch is built without CUDA"
        return Finding("GPUs", f"none here; {built}")
    try:
        require_cuda()
    except InputError as error:
        return Finding("GPUs", str(error), good=False)
    return Finding("GPUs", ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))))


def _data() -> Finding:
    folder = cache_folder()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Finding("data cache", f"{folder} cannot be written; set FEDMAST_DATA", good=False)
    names, free = ", ".join(cache.cached_names()) or "no data sets", _size(shutil.disk_usage(existing).free)
    return Finding("data cache", f"{folder}: {names}; {free} free")


def _slurm() -> Iterator[Finding]:
    if not shutil.which("sbatch"):
        yield Finding("Slurm", "no sbatch on the PATH; `fedmast run` needs none")
        return
    try:
        yield Finding("Slurm", f"{commands.version()}, MaxArraySize {commands.max_array_size()}")
        for name, limit, nodes, cpus, megabytes, gres in commands.partitions():
            more = "" if gres == "(null)" else f", {gres}"
            yield Finding("partition", f"{name}: {nodes} nodes of {cpus} cores, {megabytes} MB{more}; time {limit}")
    except SlurmError as error:
        yield Finding("Slurm", str(error), good=False)


def examine() -> Iterator[Finding]:
    node = resources.this_node()
    versions = ", ".join(f"{name} {version(name)}" for name in ("fedmast", "torch", "ray"))
    yield Finding("software", f"{versions}, Python {platform.python_version()}")
    store = _size(resources.object_store_size(node, resources.Workload()))
    yield Finding("this machine", f"{node.cpus} cores, {_size(node.memory)} of memory, {store} for Ray's objects")
    yield (gpus := _gpus(node.gpus))
    device = "cuda" if node.gpus and gpus.good else "cpu"
    actors = resources.place_clients([node], device, resources.Workload(runs_at_once=1000), None)
    yield Finding("client actors", f"up to {len(actors)} by default")
    yield _data()
    yield from _slurm()


def _await(results: Path, patience: float, report: Callable[[str], object]) -> bool:
    """False if the jobs outlast it. However it ends, none is left."""
    deadline, shown = time.monotonic() + patience, None
    try:
        while (entries := Queue.now(results).entries) and time.monotonic() < deadline:
            first = min(entries, key=lambda entry: int(entry.job))
            if shown != (shown := f"job {first.id}: {first.state.lower()} ({first.reason})".replace(" (None)", "")):
                report(shown)
            time.sleep(2)
        return not entries
    finally:
        commands.scancel(list(Queue.now(results).live())[::-1])


def prove(site: Site, order: Order, results: Path, patience: float, report: Callable[[str], object]) -> Finding:
    """Submit one run and its tables to an empty folder, as any grid is."""
    (grid := results / "trial.toml").write_text(_TRIAL)
    if "time" not in site.sbatch and (seconds(site.time or "0") or float("inf")) > (seconds(TRIAL_TIME) or 0):
        # The partition may refuse the real limit, which the short trial would not show.
        batch = script.Batch("fedmast-trial", "", ["true"], results)
        commands.rehearse(script.options(site, batch))
        site = site.model_copy(update={"time": TRIAL_TIME})
    Submission(plan(str(grid)), results, site, order, report).submit()
    if not _await(results, patience, report):
        return Finding("trial", f"it did not end in {patience:.0f} seconds, and is cancelled; see --wait", good=False)
    ((status,), _), queue = survey(results), Queue.now(results)
    if status.state == "done" and any(note.get("written") for note in queue.jobs[-1].notes().values()):
        used = (RunFolder.of(status.run, results).config() or {})["environments"][-1]
        on = f"{used['gpus']:g} x {used['gpu']}" if used["gpu"] else used["cpu"]
        return Finding("trial", f"a run and its tables are done, with {used['client_actors']} client actors on {on}")
    logs = sorted((results / LOGS).iterdir())
    tail = "\n".join(logs[0].read_text(errors="replace").splitlines()[-15:]) if logs else ""
    why = status.cause or "\n".join(queue.errors()) or tail or "no log was written: can the nodes see this folder?"
    return Finding("trial", f"it failed: {why}", good=False)
