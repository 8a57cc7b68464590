"""The paper's tables, and any other, from the Parquet files alone."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from fl.errors import InputError, match
from grids.run import Plan
from orchestrator.analysis.results.catalog import gather
from orchestrator.analysis.results.merging import merge
from orchestrator.analysis.tables import writing
from orchestrator.analysis.tables.formats import terminal
from orchestrator.analysis.tables.model import Table
from orchestrator.analysis.tables.named import MAIN, NAMED
from orchestrator.analysis.tables.pivot import Request, pivot
from orchestrator.analysis.tables.queries import Study

__all__ = ["named_tables", "narrowed", "print_main", "write_all"]


def narrowed(request: Request, name: str) -> Request:
    """To the runs of a named table, which must have some."""
    if not (entries := NAMED[name].runs(name, request.entries, asked=True)):
        raise InputError(f"none of these runs fits the table {name!r}; docs/tables.md says which runs each takes")
    return replace(request, entries=entries)


def named_tables(request: Request, names: Sequence[str] = ()) -> list[Table]:
    """Without names, every one that has runs. Some come in several parts."""
    if names:
        requests = {name: narrowed(request, name) for name in (match(name, NAMED, "table") for name in names)}
    else:
        requests = {name: replace(request, entries=NAMED[name].runs(name, request.entries)) for name in NAMED}
    return [table for name, each in requests.items() if each.entries for table in NAMED[name].build(each)]


def print_main(results: Path, run_ids: Collection[str], console: Console) -> None:
    """The main table of just those runs; if some are meant for it, of those."""
    study, wanted = Study(gather([results])), set(run_ids)
    if entries := [entry for entry in study.entries if entry.id in wanted]:
        terminal.show(pivot(narrowed(Request(study, entries), "main"), MAIN), console)


def write_all(results: Path, plan: Plan | None = None) -> list[Path]:
    """Merge into `results/merged`, and write every table that has runs into `results/tables`, in each format."""
    merged = merge(gather([results]), results / "merged")
    study = Study(gather([results / "merged"]))
    wanted = {run.id for run in plan.runs} if plan else {entry.id for entry in study.entries}
    entries = [entry for entry in study.entries if entry.id in wanted]
    return merged + writing.write(named_tables(Request(study, entries)), results / "tables")
