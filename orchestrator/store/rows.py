"""The columns of `rounds.parquet` and `updates.parquet`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fedmast.columns import FEATURES
from fl.files import FORMAT

FORMAT_KEY = b"fedmast_format"
PHASES = ("train", "attack", "defense", "logging", "eval", "store")
ROUND_COLUMNS = pa.schema(
    [
        ("run_id", pa.string()),
        ("round", pa.int64()),
        ("mta", pa.float64()),
        ("asr", pa.float64()),
        ("asr_floor", pa.float64()),
        ("loss", pa.float64()),
        ("policy", pa.string()),
        ("events", pa.list_(pa.string())),
        ("weights_hash", pa.string()),
        ("kernels", pa.string()),
        ("taken_from", pa.string()),
        ("seconds", pa.float64()),
        *((f"{phase}_seconds", pa.float64()) for phase in PHASES),
    ]
)
UPDATE_COLUMNS = pa.schema(
    [
        ("run_id", pa.string()),
        ("round", pa.int64()),
        ("client", pa.int64()),
        ("alias", pa.int64()),
        ("samples", pa.int64()),
        ("malicious", pa.bool_()),
        ("accepted", pa.bool_()),
        ("selected", pa.bool_()),
        ("reason", pa.string()),
        ("notes", pa.string()),
        *((name, pa.float64()) for name in FEATURES),
    ]
)
"""A defense's own columns follow these."""


def check_own_columns(names: Iterable[str], has_features: bool) -> None:
    """Refuse a defense's column that has a fixed one's name. One that takes the features itself may give those."""
    for name in names:
        if name.lower() in UPDATE_COLUMNS.names and not (has_features and name in FEATURES):
            raise ValueError(f"a defense's own column cannot be called {name!r}")


def _own_column(name: str, values: Sequence[Any]) -> pa.Array:
    column = pa.array(values)
    if pa.types.is_nested(column.type):
        raise ValueError(f"the defense's column {name!r} must hold numbers or text")
    return column.cast(pa.float64(), safe=False) if pa.types.is_integer(column.type) else column


def update_table(columns: Mapping[str, Sequence[Any]]) -> pa.Table:
    """The fixed columns, null where they are not given, and then the defense's own."""
    nulls = [None] * len(columns["client"])
    fixed = {field.name: pa.array(columns.get(field.name, nulls), field.type) for field in UPDATE_COLUMNS}
    return pa.table(fixed | {name: _own_column(name, values) for name, values in columns.items() if name not in fixed})


def to_parquet(table: pa.Table) -> bytes:
    """The table as a file, with its format version, and checksums that show damage to any page."""
    sink = pa.BufferOutputStream()
    repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    table = table.replace_schema_metadata({FORMAT_KEY: str(FORMAT)})
    pq.write_table(table, sink, compression="zstd", use_dictionary=repeating, write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def from_parquet(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
