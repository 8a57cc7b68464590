"""Parquet files that are read only if they are whole, ours, and of a version that we know."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fl.errors import DamagedFileError
from fl.files import check_format
from orchestrator.store.folder import ROUNDS, UPDATES
from orchestrator.store.rows import FORMAT_KEY

RUNS = "runs.parquet"
MERGED_FILES = (RUNS, ROUNDS, UPDATES)
MERGE_KEY = b"fedmast_merge"
"""The three files of one merge have the same value for it."""


def has_merged_files(folder: Path) -> bool:
    return any((folder / name).exists() for name in MERGED_FILES)


@contextmanager
def opened(path: Path, **options: Any) -> Iterator[pq.ParquetFile]:
    """The open file. Whatever goes wrong in reading it, within the block too, is reported with its name."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False, **options) as file:
            version = (file.metadata.metadata or {}).get(FORMAT_KEY, b"")
            check_format(int(version) if version.isdigit() else None, path)
            yield file
    except FileNotFoundError:
        raise DamagedFileError(f"{path} is missing") from None
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError, KeyError) as error:
        raise DamagedFileError(f"{path} is damaged: {' '.join(str(error).split())}") from None


def _common_type(kinds: Sequence[pa.DataType]) -> pa.DataType:
    # Not a set: a list's type hashes differently once it has been through a file, though it is equal.
    known = [kind for kind in kinds if kind != pa.null()]
    if known and all(kind == known[0] for kind in known):
        return known[0]
    return pa.float64() if all(map(is_number, known)) else pa.string()


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind))


def union(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column of any of them. Where two defenses give one name to numbers and to text, it holds text."""
    kinds: dict[str, list[pa.DataType]] = {}
    distinct: list[pa.Schema] = []
    for schema in schemas:
        if schema not in distinct:
            distinct.append(schema)
            for name, kind in zip(schema.names, schema.types, strict=True):
                kinds.setdefault(name, []).append(kind)
    return pa.schema([(name, _common_type(found)) for name, found in kinds.items()])


def stacked(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    """One table with just that schema. A column that a table lacks is null there."""
    wanted = dict(zip(schema.names, schema.types, strict=True))

    def conformed(table: pa.Table) -> pa.Table:
        for position, (name, kind) in enumerate(zip(table.schema.names, table.schema.types, strict=True)):
            if kind != wanted.get(name, kind):
                table = table.set_column(position, name, table.column(position).cast(wanted[name]))
        return table

    whole = pa.concat_tables([schema.empty_table(), *map(conformed, tables)], promote_options="default")
    return whole.select(schema.names).replace_schema_metadata(schema.metadata)
