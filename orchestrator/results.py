"""Result folders, read and merged. `load` is the way in for a notebook."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from orchestrator.analysis.results.catalog import gather
from orchestrator.analysis.results.run_list import run_table
from orchestrator.analysis.results.scanning import read_rows
from orchestrator.store.folder import ROUNDS, UPDATES

__all__ = ["Results", "load"]


class Results(NamedTuple):
    """Arrow tables that join on `run_id`. Unfinished runs have the rows so far: see `state` in `runs`."""

    runs: pa.Table
    rounds: pa.Table
    updates: pa.Table


def load(*folders: str | os.PathLike[str], update_columns: Sequence[str] | None = None) -> Results:
    """What `fedmast merge` would write, in memory. An update takes about 500 bytes, unless columns are named."""
    runs = gather(folders)
    return Results(
        runs=run_table(runs), rounds=read_rows(runs, ROUNDS), updates=read_rows(runs, UPDATES, update_columns)
    )
