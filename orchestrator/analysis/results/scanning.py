"""The rows of many runs, a piece at a time, so that memory does not grow with their number."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.results.parquet import opened, union
from orchestrator.store.folder import ROUNDS, UPDATES, RunFolder
from orchestrator.store.rows import ROUND_COLUMNS, UPDATE_COLUMNS

T = TypeVar("T")
FIXED = {ROUNDS: ROUND_COLUMNS, UPDATES: UPDATE_COLUMNS}
_READERS = 2


def ahead(jobs: Iterable[Callable[[], T]], lead: int) -> Iterator[T]:
    """Their results in order. Threads work on up to `lead` jobs that have not been asked for yet."""
    with ThreadPoolExecutor(_READERS) as pool:
        begun: deque[Future[T]] = deque()
        for job in jobs:
            begun.append(pool.submit(job))
            if len(begun) > lead:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()


def _sources(entries: Iterable[Entry], name: str) -> dict[Path, list[Entry]]:
    """Each file with the runs that are wanted from it. Like runs are adjacent, so a table needs few row groups."""
    files = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.run.tables, sorted(entry.run.labels.items()), entry.id)):
        if entry.round:
            files[entry.folder if entry.merged else RunFolder.of(entry.run, entry.folder).path].append(entry)
    return {folder / name: held for folder, held in files.items()}


def schema_of(entries: Iterable[Entry], name: str) -> pa.Schema:
    """`name` is that of the file, `ROUNDS` or `UPDATES`."""

    def schemas() -> Iterator[pa.Schema]:
        yield FIXED[name]
        for path in _sources(entries, name):
            with opened(path) as file:
                yield file.schema_arrow

    return union(schemas())


def _read_run(path: Path, entry: Entry, columns: Sequence[str] | None) -> pa.Table:
    with opened(path, read_dictionary=["run_id"] if columns else None) as file:
        table = file.read(columns, use_threads=False)
        # A job that is still at work may have written more since the folder was surveyed.
        return table if entry.done else table.filter(pc.less_equal(table["round"], entry.round))


def _read_group(
    path: Path, metadata: pq.FileMetaData, group: int, ids: Collection[str], columns: Sequence[str] | None
) -> pa.Table | None:
    with opened(path, metadata=metadata, read_dictionary=["run_id"]) as file:
        runs = file.read_row_group(group, ["run_id"], use_threads=False)["run_id"].combine_chunks()
        wanted = [id in ids for id in runs.dictionary.to_pylist()]
        if not any(wanted):
            return None
        rest = [name for name in (columns or file.schema_arrow.names) if name != "run_id"]
        table = file.read_row_group(group, rest, use_threads=False).add_column(0, "run_id", runs)
    return table if all(wanted) else table.filter(pa.array(wanted).take(runs.indices))


def _jobs(path: Path, entries: list[Entry], columns: Sequence[str] | None) -> Iterator[Callable[[], pa.Table | None]]:
    if not entries[0].merged:
        yield partial(_read_run, path, entries[0], columns)
        return
    with opened(path) as file:
        metadata = file.metadata
    ids = {entry.id for entry in entries}
    for group in range(metadata.num_row_groups):
        yield partial(_read_group, path, metadata, group, ids, columns)


def pieces(entries: Sequence[Entry], name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Tables that each hold whole runs, with as many of `columns` as their file has, and `run_id` and `round`."""
    columns = list(dict.fromkeys(["run_id", "round", *columns])) if columns is not None else None
    jobs = (job for path, held in _sources(entries, name).items() for job in _jobs(path, held, columns))
    large = any(entry.merged for entry in entries) and (columns is None or len(columns) > 10)
    # A merge writes a hundred runs at a time, and the readers should have work meanwhile.
    small = 128 if columns is None else 16
    return (table for table in ahead(jobs, lead=_READERS if large else small) if table is not None)


def batched(tables: Iterable[pa.Table], size: int) -> Iterator[list[pa.Table]]:
    """Lists that have just reached `size` bytes."""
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
