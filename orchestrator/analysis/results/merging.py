"""Many runs' files as three: `runs`, `rounds` and `updates`."""

import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fl.errors import DamagedFileError, InputError
from fl.files import FORMAT, replacing
from orchestrator.analysis.results.catalog import read_merged, run_table
from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.results.parquet import MERGE_KEY, RUNS, stacked
from orchestrator.analysis.results.scanning import batched, pieces, schema_of
from orchestrator.store.folder import ROUNDS, UPDATES
from orchestrator.store.rows import FORMAT_KEY

GROUP_BYTES = 64 << 20
"""Of a row group in memory. A run is never split between two, which readers rely on."""


def _write_rows(entries: Sequence[Entry], name: str, draft: Path, stamp: dict[bytes, str]) -> None:
    schema = schema_of(entries, name).with_metadata(stamp)
    floats = [field.name for field in schema if pa.types.is_floating(field.type)]
    others = [column for column in schema.names if column not in floats]
    # Measured values hardly compress, and trying would take most of the time.
    with pq.ParquetWriter(
        draft,
        schema,
        compression=dict.fromkeys(floats, "none") | dict.fromkeys(others, "zstd"),
        use_dictionary=others,
        write_statistics=["run_id", "round"],
        write_page_checksum=True,
    ) as writer:
        for batch in batched(pieces(entries, name), GROUP_BYTES):
            table = stacked(batch, schema)
            writer.write_table(table, row_group_size=table.num_rows)


def check_nothing_is_lost(entries: Sequence[Entry], out: Path) -> None:
    """An earlier merge may be the only copy left of its runs, and other files there may not be ours."""
    if not any((out / name).exists() for name in (RUNS, ROUNDS, UPDATES)):
        return
    try:
        earlier = read_merged(out)
    except DamagedFileError as error:
        raise InputError(f"{out} has Parquet files that are no whole merge ({error}): remove them first") from None
    reached = {entry.id: entry.round for entry in entries}
    if lost := [entry for entry in earlier if entry.round > reached.get(entry.id, 0)]:
        raise InputError(
            f"merging would drop rows of {len(lost):,} of the runs in {out}, such as {lost[0].id}: "
            "name it among the folders to merge, or choose another --out"
        )


def merge(entries: Sequence[Entry], out: Path) -> list[Path]:
    """No file is replaced until all three are written, so `out` may be one of the sources."""
    out.mkdir(parents=True, exist_ok=True)
    stamp = {FORMAT_KEY: str(FORMAT), MERGE_KEY: secrets.token_hex(8)}
    paths = [out / name for name in (RUNS, ROUNDS, UPDATES)]
    with ExitStack() as stack:
        runs, rounds, updates = (stack.enter_context(replacing(path)) for path in paths)
        table = run_table(entries).replace_schema_metadata(stamp)
        pq.write_table(table, runs, compression="zstd", write_page_checksum=True)
        _write_rows(entries, ROUNDS, rounds, stamp)
        _write_rows(entries, UPDATES, updates, stamp)
    return paths
