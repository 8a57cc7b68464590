"""`fedmast check`."""

import traceback
from pathlib import Path
from typing import Annotated

import typer

from fl.files import from_home
from orchestrator.cli.common import console

app = typer.Typer()


@app.command()
def check(
    name: Annotated[str, typer.Argument(metavar="FILE.py:CLASS", help="A plug-in, or a built-in's name.")],
    sets: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One of its settings.")] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Inputs to try for each property.")] = 2,
) -> None:
    """Put a model, attack or defense through the property tests that the built-in ones pass."""
    from fl.training.devices import prepare
    from orchestrator.checks import CHECKS
    from orchestrator.checks.subject import subject

    kind, component = subject(name, sets or ())
    prepare("cpu")
    out, failures, file = console(), 0, from_home(name.rpartition(":")[0])
    for holds in CHECKS[kind]:
        title = holds.__name__.replace("_", " ")
        try:
            for seed in range(seeds):
                holds(component, seed)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever the plug-in raises is this check's result
            failures += 1
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == file
            ]
            cause = str(error) if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
            out.print(f"FAILED  {title}: {cause}" + (f" ({file}, line {lines[-1]})" if lines else ""), style="red")
        else:
            out.print(f"ok      {title}")
    raise typer.Exit(1 if failures else 0)
