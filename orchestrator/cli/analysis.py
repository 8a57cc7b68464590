"""`fedmast merge`, `tables`, `report` and `explain`."""

import gc
import shlex
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fl.errors import InputError
from orchestrator.analysis.characters import printable
from orchestrator.cli.common import DEFAULT_OUT, Adds, AsJson, Results, Sets, console, plan_grid, print_json

if TYPE_CHECKING:
    from grids.run import Plan
    from orchestrator.analysis.results.found import FoundRun
    from orchestrator.analysis.tables.request import Request

app = typer.Typer()


class Format(StrEnum):
    rich = "rich"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"


Folders = Annotated[
    list[Path] | None,
    typer.Argument(metavar="DIR...", help="Result folders, or merged ones. By default, results.", show_default=False),
]
OfGrid = Annotated[str | None, typer.Option("--grid", metavar="GRID", help="Keep only the runs of this grid.")]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Keep only such runs. Also !=, <, <=, > and >=; a list is a choice."),
]
Rounds = Annotated[
    str | None, typer.Option("--window", metavar="ROUNDS", help="final, all, last, attack, or as in 20-50.")
]
Published = Annotated[bool, typer.Option("--published", help="Put the paper's figures beside ours.")]


def _names(values: Iterable[str] | None) -> list[str]:
    """The names in an option that may be repeated, and may have commas."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def _gather(folders: list[Path] | None) -> list["FoundRun"]:
    from orchestrator.analysis.results.catalog import gather

    gc.set_threshold(100_000)  # at the default, collecting among 10,000 runs' settings takes a fifth of a table's time
    return gather(folders or [DEFAULT_OUT])


def _warn_of_uncounted(runs: Sequence["FoundRun"]) -> None:
    from orchestrator.analysis.tables.notes import on_uncounted

    for line in on_uncounted(runs):
        console(stderr=True).print(printable(line), soft_wrap=True)


def _plan(grid: str | None, sets: list[str] | None, adds: list[str] | None) -> "Plan | None":
    if grid:
        return plan_grid(grid, sets or (), adds or ())
    if sets or adds:
        raise InputError("--set and --add change the grid that --grid names; to pick runs by a setting, use --where")
    return None


def _request(
    folders: list[Path] | None, *, plan: "Plan | None", where: list[str] | None, window: str | None, published: bool
) -> "Request":
    from orchestrator.analysis.study.windows import Window
    from orchestrator.analysis.tables.request import Request

    rounds = None if window is None else Window.parse(window)
    return Request.of(_gather(folders), plan=plan, where=where or (), window=rounds, published=published)


@app.command()
def merge(
    folders: Folders = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the three files go.")] = Path("merged"),
) -> None:
    """Write one runs, rounds and updates Parquet file from many result folders."""
    from orchestrator.analysis.results import merging

    runs = _gather(folders)
    with merging.turn_to_merge(out):
        merging.replace_merge(runs, out)
    _warn_of_uncounted(runs)
    print(f"Merged {len(runs):,} runs into {out}")


@app.command()
def tables(
    folders: Folders = None,
    table: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="main, detection, ... By default, all that have runs.")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(case_sensitive=False, help="By default rich, or with --out all the others.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a file for each table.")] = None,
    published: Published = False,
    rows: Annotated[list[str] | None, typer.Option(metavar="KEY,...", help="Settings down the side.")] = None,
    cols: Annotated[list[str] | None, typer.Option(metavar="KEY,...", help="Settings along the top.")] = None,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="mta, asr, selection, recall, fpr, a column, ...")
    ] = None,
    where: Where = None,
    window: Rounds = None,
    grid: OfGrid = None,
    sets: Sets = None,
    adds: Adds = None,
) -> None:
    """Print the paper's tables, or any other."""
    from orchestrator.analysis.tables import writing
    from orchestrator.analysis.tables.custom import custom_table
    from orchestrator.analysis.tables.formats import terminal
    from orchestrator.analysis.tables.named import named_tables

    if out and format == Format.rich:
        raise InputError("--format rich is for the terminal: with --out choose markdown, latex or csv")
    request = _request(folders, plan=_plan(grid, sets, adds), where=where, window=window, published=published)
    if rows or cols or metric:
        made = custom_table(request, tables=_names(table), rows=_names(rows), cols=_names(cols), metrics=_names(metric))
    else:
        made = named_tables(request, _names(table))

    if out:
        files = writing.write(made, out, formats=[format] if format else writing.FORMATS)
        _warn_of_uncounted(request.runs)
        print(f"Wrote {len(files)} files in {out}")
    elif format is None or format == Format.rich:
        for each in made:
            terminal.show(each, console())
    else:
        _warn_of_uncounted(request.runs)
        print(writing.FORMATS[format].render(made), end="")


@app.command()
def report(
    folders: Folders = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, report in the first folder.")] = None,
    run: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Map this run's decisions. By default, one run an attack.")
    ] = None,
    published: Published = False,
    where: Where = None,
    window: Rounds = None,
    grid: OfGrid = None,
    sets: Sets = None,
    adds: Adds = None,
) -> None:
    """Write one HTML page with the tables and figures, and each figure as a PDF."""
    request = _request(folders, plan=_plan(grid, sets, adds), where=where, window=window, published=published)

    from orchestrator.analysis.report.account import find_run
    from orchestrator.analysis.report.page import write_report

    first_folder = folders[0] if folders else DEFAULT_OUT
    page, *figures = write_report(
        request,
        mapped=[find_run(request.runs, start) for start in _names(run)],
        command=shlex.join(["fedmast", *sys.argv[1:]]),
        out=out or first_folder / "report",
    )
    _warn_of_uncounted(request.runs)
    print(f"Wrote {page}, and beside it {len(figures)} figures as PDF")


@app.command()
def explain(
    run: Annotated[str, typer.Option(metavar="ID", help="The run's id, or its beginning.")],
    round: Annotated[int, typer.Option(metavar="R", help="From 1.")],
    results: Results = DEFAULT_OUT,
    as_json: AsJson = False,
) -> None:
    """Show why each client of a round was accepted or rejected."""
    from grids.titles import titles
    from orchestrator.analysis.report.account import find_run, round_account
    from orchestrator.analysis.report.explain import show

    runs = _gather([results])
    found = find_run(runs, run)
    account = round_account(found, round)
    if as_json:
        print_json(account)
    else:
        show(found, titles(each.planned for each in runs)[found.id], account, console())
