"""`fedmast merge`, `tables`, `report` and `explain`."""

import gc
import shlex
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fl.errors import InputError, match
from orchestrator.cli.common import DEFAULT_OUT, Adds, AsJson, Results, Sets, console, print_json

if TYPE_CHECKING:
    from orchestrator.analysis.results.entry import Entry
    from orchestrator.analysis.tables.model import Table
    from orchestrator.analysis.tables.pivot import Request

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
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def _gather(folders: list[Path] | None) -> list["Entry"]:
    from orchestrator.analysis.results.catalog import gather

    gc.set_threshold(100_000)  # at the default, collecting among 10,000 runs' settings takes a fifth of a table's time
    return gather(folders or [DEFAULT_OUT])


def _warn_of_unfinished(entries: Sequence["Entry"]) -> None:
    from orchestrator.analysis.tables.caveats import unfinished
    from orchestrator.analysis.tables.formats.text import printable

    for line in unfinished(entries):
        console(stderr=True).print(printable(line), soft_wrap=True)


def _request(
    folders: list[Path] | None,
    grid: tuple[str | None, list[str] | None, list[str] | None],
    where: list[str] | None,
    window: str | None,
    published: bool,
) -> "Request":
    from orchestrator.analysis.tables import choosing
    from orchestrator.analysis.tables.pivot import Request
    from orchestrator.analysis.tables.queries import Study
    from orchestrator.analysis.tables.statistics import Window

    source, sets, adds = grid
    if (sets or adds) and not source:
        raise InputError("--set and --add change the grid that --grid names; to pick runs by a setting, use --where")
    rounds = Window.parse(window) if window is not None else None
    found = entries = _gather(folders)
    if source:
        from grids.planning import plan

        entries = choosing.of_plan(found, plan(source, sets or (), adds or ()))
    entries = choosing.where(entries, where or ())
    if rounds and rounds.span and rounds.span[0] > (longest := max(e.run.config["rounds"] for e in entries)):
        raise InputError(f"--window {window} begins after the longest run's last round, which is {longest}")
    # FedAvg's runs serve as the reference even where they are not shown.
    return Request(Study(list({entry.id: entry for entry in (*found, *entries)}.values())), entries, rounds, published)


def _custom(request: "Request", names: list[str], rows: list[str], cols: list[str], metrics: list[str]) -> "Table":
    from orchestrator.analysis.tables import narrowed
    from orchestrator.analysis.tables.choosing import setting_names
    from orchestrator.analysis.tables.measures import resolve
    from orchestrator.analysis.tables.named import MAIN, NAMED
    from orchestrator.analysis.tables.pivot import Design, pivot

    if len(names) > 1:
        raise InputError("--rows, --cols and --metric make one table: give at most one --table, to choose its runs")
    if names:
        request = narrowed(request, match(names[0], NAMED, "table"))
    rows, cols = (list(dict.fromkeys(setting_names(keys, request.entries))) for keys in (rows, cols))
    if both := [key for key in rows if key in cols]:
        raise InputError(f"{both[0]} is in both --rows and --cols")
    measures = list(dict.fromkeys(resolve(name, request.entries) for name in metrics or ["asr"] * bool(cols)))
    rows = rows or [key for key in MAIN.rows if key not in cols]
    return pivot(request, Design("custom", f"By {', '.join(rows + cols)}", measures or MAIN.measures, rows, cols))


@app.command()
def merge(
    folders: Folders = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the three files go.")] = Path("merged"),
) -> None:
    """Write one runs, rounds and updates Parquet file from many result folders."""
    from orchestrator.analysis.results import merging

    entries = _gather(folders)
    merging.check_nothing_is_lost(entries, out)
    merging.merge(entries, out)
    _warn_of_unfinished(entries)
    print(f"Merged {len(entries):,} runs into {out}")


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
    from orchestrator.analysis.tables import named_tables, writing
    from orchestrator.analysis.tables.formats import terminal

    if out and format == Format.rich:
        raise InputError("--format rich is for the terminal: with --out choose markdown, latex or csv")
    request = _request(folders, (grid, sets, adds), where, window, published)
    if rows or cols or metric:
        made = [_custom(request, *map(_names, (table, rows, cols, metric)))]
    else:
        made = named_tables(request, _names(table))
    if not out and format in (None, Format.rich):
        for each in made:
            terminal.show(each, console())
        return
    _warn_of_unfinished(request.entries)
    if out:
        print(f"Wrote {len(writing.write(made, out, [format] if format else writing.FORMATS))} files in {out}")
    else:
        print(writing.FORMATS[str(format)][1](made), end="")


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
    request = _request(folders, (grid, sets, adds), where, window, published)

    from orchestrator.analysis.report.explain import find_run
    from orchestrator.analysis.report.page import write_report

    mapped = [find_run(request.entries, start) for start in _names(run)]
    command = shlex.join(["fedmast", *sys.argv[1:]])
    page, *figures = write_report(request, mapped, command, out or (folders or [DEFAULT_OUT])[0] / "report")
    _warn_of_unfinished(request.entries)
    print(f"Wrote {page}, and beside it {len(figures)} figures as PDF")


@app.command()
def explain(
    run: Annotated[str, typer.Option(metavar="ID", help="The run's id, or its beginning.")],
    round: Annotated[int, typer.Option(metavar="R", help="From 1.")],
    results: Results = DEFAULT_OUT,
    as_json: AsJson = False,
) -> None:
    """Show why each client of a round was accepted or rejected."""
    from orchestrator.analysis.report import explain

    entry = explain.find_run(_gather([results]), run)
    told = explain.account(entry, round)
    if as_json:
        print_json(told)
    else:
        explain.show(entry, told, console())
