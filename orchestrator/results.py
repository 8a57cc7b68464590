"""Result folders, read and merged. `load` is the way in for a notebook."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from fl.errors import match
from orchestrator.analysis.results.catalog import gather, run_table
from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.results.parquet import stacked
from orchestrator.analysis.results.scanning import pieces, schema_of
from orchestrator.store.folder import ROUNDS, UPDATES

__all__ = ["Results", "load"]


class Results(NamedTuple):
    """Arrow tables that join on `run_id`. Unfinished runs have the rows so far: see `state` in `runs`."""

    runs: pa.Table
    rounds: pa.Table
    updates: pa.Table


def read_rows(entries: Sequence[Entry], name: str, columns: Sequence[str] | None = None) -> pa.Table:
    """All at once, from the files called `name`."""
    schema = schema_of(entries, name)
    if columns is not None:
        named = (column if column in schema.names else match(column, schema.names, "column") for column in columns)
        columns = list(dict.fromkeys(["run_id", "round", *named]))
        schema = pa.schema(map(schema.field, columns))
    return stacked(list(pieces(entries, name, columns)), schema)


def load(*folders: str | os.PathLike[str], update_columns: Sequence[str] | None = None) -> Results:
    """What `fedmast merge` would write, in memory. An update takes about 500 bytes, unless columns are named."""
    entries = gather(folders)
    return Results(run_table(entries), read_rows(entries, ROUNDS), read_rows(entries, UPDATES, update_columns))
