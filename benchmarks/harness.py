"""Running `fedmast` as a user does, and watching its processes."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import pyarrow.parquet as pq

from benchmarks.peers import Peer

COMMAND = [sys.executable, "-P", "-m", "orchestrator"]


@dataclass(frozen=True)
class Bench:
    folder: Path
    dataset: str
    weights: Path
    device: str
    rounds: int
    peers: tuple[Peer, ...] = ()
    repeats: int = 1

    def grid(self, name: str, text: str) -> Path:
        """The paper's CIFAR-10 setting, plus `text`."""
        start = f"[run]\ndataset = '{self.dataset}'\ninit = '{self.weights}'\n[defense.fedmast]\nhistory = 'rolling'\n"
        (path := self.folder / f"{name}.toml").write_text(f"{start}[matrix]\n{text}")
        return path

    def run(self, grid: Path, *options: str, watch: Callable[[psutil.Process, Path], None] | None = None) -> Path:
        """Returns the result folder. `watch` is called twice a second."""
        out, log = grid.with_suffix(""), grid.with_suffix(".log")
        command = [*COMMAND, "run", grid, "--out", out, "--device", self.device, *options]
        with log.open("w") as file, psutil.Popen(command, stdout=file, stderr=file) as process:
            while process.poll() is None:
                time.sleep(0.5)
                if watch:
                    with suppress(psutil.Error):
                        watch(process, out)
        if process.returncode:
            raise RuntimeError(log.read_text())
        return out


def family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def stored_rounds(results: Path) -> int:
    """Over all runs, as of their last checkpoints."""
    return sum(json.loads(path.read_text())["round"] for path in results.glob("runs/*/state.json"))


def rounds_of(results: Path) -> dict[str, list[dict[str, Any]]]:
    return {path.parent.name: pq.read_table(path).to_pylist() for path in results.glob("runs/*/rounds.parquet")}


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def milliseconds(work: Callable[[], object], times: int) -> float:
    return 1000 * median(seconds(work) for _ in range(times))


def command_seconds(*args: object) -> float:
    return seconds(lambda: subprocess.run([*COMMAND, *map(str, args)], check=True, capture_output=True))
