"""What it saves to compute the rounds that runs have in common only once."""

import json
from functools import partial

from benchmarks.harness import Bench, seconds

ATTACKS = ["constrain-and-scale", "neurotoxin", "dba", "3dfed", "bc-layers", "lga"]
ROUNDS, START = 100, 90


def late_attacks(bench: Bench) -> None:
    """The paper's six attacks from round 90 of 100: in one result folder, and each in a folder of its own."""
    _compare(bench, "")


def late_attacks_on_digits(bench: Bench) -> None:
    """The same on data so small that it takes minutes, where each command's start weighs more."""
    _compare(bench, "dataset = 'digits'\ninit = 'random'\nclients = 20\n'client.batch_size' = 16\n")


def _compare(bench: Bench, setting: str) -> None:
    def time_of(name: str, attacks: list[str]) -> float:
        text = f"{setting}defense = 'fedmast'\nrounds = {ROUNDS}\nstart = {START}\nattack = {json.dumps(attacks)}\n"
        return seconds(partial(bench.run, bench.grid(name, text)))

    together = time_of("together", ATTACKS)
    apart = sum(time_of(attack, [attack]) for attack in ATTACKS)
    print(f"Together {together:.0f} s, apart {apart:.0f} s: {together / apart:.0%}")
