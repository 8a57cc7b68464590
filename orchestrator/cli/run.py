"""`fedmast run`."""

from enum import StrEnum
from typing import Annotated

import typer

from fl.errors import InputError
from orchestrator.cli.common import DEFAULT_OUT, Adds, Grid, Out, RetryFailed, Sets, console, plan_grid

app = typer.Typer()


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


DeviceOption = Annotated[Device, typer.Option(case_sensitive=False, help="Where clients train.")]
ClientActors = Annotated[
    int | None, typer.Option(min=1, max=1000, metavar="N", help="How many. By default, as many as pay off.")
]
Streams = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Honest clients that an actor trains at once on a GPU.")
]


@app.command()
def run(
    grid: Grid,
    out: Out = DEFAULT_OUT,
    sets: Sets = None,
    adds: Adds = None,
    device: DeviceOption = Device.auto,
    client_actors: ClientActors = None,
    streams: Streams = None,
    address: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Use an existing Ray cluster.")] = None,
    no_ray: Annotated[bool, typer.Option("--no-ray", help="Run in this one process, for a debugger.")] = False,
    retry_failed: RetryFailed = False,
) -> None:
    """Run what is unfinished of a grid, and print its main table."""
    from orchestrator.analysis.tables import print_main
    from orchestrator.engine import execution, preflight
    from orchestrator.engine.options import ExecutionOptions
    from orchestrator.store import manifest

    if no_ray and (address or client_actors):
        raise InputError("--no-ray has no actors and no cluster: leave out --address and --client-actors")
    planned = plan_grid(grid, sets or (), adds or ())
    options = ExecutionOptions(
        device=device.value,
        client_actors=client_actors,
        streams=streams,
        address=address,
        ray=not no_ray,
        retry_failed=retry_failed,
    )
    tasks = preflight.unfinished(planned, out)
    if tasks:
        execution.check_device(tasks, options)
    manifest.write(out, planned)
    log, left = console(stderr=True), sum(task.run.kind == "run" for task in tasks)
    log.print(f"{planned.name}: {left} of {len(planned.runs)} runs to do, in {out}", soft_wrap=True)
    try:
        outcome = execution.execute(tasks, options, log)
    except ConnectionError as error:
        log.print(f"error: {error}", soft_wrap=True)
        raise typer.Exit(1) from None
    if outcome.stopped_by:
        log.print(f"Stopped by {outcome.stopped_by.name}. The same command goes on from the checkpoints.")
        raise typer.Exit(128 + outcome.stopped_by)
    print_main(out, {run.id for run in planned.runs}, console())
    raise typer.Exit(1 if outcome.failed else 0)
