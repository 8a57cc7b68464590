"""Whole rounds: beside Flower, what is spent around the work, and what the paper's runs would take."""

import subprocess
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import psutil

from benchmarks import flower, instructions
from benchmarks.harness import COMMAND, Bench, family, rounds_of, seconds, stored_rounds
from benchmarks.peers import Peer
from grids.planning import plan
from orchestrator.engine.preflight import unfinished
from orchestrator.engine.resources import this_node
from orchestrator.engine.task import Task


def task_of(bench: Bench, grid: Path) -> Task:
    """The grid's one run."""
    (task,) = unfinished(plan(str(grid)), bench.folder / "unused")
    return task


def time_ours(bench: Bench, grid: Path) -> float:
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
    print(f"  after round {bench.rounds}: MTA {rows[-1]['mta']:.1%}, ASR {rows[-1]['asr']:.1%}; {rows[-1]['kernels']}")
    if len(samples) >= 2 and bench.device == "cpu":
        (began, before), (ended, after) = samples[0], samples[-1]
        waiting, around = 1 - (training + evaluation) / (cores * wall), (after - before) / (cores * (ended - began))
        print(f"  overhead {waiting + around:.1%}: clients between jobs {waiting:.1%}, other processes {around:.1%}")
    return wall


def time_peer(bench: Bench, peer: Peer, grid: Path, workers: int) -> float:
    """Its seconds a round on the same work, also without the first."""
    rows = peer.run(task_of(bench, grid), bench.weights, workers, this_node().cpus, bench.device)
    wall = fmean(row["seconds"] for row in rows if row["round"] > 1)
    print(f"{peer.versions()}, {workers} workers: {wall:.2f} s a round")
    print(f"  after round {bench.rounds}: MTA {rows[-1]['mta']:.1%}, ASR {rows[-1]['asr']:.1%}", flush=True)
    return wall


def beside_flower(bench: Bench) -> None:
    """An attack-free FedAvg round, with MTA and ASR on the whole test split, at several numbers of workers."""
    peer = next((given for given in bench.peers if given.name == "flower"), None) or flower.install()
    grids = {
        precision: bench.grid(precision, f"defense = 'fedavg'\nrounds = {bench.rounds}\nprecision = '{precision}'")
        for precision in instructions.precisions(bench.device)
    }
    ours = {precision: time_ours(bench, grid) for precision, grid in grids.items()}
    worker_counts = sorted({min(10, max(1, this_node().cpus // threads)) for threads in (1, 2, 4)})
    theirs = [time_peer(bench, peer, grids["fp32"], workers) for workers in worker_counts]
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
