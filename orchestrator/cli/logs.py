"""`fedmast logs`."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from fl.errors import InputError
from grids.run import Run
from orchestrator.cli.common import DEFAULT_OUT, Results
from orchestrator.cluster.jobs import LOGS, submitted
from orchestrator.cluster.queue import QueuePoller
from orchestrator.store.folder import TRACE, RunFolder, shared_root
from orchestrator.store.status import survey
from slurm.calling import say

app = typer.Typer()
READ_EVERY = 2.0


def _job_logs(results: Path, wanted: str | None) -> list[Path]:
    """In the order of the jobs, and of their tasks. `wanted` is a task's id, a job's id or a stage."""
    found = []
    for record in submitted(results):
        for slurm_id, path in record.logs().items():
            job_id = slurm_id.partition("_")[0]
            if wanted in (None, slurm_id, job_id, record.stage):
                found.append(path)
    return found


def _find(runs: list[Run], start: str) -> Run:
    found = [run for run in runs if run.id.startswith(start)]
    if len(found) != 1:
        count = len(found) or "no"
        raise InputError(f"{count} runs have an id that starts with {start!r}; `fedmast status` lists them")
    return found[0]


def _tracebacks(run: Run, results: Path) -> list[Path]:
    folders = [RunFolder.of(run, results).path] if run.kind == "run" else list(shared_root(run.id).glob("*"))
    return [folder / TRACE for folder in folders if (folder / TRACE).exists()]


class _Printer:
    """Prints what files have gained since it last read them, under their names."""

    def __init__(self) -> None:
        self._offsets: dict[Path, int] = {}
        self.latest: Path | None = None
        """The file of the last line that it printed."""

    def print_news(self, files: list[Path], containing: str = "", most: int | None = None) -> None:
        for path in files:
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                lines = deque((line for line in file if containing.encode() in line), maxlen=most)
                end = file.tell()
            if not lines:
                continue
            if path != self.latest:
                print(f"==> {path} <==")
            print(b"".join(lines).decode(errors="replace"), end="", flush=True)
            self._offsets[path], self.latest = end, path


def _follow(results: Path, print_news: Callable[[], None]) -> None:
    """Until no job is left."""
    poller, told = QueuePoller(results), None
    while True:
        poller.refresh()
        if poller.error and str(poller.error) != told:
            told = str(poller.error)
            say(told)
        print_news()
        if not poller.jobs_may_be_alive:
            return
        time.sleep(READ_EVERY)


@app.command()
def logs(
    results: Results = DEFAULT_OUT,
    job: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this job or task, or: shared, runs, tables.")
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run's lines, and its traceback.")] = None,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="The last lines of each log; 0 for all.")] = 20,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until no job is left.")] = False,
) -> None:
    """Print what a result folder's jobs have logged."""
    runs, shared = survey(results)
    chosen = _find([status.run for status in runs + shared], run) if run else None
    run_id = chosen.id if chosen else ""
    printer = _Printer()
    printer.print_news(_job_logs(results, job), containing=run_id, most=lines or None)
    if follow:
        _follow(results, lambda: printer.print_news(_job_logs(results, job), containing=run_id))
    if chosen:
        printer.print_news(_tracebacks(chosen, results))
    if printer.latest is None:
        print(f"Nothing is logged in {results / LOGS}" + (" for that." if job or run else ": no job has started."))
