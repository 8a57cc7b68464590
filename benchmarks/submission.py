"""How long `plan`, `submit` and `status` take on 10,000 runs: `python -m benchmarks.submission`.

It starts the tests' local Slurm, with MaxArraySize=10 and a partition that never runs a job, so it needs root.
"""

import os
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import COMMAND
from fl.files import versioned_json
from orchestrator.store import manifest
from orchestrator.store.folder import STATE, RunFolder

LOCAL_SLURM = Path(__file__).parents[1] / "tests" / "local-slurm"
GRID = f"""
[run]
dataset = "digits"

[matrix]
defense = ["fedmast", "fedavg", "multi-krum", "flame", "alignins"]
attack = ["badnets", "lga", "dba", "neurotoxin"]
alpha = [0.1, 0.3, 0.5, 0.9, 2.0]
seed = {list(range(100))}
"""


def _cpu_seconds() -> float:
    """Of all the children that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _print_row(state: str, command: str, *args: str) -> None:
    """Time the command on the login node."""
    began, cpu_before = time.perf_counter(), _cpu_seconds()
    subprocess.run([LOCAL_SLURM, "exec", "slurm", *COMMAND, command, *args], check=True, stdout=subprocess.DEVNULL)
    wall, cpu = time.perf_counter() - began, _cpu_seconds() - cpu_before
    print(f"| `{command}` | {state} | {wall:.1f} s | {cpu:.1f} s |", flush=True)


def _print_table() -> None:
    submit = ("submit", "grid.toml", "--site", "site.toml")
    print("| Command | The runs are | Wall | CPU |\n|---|---|---|---|")
    _print_row("new", "plan", "grid.toml")
    _print_row("new", *submit)
    _print_row("queued", *submit)
    _print_row("queued", "status")
    _finish_all(Path("results"))
    _print_row("done", "plan", "grid.toml")
    _print_row("done", *submit)
    _print_row("done", "status")


def _finish_all(results: Path) -> None:
    """Give every run the files of one short real run, which is as much as the three commands read."""
    one = ("defense=fedavg", "attack=badnets", "alpha=0.9", "seed=0", "rounds=2", "init=random")
    short = [*COMMAND, "run", "grid.toml", "--no-ray", "--out=one", *(f"--set={setting}" for setting in one)]
    subprocess.run(short, check=True, capture_output=True)
    (model,) = Path("one/runs").iterdir()
    state = versioned_json(vars(RunFolder(model).record()))
    for run in manifest.planned(results).runs:
        folder = RunFolder.of(run, results).path
        shutil.copytree(model, folder, copy_function=os.link, ignore=shutil.ignore_patterns(STATE))
        (folder / STATE).write_bytes(state)


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        os.chdir(scratch)
        os.environ["FEDMAST_DATA"] = f"{scratch}/cache"
        os.environ["LOCAL_SLURM_EXTRA"] = "MaxArraySize=10\nPartitionName=closed Nodes=ALL State=DOWN"
        Path("grid.toml").write_text(GRID)
        Path("site.toml").write_text('partition = "closed"\nmax_parallel = 50\n')
        subprocess.run([*COMMAND, "data", "fetch", "digits"], check=True, capture_output=True)
        subprocess.run([LOCAL_SLURM, "up", "slurm"], check=True)
        try:
            _print_table()
        finally:
            subprocess.run([LOCAL_SLURM, "down", "slurm"], check=True)


if __name__ == "__main__":
    main()
