"""`fedmast data fetch` and `import`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from fl.errors import InputError, canonical, suggest
from orchestrator.cli.common import Adds, Sets, console

app = typer.Typer(no_args_is_help=True, help="Fill the data cache: FEDMAST_DATA, or else your cache folder.")
Column = Annotated[str | None, typer.Option(metavar="NAME", help="In Parquet files, if it has an unusual name.")]


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    from rich.progress import MofNCompleteColumn, Progress

    log = console(stderr=True)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=log, transient=True) as bar:
        task = bar.add_task("Decoding", total=None, visible=False)

        def advance(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total, visible=True)
            if not log.is_terminal and (done == total or done % 100_000 == 1) and done > 1:
                log.print(f"Decoded {done:,} of {total:,} images")

        yield advance


def _announce(name: str) -> None:
    from fl.data import cache

    description = cache.describe(name)
    (channels, height, width), facts = description.facts.shape, description.facts
    owners = f" from {facts.owners:,} clients" if facts.owners else ""
    print(
        f"{name}: {facts.samples:,} training images{owners}, {width}x{height}x{channels}, {facts.classes} classes, "
        f"fingerprint {description.fingerprint}, in {cache.path_of(name)}"
    )
    if description.class_names:
        print(
            "Classes:",
            ", ".join(f"{number} {name}" for number, name in enumerate(description.class_names[:20])),
        )


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(metavar="NAME|GRID", help="A data set, or a grid for all that it uses.")],
    sets: Sets = None,
    adds: Adds = None,
) -> None:
    """Download and decode data, so that compute nodes need no network."""
    from fl.data import cache
    from fl.data.catalog import BUILT_IN
    from fl.vision import importing
    from grids.planning import plan
    from grids.presets import presets

    if canonical(name) in (*BUILT_IN, *cache.cached_names()):
        names = [canonical(name)]
    elif canonical(name) in presets() or Path(name).is_file():
        names = list(dict.fromkeys(run.config["dataset"] for run in plan(name, sets or (), adds or ()).runs))
    else:
        raise InputError(f"{name} is no data set, preset or file; {suggest(name, [*BUILT_IN, *presets()])}")
    for each in names:
        if each not in cache.cached_names():
            with _progress() as progress:
                importing.fetch(each, progress)
        _announce(each)


@app.command("import")
def import_(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A built-in data set's name, or a new one.")],
    path: Annotated[Path, typer.Argument(metavar="PATH", help="Parquet, class folders, or a torchvision folder.")],
    size: Annotated[int | None, typer.Option(min=8, max=256, metavar="PIXELS", help="Resize to this side.")] = None,
    image_column: Column = None,
    label_column: Column = None,
    client_column: Column = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace other data of this name.")] = False,
) -> None:
    """Decode files that you already have into the cache."""
    from fl.vision import importing
    from fl.vision.importing import readers

    with _progress() as progress:
        options = readers.Options(size, image_column, label_column, client_column)
        stored = importing.import_files(name, path, options, progress, replace)
    _announce(stored)
    if stored != canonical(name):
        print(f"These are JPEG images, not {name} itself, so they have a name of their own: --set dataset={stored}")
