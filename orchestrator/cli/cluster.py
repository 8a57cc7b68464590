"""`fedmast submit` and `cancel`, and the two commands that only jobs run."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.common import DEFAULT_OUT, Adds, Grid, Out, Results, RetryFailed, Sets, console, plan_grid
from orchestrator.cli.run import ClientActors, Device, DeviceOption
from orchestrator.cluster.jobs import Job, Order, Queue
from orchestrator.engine.signals import Stop
from orchestrator.store.status import survey
from slurm import commands

app = typer.Typer()
SitePath = Annotated[
    Path | None, typer.Option("--site", metavar="SITE.toml", help="What to ask of the cluster; see docs/slurm.md.")
]


@app.command()
def submit(
    grid: Grid,
    site_path: SitePath = None,
    out: Out = DEFAULT_OUT,
    sets: Sets = None,
    adds: Adds = None,
    device: DeviceOption = Device.auto,
    client_actors: ClientActors = None,
    retry_failed: RetryFailed = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the scripts, and queue nothing.")] = False,
) -> None:
    """Submit to Slurm what is neither finished nor queued of a grid."""
    from slurm.site import Site, read

    site = read(site_path) if site_path else Site()

    from orchestrator.cluster.submission import Submission

    planned, order = plan_grid(grid, sets or (), adds or ()), Order("", {}, device.value, client_actors)
    counts = Submission(planned, out.absolute(), site, order, print, retry_failed, dry_run).submit()
    words = {"submitted": "to submit" if dry_run else "submitted", "given up": "given up (--retry-failed tries again)"}
    summary = ", ".join(f"{count:,} {words.get(fate, fate)}" for fate, count in counts.items())
    log = console(stderr=dry_run)
    log.print(f"{planned.name}: {summary}.", soft_wrap=True)
    if not dry_run:
        log.print(f"Follow it with: fedmast status {shlex.quote(str(out))} --watch", soft_wrap=True)
    raise typer.Exit(1 if counts["given up"] else 0)


@app.command()
def cancel(results: Results = DEFAULT_OUT) -> None:
    """Cancel a result folder's jobs. `submit` goes on from the checkpoints."""
    survey(results)
    if not (jobs := list(Queue.now(results).live())):
        print(f"No job of {results} is in the queue.")
        return
    commands.scancel(jobs[::-1])  # else the end of one would start the next
    print(f"Cancelled job {', '.join(jobs)}. The checkpoints stand.", flush=True)
    Queue.settled(results)


@app.command(hidden=True)
def job(record: Path) -> None:
    """Do a submitted job's work."""
    with Stop() as stop:  # before the slow imports, as the time limit's signal can come early
        from orchestrator.cluster.worker import Worker

        status = Worker(Job(record.absolute().parents[1], record.stem), console(stderr=True), stop).run()
    raise typer.Exit(status)


@app.command(hidden=True)
def node(head: str, store: Annotated[int | None, typer.Argument()] = None) -> None:
    """Be a further node of a job's Ray cluster."""
    from orchestrator.engine.ray_cluster import serve

    serve(head, store)
