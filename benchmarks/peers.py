"""Running another simulator, in an interpreter of its own, on the work of one of our runs."""

import json
import os
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fl.data import cache
from orchestrator.engine.contexts import context_of
from orchestrator.engine.ray_cluster import private_environment
from orchestrator.engine.scratch import private_folder
from orchestrator.engine.task import Task

DISTRIBUTIONS = {"flower": "flwr", "blazefl": "blazefl", "pfl": "pfl"}
"""Each peer's name on PyPI."""
_ROOT = Path(__file__).parents[1]

Rows = list[dict[str, Any]]
"""Each round's `round`, `seconds`, `mta` and `asr`."""


@dataclass(frozen=True)
class Peer:
    name: str
    python: Path
    """An interpreter that has the peer, torch, torchvision and safetensors."""

    def versions(self) -> str:
        """Its own, and those of its Python and torch."""
        ask = (
            "import importlib.metadata as m, platform; "
            f"print(m.version('{DISTRIBUTIONS[self.name]}'), platform.python_version(), m.version('torch'))"
        )
        own, python, torch = subprocess.check_output([self.python, "-c", ask], text=True).split()
        return f"{self.name} {own} (Python {python}, torch {torch})"

    def run(self, task: Task, weights: Path, workers: int, cores: int, device: str = "cpu") -> Rows:
        """Each worker trains one client at a time, on its share of the cores."""
        app = [str(self.python), str(_ROOT / "benchmarks" / "peer" / f"{self.name}_app.py"), str(workers)]
        commands = {
            "flower": [[*app, str(cores)]],
            "blazefl": [app],
            "pfl": [[*app, str(rank)] for rank in range(workers)],
        }
        with private_folder() as folder:
            (folder / "work.json").write_text(json.dumps(work_of(task, weights)))
            if self.name == "flower":
                own = _flower_environment(folder)
            else:
                own = {"OMP_NUM_THREADS": str(cores // workers), "PYTHONPATH": str(_ROOT), "PFL_PYTORCH_DEVICE": device}
            environment = os.environ | own | {"PEER_WORK": str(folder / "work.json"), "PEER_DEVICE": device}
            printed = run_together(commands[self.name], environment, folder)
        return json.loads([line for line in printed.splitlines() if line.startswith("[{")][-1])


def work_of(task: Task, weights: Path) -> dict[str, Any]:
    """What `peer/peer_task.py` reads."""
    context = context_of(task)
    federation, modality = context.federation, context.data.description.modality

    def job(round: int, client: int) -> dict[str, Any]:
        recipe = federation.client.draw(context.client_stream(round, client))
        return {"samples": context.partition.clients[client].tolist(), "epochs": recipe.epochs, "lr": recipe.lr}

    return asdict(modality) | {
        "data": str(cache.path_of(federation.dataset)),
        "weights": str(weights),
        "width": context.model.width,
        "clients": federation.clients,
        "rounds": [[job(r, c) for c in context.participants(r)] for r in range(1, federation.rounds + 1)],
    }


def _flower_environment(folder: Path) -> dict[str, str]:
    """Neither Flower nor its Ray may contact a host. Ray gives each worker its threads."""
    rays = {name: value for name, value in private_environment(folder).items() if "NUM_THREADS" not in name}
    return rays | {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def run_together(commands: list[list[str]], environment: dict[str, str], folder: Path) -> str:
    """Returns what the first one printed. If one fails the others are ended, since they would wait for it."""
    with ThreadPoolExecutor(len(commands)) as waiting, ExitStack() as stack:
        logs = {}
        for number, command in enumerate(commands):
            log = folder / f"process-{number}.log"
            with log.open("w") as file:
                process = subprocess.Popen(command, env=environment, cwd=folder, stdout=file, stderr=file)
            stack.callback(process.terminate)
            logs[waiting.submit(process.wait)] = log
        for ended in as_completed(logs):
            if ended.result():
                raise RuntimeError(f"the peer failed:\n{logs[ended].read_text()[-3000:]}")
    return (folder / "process-0.log").read_text()
