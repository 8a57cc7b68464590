"""The arguments and the consoles that commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

Grid = Annotated[str, typer.Argument(help="A grid file, or a preset's name.", metavar="GRID", show_default=False)]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. A list makes or replaces an axis."),
]
Adds = Annotated[list[str] | None, typer.Option("--add", metavar="AXIS=VALUE", help="Add a value to an axis.")]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The result folder.")]
Results = Annotated[Path, typer.Argument(metavar="DIR", help="A result folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Also try the runs that have failed three times.")]
DEFAULT_OUT = Path("results")


def console(stderr: bool = False) -> Console:
    """One that prints users' text as it is, and does not squeeze a table that goes to a file."""
    plain = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not plain.is_terminal:
        plain.width = 500
    return plain


def print_json(content: Any) -> None:
    print(json.dumps(content))
