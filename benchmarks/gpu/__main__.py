"""`python -m benchmarks.gpu [STAGE]...`"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.gpu import checks, one_actor, report, whole_runs
from benchmarks.gpu.trial import FULL, TINY, Trial
from fl.data import cache
from fl.data.catalog import BUILT_IN
from fl.errors import InputError
from fl.training.devices import prepare, processor_name
from orchestrator.engine.resources import usable_cores


class Stage(NamedTuple):
    run: Callable[[Trial], bool]
    """Prints what it finds, and returns whether all was right. A missed target of speed is no failure."""
    seconds: float


STAGES = {
    "graphs": Stage(checks.check_graphs, 40),
    "attacks": Stage(one_actor.compare_attacks, 75),
    "streams": Stage(one_actor.time_streams, 25),
    "actors": Stage(whole_runs.time_staffings, 110),
    "lga": Stage(whole_runs.time_lga, 120),
    "paper": Stage(whole_runs.project_paper, 80),
}
"""Their seconds add up to seven and a half minutes."""
_DRY_RUN_PATIENCE = 10
"""A dry run has this many times as long, since it may share a small machine."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description="Try this machine's GPU: see docs/gpu.md.")
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"{', '.join(STAGES)}; by default all")
    parser.add_argument("--dataset", help="by default the cache's copy of CIFAR-10, whatever its name")
    parser.add_argument("--init", type=Path, help="weights to start from; by default random ones")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.txt"))
    parser.add_argument("--dry-run", action="store_true", help="at a tiny size, on the CPU and stand-ins for graphs")
    parser.add_argument("--within", nargs=2, help=argparse.SUPPRESS)  # a stage's own process: its folder and deadline
    return parser


def _cifar10() -> str:
    """The name of a data set in the cache with CIFAR-10's shape and classes; one that is called so comes first."""
    wanted = BUILT_IN["cifar10"].facts
    for name in sorted(cache.cached_names(), key=lambda name: ("cifar" not in name, name)):
        facts = cache.describe(name).facts
        if (facts.shape, facts.classes) == (wanted.shape, wanted.classes):
            return name
    raise InputError("the cache has no CIFAR-10: run `fedmast data fetch cifar10`, or import a copy")


def _trial(args: argparse.Namespace, folder: Path, deadline: float = float("inf")) -> Trial:
    return Trial(
        device="cpu" if args.dry_run else "cuda",
        dataset=args.dataset or ("digits" if args.dry_run else _cifar10()),
        sizes=TINY if args.dry_run else FULL,
        folder=folder,
        init=args.init,
        deadline=deadline,
    )


def _run_one(args: argparse.Namespace) -> bool:
    (name,), (folder, deadline) = args.stages, args.within
    trial = _trial(args, Path(folder), float(deadline))
    if not args.dry_run:
        return STAGES[name].run(trial)
    from tests.stand_ins.cuda import stand_in_cuda  # it uses private parts of torch, which a real trial can do without

    with stand_in_cuda("cpu"):
        return STAGES[name].run(trial)


def _run_all(args: argparse.Namespace, folder: Path) -> bool:
    if not args.dry_run:
        prepare("cuda")  # refuses a machine without a GPU, and makes no context
    trial = _trial(args, folder)
    trial.start()  # refuses bad data or weights before any stage

    def command(stage: str, deadline: float) -> list[str]:
        words = [sys.executable, "-u", "-m", "benchmarks.gpu", stage, f"--dataset={trial.dataset}"]
        if args.init:
            words.append(f"--init={args.init}")
        if args.dry_run:
            words.append("--dry-run")
        return [*words, "--within", str(folder), str(deadline)]

    args.report.write_text("")
    report.write(args.report, f"torch {torch.__version__}, {len(usable_cores())} cores of {processor_name()}")
    report.write(args.report, f"{trial.dataset}, from {args.init.name if args.init else 'random weights'}")
    patience = 1
    if args.dry_run:
        patience = _DRY_RUN_PATIENCE
        report.write(args.report, "A dry run on the CPU: none of these figures says anything about a GPU.")
    budgets = {name: patience * STAGES[name].seconds for name in args.stages or STAGES}
    return report.run_stages(budgets, command, args.report)


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if set(args.stages) - set(STAGES):
        parser.error(f"the stages are {', '.join(STAGES)}")
    if args.within:
        sys.exit(0 if _run_one(args) else 1)
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            passed = _run_all(args, Path(folder))
    except (InputError, OSError) as error:
        parser.error(str(error))
    print(f"\nThe report is in {args.report}.")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
