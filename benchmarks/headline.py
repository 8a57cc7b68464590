"""`python -m benchmarks.headline run|store WORK`: the runs behind docs/reproduction.md, and their stored rows.

`run` does the runs that docs/results/headline lacks, in the result folder WORK. `store` adds those that are done.
"""

import argparse
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from rich.console import Console

from fedmast.columns import FEATURES
from fl.files import replacing
from grids.planning import plan
from grids.run import Plan
from orchestrator.analysis.results.catalog import gather
from orchestrator.analysis.results.merging import extend_merge
from orchestrator.analysis.results.parquet import has_merged_files
from orchestrator.engine import execution, preflight
from orchestrator.engine.options import ExecutionOptions
from orchestrator.store import manifest
from orchestrator.store.folder import ROUNDS, UPDATES

ROWS = Path(__file__).parents[1] / "docs" / "results" / "headline"
START = ROWS.with_name("headline-start")
"""The pretrained model and the histories, as the cache holds them, so that all rows have one start on any machine."""
ATTACKS = ("lga", "constrain-and-scale", "none", "covert-layers", "dba", "3dfed", "bc-layers", "neurotoxin")
"""Those that say most about the paper's claims come first."""


def headline_plan() -> Plan:
    return plan("headline", ["dataset=cifar10-jpeg"])


def run(work: Path, defenses: list[str]) -> int:
    """One attack after another, so that a command which is cut off leaves whole comparisons. Returns an exit status."""
    whole = headline_plan()
    for task in preflight.tasks(whole.shared, work):
        if (START / task.id).exists() and not task.folder.path.exists():
            shutil.copytree(START / task.id, task.folder.path)
    stored = {found.id for found in gather([ROWS])} if has_merged_files(ROWS) else set()
    wanted = [each for each in whole.runs if each.id not in stored and each.labels["defense"] in defenses]

    for attack in ATTACKS:
        part = replace(whole, runs=[each for each in wanted if each.labels["attack"] == attack])
        if not part.runs:
            continue
        manifest.write(work, part)
        outcome = execution.execute(preflight.unfinished(part, work), ExecutionOptions(), Console(stderr=True))
        if outcome.failed or outcome.stopped_by:
            return 1
    return 0


def store(work: Path) -> None:
    whole = headline_plan()
    for task in preflight.tasks(whole.shared, work):
        if task.folder.verified().state == "done" and not (START / task.id).exists():
            shutil.copytree(task.folder.path, START / task.id)

    planned = {each.id for each in whole.runs}
    done = [found for found in gather([work]) if found.done and found.id in planned]
    if not done:
        return
    ROWS.mkdir(parents=True, exist_ok=True)
    extend_merge(done, ROWS)
    under_fedmast = [each.id for each in whole.runs if each.labels["defense"] == "fedmast"]
    _rewrite(ROWS / ROUNDS, pq.read_table(ROWS / ROUNDS))
    _rewrite(ROWS / UPDATES, _slimmed(pq.read_table(ROWS / UPDATES), under_fedmast))


def _slimmed(updates: pa.Table, under_fedmast: list[str]) -> pa.Table:
    """With features only for those runs, and every number rounded to single precision."""
    keeps_features = pc.is_in(updates["run_id"], pa.array(under_fedmast))
    for position, field in enumerate(updates.schema):
        if not pa.types.is_floating(field.type):
            continue
        column = updates[position].cast(pa.float32(), safe=False).cast(field.type)
        if field.name in FEATURES:
            column = pc.if_else(keeps_features, column, None)
        updates = updates.set_column(position, field, column)
    return updates


def _rewrite(path: Path, table: pa.Table) -> None:
    """As small as Parquet can make it. A merge favours speed instead."""
    floats = [field.name for field in table.schema if pa.types.is_floating(field.type)]
    with replacing(path) as draft:
        pq.write_table(
            table,
            draft,
            compression="zstd",
            compression_level=19,
            use_dictionary=[name for name in table.column_names if name not in floats],
            use_byte_stream_split=floats,
            write_page_checksum=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.headline", description=__doc__)
    parser.add_argument("action", choices=["run", "store"])
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--defenses", nargs="+", default=["fedavg", "fedmast"], help="those to run")
    args = parser.parse_args()
    if args.action == "run":
        sys.exit(run(args.work, args.defenses))
    store(args.work)


if __name__ == "__main__":
    main()
