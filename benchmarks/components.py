"""Each attack, defense and command alone, on small and large inputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch

from benchmarks.harness import Bench, command_seconds, seconds
from fedmast.columns import FEATURES
from fedmast.extraction import extract
from fedmast.judge import Judge
from fedmast.rules import Rules
from fl.attack import Attacker, Campaign, carry_out
from fl.data import cache
from fl.defense import Defense, Round, rule
from fl.learner import Learner
from fl.model import Network
from fl.packing import State
from fl.randomness import Stream
from fl.recipes import Client, Recipe
from fl.resnet import TinyResNet18
from fl.settings import Setup
from fl.trigger import Trigger
from fl.weights import Weights
from grids import catalog
from grids.schema import validated
from orchestrator.engine.process import prepare

STREAM = Stream.of("benchmark")


def _learner(bench: Bench, device: str = "cpu", precision: str = "fp32") -> tuple[Learner, Weights]:
    network = Network(TinyResNet18(), (3, 32, 32), 10)
    learner = Learner(network, cache.load(bench.dataset), prepare(device), "bf16" if precision == "bf16" else "fp32")
    return learner, network.read(bench.weights)


def _milliseconds(work: Callable[[], object], times: int) -> float:
    return 1000 * median(seconds(work) for _ in range(times))


def _round(learner: Learner, model: Weights, count: int) -> Round:
    updates, buffers = 1e-3 * STREAM.normal(model.params.expand(count, -1)), model.buffers.repeat(count, 1)
    samples = torch.full((count,), 400)
    return Round(
        30, list(range(count)), samples, updates, buffers, learner.layout, STREAM, None, learner.respond, updates[0]
    )


def steps(bench: Bench) -> None:
    """One actor's step and evaluation, beside the rate at which one core multiplies matrices."""
    flop = 2 * 8_872_576  # an image's forward pass; a step's three passes cost about three times that
    for precision in ("fp32", "bf16"):
        learner, model = _learner(bench, bench.device, precision)
        train = partial(learner.train, model, np.arange(640), Recipe(1, 0.004, 64), STREAM)
        step = _milliseconds(lambda: train().hash(), 7) / 10  # noqa: B023 - called at once
        evaluate = partial(learner.evaluate, model, slice(1000), Trigger().patch(learner.data.description))
        test = _milliseconds(evaluate, 7)
        square = torch.ones(1, 256, 32, 32, dtype=torch.bfloat16 if precision == "bf16" else None)
        kernel = square.new_ones(256, 256, 3, 3)
        dense = partial(
            torch.conv2d, square.repeat(8, 1, 1, 1).contiguous(memory_format=torch.channels_last), kernel, padding=1
        )
        best = 2 * 8 * 1024 * kernel.numel() / _milliseconds(dense, 9) / 1e6
        print(
            f"{precision}: a step of 64 images {step:.1f} ms ({3 * 64 * flop / step / 1e6:.0f} GFLOP/s); "
            f"evaluation of 1,000 {test:.0f} ms ({1900 * flop / test / 1e6:.0f} GFLOP/s); "
            f"one core on a 256-channel layer {best:.0f} GFLOP/s"
        )
        print(f"  of a step: {_shares(train)}; of evaluation: {_shares(evaluate)}")


def _shares(work: Callable[[], object]) -> str:
    """Where the host's time goes."""
    for _ in range(2):  # the first pass pays for the profiler's own memory
        with torch.profiler.profile() as profile:
            work()
    times = {event.key: event.self_cpu_time_total for event in profile.key_averages()}
    kinds = {"convolutions": "convolution", "BatchNorm": "batch_norm"}
    shares = {
        name: sum(t for key, t in times.items() if word in key) / sum(times.values()) for name, word in kinds.items()
    }
    return ", ".join(f"{name} {share:.0%}" for name, share in shares.items())


def fedmast(bench: Bench) -> None:
    """Features and decision on one core, with full trajectories and a history."""
    learner, model = _learner(bench)
    for count in (10, 100):
        round, judge, rng = _round(learner, model, count), Judge(Rules()), STREAM.rng()
        for number in range(1, 30):
            judge.decide(number, round.clients, rng.normal(1, 0.1, (count, len(FEATURES))))

        def work(round: Round = round, judge: Judge = judge) -> None:
            judge.decide(30, round.clients, extract(round.updates, round.layout, round.server_update))

        print(f"FedMAST's features and decision, {count} clients: {_milliseconds(work, 15):.1f} ms")


def defenses(bench: Bench) -> None:
    learner, model = _learner(bench)
    for name, kind in catalog.BUILT_IN["defense"].items():
        times = []
        for count in (10, 100):
            defense = validated(kind, {"history": "rolling"} if "history" in kind.model_fields else {})
            assert isinstance(defense, Defense)
            state: State = {}
            fitted = defense.fit(Setup((3, 32, 32), 10, 1000, count, 1))
            times.append(_milliseconds(partial(rule, fitted, _round(learner, model, count), model, state), 3))
        print(f"{name}: {times[0]:.0f} ms for 10 clients, {times[1]:.0f} ms for 100")


def attacks(bench: Bench) -> None:
    """One actor's time for a round's attackers."""
    learner, model = _learner(bench, bench.device)
    model = model.to(learner.device)
    last = learner.train(model, np.arange(400), Client().draw(STREAM), STREAM)
    for name, kind in catalog.BUILT_IN["attack"].items():
        if not isinstance(attack := kind(), Campaign):
            continue
        times = []
        for samples in (50, 400):
            patch, pool = attack.patch(learner.data.description).to(learner.device), [np.arange(samples)] * 10
            first = Attacker(
                1,
                0,
                pool,
                model,
                last.params - model.params,
                last.buffers - model.buffers,
                10,
                Client(),
                patch,
                STREAM,
                learner,
                {},
            )
            times.append(
                seconds(partial(carry_out, attack, [replace(first, rank=n) for n in range(attack.budget)], {}))
            )
        print(f"{name}, {attack.budget} a round: {times[0]:.1f} s with 50 samples each, {times[1]:.1f} s with 400")


def commands(bench: Bench) -> None:
    vectors, out = Path(__file__).parents[1] / "tests" / "vectors", bench.folder / "replayed.parquet"
    for label, *args in (
        ("--help", "--help"),
        ("init demo", "init", "demo", "--out", bench.folder / "demo.toml"),
        ("list", "list"),
        ("plan demo", "plan", "demo"),
        ("plan paper", "plan", "paper"),
        ("check fedmast", "check", "fedmast"),
        ("replay, 40 rounds", "replay", vectors / "clean-rolling.parquet", "--out", out),
        ("replay, 200 rounds", "replay", vectors / "lga-frozen.parquet", "--out", out),
    ):
        print(f"fedmast {label}: {command_seconds(*args):.1f} s")
