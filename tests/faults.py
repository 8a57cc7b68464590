"""Kill the driver or an actor of `fedmast run` at seeded random moments, and compare with an unbroken run.

    python -m tests.faults [--kills 50] [--seed 0]

It takes minutes, so it is not among the quick tests. The seed fixes each victim's kind and each delay.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import COMMAND, TINY, column

ROUNDS = 100
GRID = f"""{TINY}
[defense.frozen]
use = "fedmast"
history = "frozen"
history_rounds = 30

[matrix]
defense = ["frozen", "flame"]
attack = ["neurotoxin", "3dfed"]
rounds = {ROUNDS}
"pretrain.epochs" = 12
"attack.neurotoxin.epochs" = 1
"attack.3dfed.epochs" = 1
"""
"""Both defenses draw or remember something, one attack reads the last update, and the other keeps state."""
COMPARED = {"rounds": ("round", "weights_hash", "mta", "asr", "kernels"), "updates": ("round", "client", "accepted")}
VICTIMS = {"driver": 3, "starting driver": 1, "Client": 4, "Aggregator": 4}


class Trial:
    """One result folder and its own cache, so that pretraining and the history are hit too."""

    def __init__(self, folder, grid, *options):
        self.folder, self.results, self.process = folder, folder / "results", None
        self.command = [*COMMAND, "run", grid, "--out", self.results, *options]
        folder.mkdir()

    def start(self):
        with (self.folder / "log").open("a") as log:
            environment = os.environ | {"FEDMAST_DATA": str(self.folder / "cache")}
            self.process = psutil.Popen(self.command, env=environment, stdout=log, stderr=subprocess.STDOUT)

    def stored(self):
        return {path: path.stat().st_mtime_ns for path in self.folder.glob("[rc]*/[rs]*/**/checkpoint.safetensors")}

    def lasts(self, seconds):
        with suppress(psutil.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.poll() is None

    def checkpoints(self):
        """Wait for the next one, so that kills do not all fall into start-up. False if the grid ends first."""
        before = None
        while self.lasts(0.05):
            with suppress(FileNotFoundError):
                if (now := self.stored()).items() - (before := now if before is None else before).items():
                    return True
        return False

    def kill(self, victim, rng):
        """False if the grid ended first."""
        delay, pick = rng.random(), rng.random()
        if victim == "starting driver" and self.lasts(0):
            return self.lasts(6 * delay) and self._kill_driver()
        if not (self.checkpoints() and self.lasts(1.5 * delay)):
            return False
        if victim == "driver":
            return self._kill_driver()
        with suppress(psutil.Error):
            actors = [p for p in self.process.children(recursive=True) if p.name().startswith(f"ray::{victim}")]
            if actors:
                actors[int(pick * len(actors))].kill()
                return True
        return self.kill(victim, rng)

    def _kill_driver(self):
        self.process.kill()
        self.process.wait()
        self.start()
        return True

    def finish(self):
        if status := self.process.wait():
            sys.exit(f"fedmast run ended with status {status}:\n{(self.folder / 'log').read_text()}")
        return {(file, name): column(self.results, file, name) for file, names in COMPARED.items() for name in names}


def schedule(count, rng):
    """A starting driver can only be hit after the one before it has been."""
    victims = []
    while len(victims) < count:
        (victim,) = rng.choices(list(VICTIMS), list(VICTIMS.values()))
        victims += ["driver", victim] if victim == "starting driver" else [victim]
    return victims[:count]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, began, passes = random.Random(arguments.seed), time.monotonic(), 0
    victims = schedule(arguments.kills, rng)
    counts = Counter(victims)
    with tempfile.TemporaryDirectory() as scratch:
        (grid := Path(scratch, "grid.toml")).write_text(GRID)
        (unbroken := Trial(Path(scratch, "unbroken"), grid, "--no-ray")).start()
        expected = unbroken.finish()
        assert list(expected["rounds", "round"].values()) == [list(range(ROUNDS + 1))] * 4
        while victims:
            (trial := Trial(Path(scratch, str(passes := passes + 1)), grid, "--client-actors", "2")).start()
            try:
                while victims and trial.kill(victims[0], rng):
                    print(f"pass {passes}, {time.monotonic() - began:.0f} s: killed {victims.pop(0)}", flush=True)
                found = trial.finish()
            finally:
                if trial.lasts(0):
                    trial.process.terminate()
                    trial.process.wait()
            if differing := [key for key in expected if found[key] != expected[key]]:
                sys.exit(f"pass {passes} differs from the unbroken run in {differing}")
    print(f"{arguments.kills} kills ({', '.join(f'{count} {victim}' for victim, count in counts.items())})")
    print(f"{passes} passes of 4 runs of {ROUNDS} rounds: none lost or doubled, and every hash matches")
    print(f"{time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
