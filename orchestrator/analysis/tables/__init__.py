"""The paper's tables, and any other, from the Parquet files alone."""

from collections.abc import Collection
from pathlib import Path

from rich.console import Console

from grids.run import Plan
from orchestrator.analysis.results import merging
from orchestrator.analysis.results.catalog import gather
from orchestrator.analysis.tables import writing
from orchestrator.analysis.tables.formats import terminal
from orchestrator.analysis.tables.named import named_tables
from orchestrator.analysis.tables.request import Request

__all__ = ["print_main", "write_all"]


def print_main(results: Path, run_ids: Collection[str], console: Console) -> None:
    """Print the main table of just those runs."""
    found, wanted = gather([results]), set(run_ids)
    planned = [run.planned for run in found if run.id in wanted]
    if planned:
        request = Request.of(found, plan=Plan(name="", runs=planned, shared=[]))
        for table in named_tables(request, ["main"]):
            terminal.show(table, console)


def write_all(results: Path, plan: Plan | None = None) -> list[Path]:
    """Add the folder's runs to `results/merged`, and write tables into `results/tables`. Returns the files.

    The tables show the runs of `plan`, or without one all those of the folder, but never others that were merged in.
    """
    merged, out = results / "merged", results / "tables"
    own_runs = gather([results])
    with merging.turn_to_merge(merged):
        files = merging.extend_merge(own_runs, merged)
        shown = plan or Plan(name="", runs=[run.planned for run in own_runs], shared=[])
        tables = named_tables(Request.of(gather([merged]), plan=shown))
        if plan:
            return files + writing.write_for_grid(tables, out, plan)
        return files + writing.write(tables, out)
