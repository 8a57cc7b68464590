"""`python -m benchmarks [PART]...`"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import components, host_calls, memory, rounds, steps
from benchmarks.harness import Bench
from fl.data import cache
from fl.errors import InputError
from fl.model import Network
from fl.randomness import Stream
from fl.vision.resnet import TinyResNet18

PARTS: dict[str, Callable[[Bench], None]] = {
    "flower": rounds.beside_flower,
    "steps": steps.steps,
    "calls": host_calls.host_calls,
    "widths": steps.widths,
    "fedmast": components.fedmast,
    "defenses": components.defenses,
    "attacks": components.attacks,
    "commands": components.commands,
    "memory": memory.memory,
    "large": memory.large_models,
}
LONG: dict[str, Callable[[Bench], None]] = {"lga": rounds.lga_run, "paper": rounds.paper_projection}
"""On a CPU these run only when named."""


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Print the figures of docs/measurements.md.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS | LONG))
    parser.add_argument("--dataset", default="cifar10", help="CIFAR-10, or an imported copy of it")
    parser.add_argument("--init", type=Path, help="weights to start from; by default random ones")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=6, help="rounds to time, at least 3; the first is not counted")
    args = parser.parse_args()
    if set(args.parts) - set(PARTS | LONG) or args.rounds < 3:
        parser.error("unknown PART, or fewer than 3 rounds")
    network = Network(TinyResNet18(), cache.outline("cifar10"))
    try:
        cache.describe(args.dataset)
        start = network.load(args.init) if args.init else network.random_weights(Stream.of("benchmark"))
    except (InputError, OSError) as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory() as folder:
        (weights := Path(folder, "weights.safetensors")).write_bytes(network.serialise(start))
        for name in args.parts or (PARTS | LONG if args.device == "cuda" else PARTS):
            print(f"\n== {name}")
            (PARTS | LONG)[name](Bench(Path(folder), args.dataset, weights, args.device, args.rounds))
            sys.stdout.flush()


main()
