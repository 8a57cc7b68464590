"""The stages that run `fedmast` as a user does."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from benchmarks.gpu.trial import Trial, kernels
from benchmarks.harness import Bench, rounds_of, stored_rounds
from fl.data import cache
from fl.model import Network
from grids.planning import plan
from orchestrator.store.folder import CONFIG

LGA_TARGET, PAPER_TARGET = 60, 1
"""On an H100, in seconds and in hours."""
_LGA = {"attack": "lga", "client.epochs": 1, "client.lr": 0.003}
_PROGRESS_EVERY = 20.0
"""Seconds."""

Rows = list[dict[str, Any]]


def _run(
    trial: Trial,
    name: str,
    matrix: dict[str, Any],
    *options: str,
    watch: Callable[[psutil.Process, Path], None] | None = None,
) -> Path:
    """Returns the result folder. It passes on what the actors say of their graphs."""
    weights = trial.folder / "weights.safetensors"
    weights.write_bytes(Network(trial.model, cache.require(trial.dataset)).serialise(trial.start()))
    bench = Bench(trial.folder, trial.dataset, weights, trial.device, matrix["rounds"])
    settings = trial.sizes.settings | {"model.tiny-resnet18.width": trial.sizes.width} | matrix
    grid = bench.grid(name, "".join(f'"{key}" = {json.dumps(value)}\n' for key, value in settings.items()))
    results = bench.run(grid, *options, watch=watch)
    for line in grid.with_suffix(".log").read_text().splitlines():
        if "CUDA graphs" in line:
            print(f"  {line}")
    return results


def _served(rows: Rows) -> str:
    return "+".join(sorted({name for row in rows[1:] for name in row["kernels"].split("+")}))


def _has_served(trial: Trial, rows: Rows, graphs: bool) -> bool:
    """A command's actors have no stand-ins, so those of a dry run have no graphs."""
    return _served(rows) == ("graphs" if graphs and trial.device == "cuda" else "torch")


def _settled(rows: Rows) -> Rows:
    """The later half of the rounds, by which most graphs have been captured."""
    return rows[len(rows) // 2 + 1 :]


def time_staffings(trial: Trial) -> bool:
    """Rounds of LGA against FedMAST, eager and replayed, by the numbers of actors and streams."""
    passed, longest = True, 0.0
    for number, (graphs, actors, streams) in enumerate(trial.sizes.staffings):
        label = f"{'graphs' if graphs else 'eager'}, --client-actors {actors} --streams {streams}"
        if trial.seconds_left < 1.2 * longest:
            print(f"{label}: left out for lack of time")
            continue
        matrix = _LGA | {"start": 1, "rounds": trial.sizes.timed_rounds}
        began = time.perf_counter()
        with kernels(graphs):
            results = _run(trial, f"staffing-{number}", matrix, f"--client-actors={actors}", f"--streams={streams}")
        spent = time.perf_counter() - began
        longest = max(longest, spent)
        (rows,) = rounds_of(results).values()
        a_round = fmean(row["seconds"] for row in _settled(rows))
        print(
            f"{label}: {a_round:.3f} s a round, on {_served(rows)}; {spent:.0f} s in all, loss {rows[-1]['loss']:.3f}"
        )
        passed = passed and _has_served(trial, rows, graphs)
    return passed


def time_lga(trial: Trial) -> bool:
    """The paper's LGA run against FedMAST, from the command's start to its end, with the default staffing."""
    began = last_told = time.perf_counter()

    def tell_progress(_: psutil.Process, results: Path) -> None:
        nonlocal last_told
        if time.perf_counter() - last_told > _PROGRESS_EVERY:
            last_told = time.perf_counter()
            print(f"  after {last_told - began:.0f} s, the checkpoint has round {stored_rounds(results)}")

    rounds = trial.sizes.lga_rounds
    matrix = _LGA | {"rounds": rounds, "start": max(1, rounds // 10)}
    with kernels(graphs=True):
        results = _run(trial, "lga", matrix, *trial.sizes.options, watch=tell_progress)
    spent = time.perf_counter() - began
    (rows,) = rounds_of(results).values()
    print(f"{rounds} rounds of LGA against FedMAST: {spent:.0f} s, on {_served(rows)} (target: {LGA_TARGET} s)")
    phases = ("train", "attack", "eval", "defense", "store")
    busy = ", ".join(f"{phase} {sum(row[f'{phase}_seconds'] or 0 for row in rows):.0f} s" for phase in phases)
    print(f"busy: {busy}; at the end MTA {rows[-1]['mta']:.1%}, ASR {rows[-1]['asr']:.1%}")
    return _has_served(trial, rows, graphs=True)


def project_paper(trial: Trial) -> bool:
    """Each attack's measured seconds for a unit of planned work, times the `paper` grid's planned work."""
    paper, work = plan("paper"), defaultdict[str, float](float)
    for run in paper.runs + paper.shared:
        work[run.config["attack"]] += run.cost
    rounds = trial.sizes.timed_rounds
    matrix = {"attack": list(work), "start": 1, "rounds": rounds}
    with kernels(graphs=True):
        results = _run(trial, "attacks", matrix, *trial.sizes.options)

    passed, total = True, 0.0
    for run_id, rows in rounds_of(results).items():
        config = json.loads((results / "runs" / run_id / CONFIG).read_text())
        attack, hardware = config["config"]["attack"], config["environments"][-1]
        busy = fmean(row["train_seconds"] + row["attack_seconds"] + row["eval_seconds"] for row in _settled(rows))
        a_round = busy / hardware["client_actors"]  # all were at work, so each one's time includes the others' turns
        total += work[attack] * a_round * rounds / config["cost"]
        print(f"{attack}: {a_round:.3f} s a round, on {_served(rows)}")
        passed = passed and _has_served(trial, rows, graphs=True)
    print(f"projection, not a measurement: `paper` with one seed in {total / 3600:.1f} hours (target: {PAPER_TARGET})")
    return passed
