"""The rows of many runs, a piece at a time, so that memory does not grow with their number.

`file` is always the name of a kind of file: `ROUNDS` or `UPDATES`.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fl.errors import match
from orchestrator.analysis.results.found import FoundRun
from orchestrator.analysis.results.parquet import opened, stacked, union
from orchestrator.store.folder import ROUNDS, UPDATES, RunFolder
from orchestrator.store.rows import ROUND_COLUMNS, UPDATE_COLUMNS

T = TypeVar("T")
FIXED_COLUMNS = {ROUNDS: ROUND_COLUMNS, UPDATES: UPDATE_COLUMNS}
_READERS = 2


def read_rows(runs: Sequence[FoundRun], file: str, columns: Sequence[str] | None = None) -> pa.Table:
    """All the runs' rows as one table: every column, or `run_id`, `round` and `columns`."""
    schema = schema_of(runs, file)
    if columns is not None:
        spelt = [name if name in schema.names else match(name, schema.names, "column") for name in columns]
        columns = _with_keys(spelt)
        schema = pa.schema([schema.field(name) for name in columns])
    return stacked(list(pieces(runs, file, columns)), schema)


def schema_of(runs: Iterable[FoundRun], file: str) -> pa.Schema:
    """The fixed columns, and every other that any of the runs' files has."""

    def schemas() -> Iterator[pa.Schema]:
        yield FIXED_COLUMNS[file]
        for path in _runs_by_path(runs, file):
            with opened(path) as parquet:
                yield parquet.schema_arrow

    return union(schemas())


def pieces(runs: Sequence[FoundRun], file: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Tables that each hold whole runs, with `run_id`, `round` and as many of `columns` as their file has."""
    if columns is not None:
        columns = _with_keys(columns)
    reads = (read for path, held in _runs_by_path(runs, file).items() for read in _reads(path, held, columns))
    return (table for table in ahead(reads, _lead(runs, columns)) if table is not None)


def ahead(calls: Iterable[Callable[[], T]], lead: int) -> Iterator[T]:
    """The calls' results in order. Threads work on up to `lead` that have not been asked for yet."""
    with ThreadPoolExecutor(_READERS) as pool:
        begun: deque[Future[T]] = deque()
        for call in calls:
            begun.append(pool.submit(call))
            if len(begun) > lead:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()


def batched(tables: Iterable[pa.Table], size: int) -> Iterator[list[pa.Table]]:
    """The tables in lists that have just reached `size` bytes."""
    batch, held = [], 0
    for table in tables:
        if table.num_rows:
            batch.append(table)
            held += 8 * table.num_rows * table.num_columns
        if held >= size:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def _with_keys(columns: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(["run_id", "round", *columns]))


def _lead(runs: Sequence[FoundRun], columns: Sequence[str] | None) -> int:
    """How many pieces to read ahead."""
    is_wide = columns is None or len(columns) > 10
    if is_wide and any(run.merged for run in runs):
        return _READERS  # each is a large row group
    if columns is None:
        return 128  # a merge writes a hundred runs at a time, and the readers should have work meanwhile
    return 16


def _runs_by_path(runs: Iterable[FoundRun], file: str) -> dict[Path, list[FoundRun]]:
    """Each file with the runs that are wanted from it. Like runs are adjacent, so a table needs few row groups."""
    by_folder = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.planned.tables, sorted(run.planned.labels.items()), run.id)):
        if run.last_round:
            folder = run.folder if run.merged else RunFolder.of(run.planned, run.folder).path
            by_folder[folder].append(run)
    return {folder / file: held for folder, held in by_folder.items()}


def _reads(path: Path, runs: list[FoundRun], columns: Sequence[str] | None) -> Iterator[Callable[[], pa.Table | None]]:
    """A call that reads each piece of the file."""
    if not runs[0].merged:
        yield partial(_read_run, path, runs[0], columns)
        return
    with opened(path) as parquet:
        metadata = parquet.metadata
    ids = {run.id for run in runs}
    for group in range(metadata.num_row_groups):
        yield partial(_read_row_group, path, metadata=metadata, group=group, ids=ids, columns=columns)


def _read_run(path: Path, run: FoundRun, columns: Sequence[str] | None) -> pa.Table:
    with opened(path, read_dictionary=["run_id"] if columns else None) as parquet:
        table = parquet.read(columns, use_threads=False)
        if run.done:
            return table
        # A job that is still at work may have written more since the folder was surveyed.
        return table.filter(pc.less_equal(table["round"], run.last_round))


def _read_row_group(
    path: Path, *, metadata: pq.FileMetaData, group: int, ids: Collection[str], columns: Sequence[str] | None
) -> pa.Table | None:
    """Its rows of the runs in `ids`; None if it has none."""
    with opened(path, metadata=metadata, read_dictionary=["run_id"]) as parquet:
        run_ids = parquet.read_row_group(group, ["run_id"], use_threads=False)["run_id"].combine_chunks()
        wanted = [run_id in ids for run_id in run_ids.dictionary.to_pylist()]
        if not any(wanted):
            return None
        rest = [name for name in columns or parquet.schema_arrow.names if name != "run_id"]
        table = parquet.read_row_group(group, rest, use_threads=False).add_column(0, "run_id", run_ids)
    if all(wanted):
        return table
    return table.filter(pa.array(wanted).take(run_ids.indices))
