"""Memory, as the proportional set size of the command and all its processes."""

from pathlib import Path

import psutil

from benchmarks.harness import Bench, family, stored_rounds
from fl.data import cache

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
