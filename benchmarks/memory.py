"""Memory, as the proportional set size of the command and all its processes."""

from pathlib import Path

import psutil

from benchmarks.harness import Bench, family, stored_rounds
from fl.data import cache
from grids.planning import plan
from orchestrator.engine.resources import Workload

_TINY = "dataset = 'digits'\ninit = 'random'\nclients = 100\nclient.epochs = 1\n"


def _megabytes(process: psutil.Process) -> float:
    return sum(each.memory_full_info().pss for each in family(process)) / 2**20


def _growth(bench: Bench, name: str, text: str, rounds: int) -> None:
    """At the first checkpoints after one, two and four fifths of all the grid's `rounds`."""
    marks = [rounds * fifths // 5 for fifths in (1, 2, 4)]

    def watch(process: psutil.Process, out: Path) -> None:
        done = stored_rounds(out)
        if marks and marks[0] <= done < rounds:
            print(f"{name}, after {done} rounds: {_megabytes(process):.0f} MiB in {len(family(process))} processes")
            del marks[0]

    bench.run(bench.grid(name.replace(" ", "-"), _TINY + text), watch=watch)


def memory(bench: Bench) -> None:
    _growth(bench, "one run", "rounds = 1000", 1000)
    _growth(bench, "200 runs", f"rounds = 4\nseed = {list(range(200))}", 800)
    data = cache.path_of(bench.dataset)
    for clients in (100, 1000):
        samples: list[tuple[float, float]] = []

        def watch(process: psutil.Process, out: Path, samples: list[tuple[float, float]] = samples) -> None:
            maps = [m for each in family(process) for m in each.memory_maps() if m.path == str(data)]
            samples.append((_megabytes(process), sum(m.pss for m in maps) / 2**20))

        bench.run(bench.grid(f"clients-{clients}", f"rounds = 2\nclients = {clients}"), watch=watch)
        total, mapped = map(max, zip(*samples, strict=True))
        print(
            f"{clients} clients: peak {total:.0f} MiB, {mapped:.0f} of it the {data.stat().st_size >> 20} MiB of data"
        )


_LARGE = "init = 'random'\n'model.tiny-resnet18.width' = 64\nrounds = 3\nclient.epochs = 1\n"
_LARGE_RUNS = {
    "50 clients a round, fedavg": "dataset = 'digits'\nclients_per_round = 50\ndefense = 'fedavg'",
    "50 clients a round, median": "dataset = 'digits'\nclients_per_round = 50\ndefense = 'median'",
    "50 clients a round, fedmast": "dataset = 'digits'\nclients_per_round = 50\ndefense = 'fedmast'",
}


def large_models(bench: Bench) -> None:
    """A ResNet-18 of 11 million parameters on two client actors, beside what `plan` expects."""
    for number, (name, text) in enumerate(_LARGE_RUNS.items()):
        grid = bench.grid(f"large-{number}", _LARGE + text)
        workload = Workload.of(plan(str(grid)).runs)
        expected = (workload.least_memory + workload.client_memory) / 2**20
        print(f"{name}: peak {_peak_megabytes(bench, grid):.0f} MiB, planned {expected:.0f}", flush=True)


def _peak_megabytes(bench: Bench, grid: Path) -> float:
    samples: list[float] = []
    bench.run(grid, "--client-actors", "2", watch=lambda process, out: samples.append(_megabytes(process)))
    return max(samples)
