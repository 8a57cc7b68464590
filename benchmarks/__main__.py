"""`python -m benchmarks [PART]...`"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import (
    breakdown,
    common,
    comparison,
    components,
    features,
    host_calls,
    instructions,
    memory,
    rounds,
    steps,
)
from benchmarks.harness import Bench
from benchmarks.peers import DISTRIBUTIONS, Peer
from fl.data import cache
from fl.errors import InputError
from fl.model import Network
from fl.randomness import Stream
from fl.vision.resnet import TinyResNet18

PARTS: dict[str, Callable[[Bench], None]] = {
    "flower": rounds.beside_flower,
    "peers": comparison.beside_peers,
    "wide": comparison.wide_beside_peers,
    "profile": breakdown.round_by_kind,
    "steps": steps.steps,
    "calls": host_calls.host_calls,
    "widths": steps.widths,
    "fedmast": components.fedmast,
    "aggregator": features.aggregator,
    "library": features.library,
    "defenses": components.defenses,
    "attacks": components.attacks,
    "commands": components.commands,
    "late-digits": common.late_attacks_on_digits,
    "memory": memory.memory,
    "large": memory.large_models,
}
LONG: dict[str, Callable[[Bench], None]] = {
    "lga": rounds.lga_run,
    "paper": rounds.paper_projection,
    "late": common.late_attacks,
}
"""On a CPU these run only when named."""


def _peer(text: str) -> Peer:
    name, _, python = text.partition("=")
    found = shutil.which(python)
    if name not in DISTRIBUTIONS or not found:
        raise argparse.ArgumentTypeError(f"give one of {', '.join(DISTRIBUTIONS)}, then = and its Python interpreter")
    return Peer(name, Path(found).absolute())


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Print the figures of docs/measurements.md.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS | LONG))
    parser.add_argument("--dataset", default="cifar10", help="CIFAR-10, or an imported copy of it")
    parser.add_argument("--init", type=Path, help="weights to start from; by default random ones")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=6, help="rounds to time, at least 3; the first is not counted")
    parser.add_argument("--peer", type=_peer, action="append", default=[], metavar="NAME=PYTHON", help="one to time")
    parser.add_argument("--repeats", type=int, choices=range(1, 10), default=1, metavar="N", help="of each peer's run")
    parser.add_argument("--avx2", action="store_true", help="let every side use AVX2 and nothing later")
    args = parser.parse_args()
    if args.avx2:
        instructions.limit_to_avx2()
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
        bench = Bench(Path(folder), args.dataset, weights, args.device, args.rounds, tuple(args.peer), args.repeats)
        for name in args.parts or (PARTS | LONG if args.device == "cuda" else PARTS):
            print(f"\n== {name}")
            (PARTS | LONG)[name](bench)
            sys.stdout.flush()


main()
