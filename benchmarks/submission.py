"""How long `plan`, `submit` and `status` take on 10,000 runs: `python -m benchmarks.submission`.

It starts the tests' local Slurm, with MaxArraySize=10 and a partition that never runs a job, so it needs root.
"""

import os
import resource
import shutil
import subprocess
import sys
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
TARGETS = {"plan": 15, "submit": 15, "status": 3}


def _cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _timed(login: list[str], state: str, command: str, *args: str) -> bool:
    began, cpu = time.perf_counter(), _cpu()
    subprocess.run([*login, *COMMAND, command, *args], check=True, stdout=subprocess.DEVNULL)
    took = time.perf_counter() - began
    print(f"| `{command}` | {state} | {took:.1f} s | {_cpu() - cpu:.1f} s | {TARGETS[command]} s |", flush=True)
    return took <= TARGETS[command]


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
            login, met = [str(LOCAL_SLURM), "exec", "slurm"], []
            submit = ("submit", "grid.toml", "--site", "site.toml")
            print("| Command | The runs are | Wall | CPU | Target |\n|---|---|---|---|---|")
            met += [_timed(login, "new", *args) for args in (("plan", "grid.toml"), submit)]
            met += [_timed(login, "queued", *args) for args in (submit, ("status",))]
            _finish_all(Path("results"))
            met += [_timed(login, "done", *args) for args in (("plan", "grid.toml"), submit, ("status",))]
        finally:
            subprocess.run([LOCAL_SLURM, "down", "slurm"], check=True)
    sys.exit(0 if all(met) else "a target was missed")


if __name__ == "__main__":
    main()
