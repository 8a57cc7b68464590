"""Whole rounds: beside Flower, what is spent around the work, and what the paper's runs would take."""

import subprocess
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import psutil

from benchmarks import flower
from benchmarks.harness import COMMAND, Bench, family, rounds_of, seconds, stored_rounds
from grids.planning import plan
from orchestrator.engine.preflight import unfinished
from orchestrator.engine.resources import this_node


def _ours(bench: Bench, grid: Path) -> float:
    """Seconds a round, without the first, which pays for starting up."""
    samples: list[tuple[float, float]] = []
    others: list[psutil.Process] = []

    def watch(process: psutil.Process, out: Path) -> None:
        if 0 < stored_rounds(out) < bench.rounds:  # after starting up, and before shutting down
            if not others:
                others.extend(p for p in family(process) if not " ".join(p.cmdline()).startswith("ray::Client"))
            samples.append((time.perf_counter(), sum(sum(p.cpu_times()[:2]) for p in others)))

    (rows,) = rounds_of(bench.run(grid, watch=watch)).values()
    wall, cores = fmean(row["seconds"] for row in rows[2:]), this_node().cpus
    training = fmean(row["train_seconds"] for row in rows[2:])
    evaluation = fmean(row["eval_seconds"] for row in rows[:-2])
    print(
        f"fedmast, {grid.stem}: {wall:.2f} s a round (busy: training {training:.2f} s, evaluation {evaluation:.2f} s)"
    )
    print(f"  after round {bench.rounds}: MTA {rows[-1]['mta']:.1%}, ASR {rows[-1]['asr']:.1%}")
    if len(samples) >= 2 and bench.device == "cpu":
        (began, before), (ended, after) = samples[0], samples[-1]
        waiting, around = 1 - (training + evaluation) / (cores * wall), (after - before) / (cores * (ended - began))
        print(f"  overhead {waiting + around:.1%}: clients between jobs {waiting:.1%}, other processes {around:.1%}")
    return wall


def beside_flower(bench: Bench) -> None:
    """An attack-free FedAvg round, with MTA and ASR on the whole test split."""
    version, cores = flower.install(), this_node().cpus
    grids = {
        p: bench.grid(p, f"defense = 'fedavg'\nrounds = {bench.rounds}\nprecision = '{p}'") for p in ("fp32", "bf16")
    }
    (task,) = unfinished(plan(str(grids["fp32"])), bench.folder / "unused")
    ours = {precision: _ours(bench, grid) for precision, grid in grids.items()}
    theirs = []
    for workers in sorted({min(10, max(1, cores // threads)) for threads in (1, 2, 4)}):
        rows = flower.rounds(task, bench.weights, workers, cores, bench.device)
        theirs.append(fmean(row["seconds"] for row in rows[2:]))
        print(f"Flower {version}, {workers} workers: {theirs[-1]:.2f} s a round")
        print(f"  after round {bench.rounds}: MTA {rows[-1]['mta']:.1%}, ASR {rows[-1]['asr']:.1%}")
    for precision, wall in ours.items():
        print(f"{precision}: {min(theirs) / wall:.2f} times Flower's best")


def lga_run(bench: Bench) -> None:
    """The paper's LGA run against FedMAST, from the command's start to its end."""
    grid = bench.grid("lga", "attack = 'lga'\nclient.epochs = 1\nclient.lr = 0.003")
    print(f"200 rounds of LGA against FedMAST: {seconds(lambda: bench.run(grid)):.0f} s", flush=True)
    table = ["tables", grid.with_suffix(""), "--rows", "attack", "--metric", "mta,asr,selection,fpr"]
    subprocess.run([*COMMAND, *table], check=True)


def paper_projection(bench: Bench) -> None:
    """Each attack's measured seconds per unit of planned work, times the `paper` grid's planned work."""
    paper, work = plan("paper"), defaultdict[str, float](float)
    for run in paper.runs + paper.shared:
        work[run.config["attack"]] += run.cost
    total = 0.0
    for attack, cost in work.items():
        # Two runs at once, as in a grid, so that one's slow attacker leaves no device idle.
        grid = bench.grid(f"{attack}-rounds", f"attack = '{attack}'\nstart = 1\nrounds = {bench.rounds}\nseed = [0, 1]")
        wall = max(fmean(row["seconds"] for row in rows[2:]) for rows in rounds_of(bench.run(grid)).values()) / 2
        total += cost * wall * bench.rounds / plan(str(grid)).runs[0].cost
        print(f"{attack}: {wall:.2f} s a round")
    print(f"projection, not a measurement: `paper` with one seed in {total / 3600:.1f} hours")
