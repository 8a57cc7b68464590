"""`fedmast logs`."""

import re
import time
from collections import deque
from pathlib import Path
from typing import Annotated

import typer

from fl.errors import InputError
from orchestrator.cli.common import DEFAULT_OUT, Results
from orchestrator.cluster.jobs import LOGS, Queue, submitted
from orchestrator.store.folder import TRACE, RunFolder, shared_root
from orchestrator.store.status import Status, survey

app = typer.Typer()
EVERY = 2.0
ASK_SLURM_EVERY = 10.0


def _files(results: Path, job: str | None) -> list[Path]:
    """In the order of the jobs, and of their tasks."""
    found = []
    for each in submitted(results):
        ids = {path: path.stem.rpartition("-")[2] for path in (results / LOGS).glob(f"{each.name}-*.log")}
        wanted = [path for path, id in ids.items() if job in (None, id, id.partition("_")[0], each.stage)]
        found += sorted(wanted, key=lambda path: list(map(int, re.findall(r"\d+", ids[path]))))
    return found


def _find(statuses: list[Status], start: str) -> Status:
    if len(found := [each for each in statuses if each.run.id.startswith(start)]) != 1:
        raise InputError(
            f"{len(found) or 'no'} runs have an id that starts with {start!r}; `fedmast status` lists them"
        )
    return found[0]


def _print_news(files: list[Path], read: dict[Path, int], about: str, most: int | None) -> None:
    """`read` holds how far each file has been printed, the latest last."""
    for path in files:
        with path.open("rb") as file:
            file.seek(read.get(path, 0))
            lines = deque((line for line in file if about.encode() in line), most)
            end = file.tell()
        if lines:
            if path != next(reversed(read), None):
                print(f"==> {path} <==")
            print(b"".join(lines).decode(errors="replace"), end="", flush=True)
            read.pop(path, None)
            read[path] = end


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
    about, read = _find(runs + shared, run).run if run else None, dict[Path, int]()
    _print_news(_files(results, job), read, about.id if about else "", lines or None)
    while follow and Queue.now(results).entries:
        for _ in range(round(ASK_SLURM_EVERY / EVERY)):
            time.sleep(EVERY)
            _print_news(_files(results, job), read, about.id if about else "", None)
    _print_news(_files(results, job), read, about.id if about else "", None)
    if about:
        folders = [RunFolder.of(about, results).path] if about.kind == "run" else shared_root(about.id).glob("*")
        _print_news([path for folder in folders if (path := folder / TRACE).exists()], read, "", None)
    if not read:
        print(f"Nothing is logged in {results / LOGS}" + (" for that." if job or run else ": no job has started."))
