"""Running the Flower peer on the work of one of our runs."""

import json
import os
import secrets
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fl.data import cache
from orchestrator.engine.contexts import context_of
from orchestrator.engine.ray_cluster import private_environment
from orchestrator.engine.scratch import private_folder
from orchestrator.engine.task import Task

ENVIRONMENT = Path(__file__).parents[1] / ".venv-flower"


def install() -> str:
    """Make Flower's environment, with our torch, unless it is there. Returns Flower's version."""
    python = ENVIRONMENT / "bin" / "python"
    if not (done := ENVIRONMENT / "installed").exists():
        same = [f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "torchvision")]
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "flwr[simulation]", "safetensors", *same], check=True
        )
        done.touch()
    ask = "from importlib.metadata import version; print(version('flwr'))"
    return subprocess.check_output([python, "-c", ask], text=True).strip()


def _work(task: Task, weights: Path) -> dict[str, Any]:
    context = context_of(task)

    def job(round: int, client: int) -> dict[str, Any]:
        recipe = context.federation.client.draw(context.client_stream(round, client))
        return {"samples": context.partition.clients[client].tolist(), "epochs": recipe.epochs, "lr": recipe.lr}

    return {
        "data": str(cache.path_of(context.federation.dataset)),
        "weights": str(weights),
        "mean": context.data.description.modality.mean,
        "std": context.data.description.modality.std,
        "rounds": [[job(r, c) for c in context.participants(r)] for r in range(1, context.federation.rounds + 1)],
    }


def rounds(task: Task, weights: Path, workers: int, cores: int, device: str) -> list[dict[str, float]]:
    """Each round's `seconds`, `mta` and `asr`."""
    with private_folder() as folder:
        (folder / "work.json").write_text(json.dumps(_work(task, weights)))
        ours = {name: value for name, value in private_environment(folder).items() if "NUM_THREADS" not in name}
        environment = (
            os.environ
            | ours
            | {
                "PEER_WORK": str(folder / "work.json"),
                "PEER_DEVICE": device,
                "FLWR_TELEMETRY_ENABLED": "0",
                "FLWR_DISABLE_UPDATE_CHECK": "1",
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": secrets.token_hex(32),
            }
        )
        app = Path(__file__).parent / "peer" / "peer_app.py"
        command = [ENVIRONMENT / "bin" / "python", app, str(workers), str(cores)]
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    if done.returncode or not (lines := [line for line in done.stdout.splitlines() if line.startswith("[{")]):
        raise RuntimeError(f"Flower failed:\n{done.stderr[-3000:]}")
    return json.loads(lines[-1])
