"""Making an environment for the Flower peer."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.peers import Peer

ENVIRONMENT = Path(__file__).parents[1] / ".venv-flower"


def install() -> Peer:
    """With our torch, unless the environment is there already."""
    python = ENVIRONMENT / "bin" / "python"
    if not (done := ENVIRONMENT / "installed").exists():
        same = [f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "torchvision")]
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "flwr[simulation]", "safetensors", *same], check=True
        )
        done.touch()
    return Peer("flower", python)
