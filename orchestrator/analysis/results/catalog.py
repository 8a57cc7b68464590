"""Which runs some folders hold, each counted once; and that list as `runs.parquet`."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from fl.errors import DamagedFileError, InputError
from grids.run import Run
from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.results.parquet import MERGE_KEY, RUNS, opened
from orchestrator.store.folder import CONFIG, ROUNDS, UPDATES, RunFolder
from orchestrator.store.status import Status, survey

RUN_COLUMNS = pa.schema(
    [
        ("run_id", pa.string()),
        ("state", pa.string()),
        ("last_round", pa.int64()),
        ("cause", pa.string()),
        ("fingerprint", pa.string()),
        ("selective", pa.bool_()),
        ("tables", pa.list_(pa.string())),
        *((name, pa.string()) for name in ("config", "labels", "revisions", "environments")),
    ]
)
"""The last four are JSON. A column for each setting follows these."""


def _found(status: Status, results: Path) -> Entry:
    try:
        stored = RunFolder.of(status.run, results).config() or {}
    except DamagedFileError as error:
        return Entry(status.run, "failed", cause=str(error), folder=results)
    provenance = stored.get("fingerprint"), stored.get("environments", [])
    cause = status.cause and status.cause.encode(errors="backslashreplace").decode()  # it may quote any file name
    return Entry(status.run, status.state, status.round, cause, *provenance, folder=results)


def read_merged(folder: Path) -> list[Entry]:
    merges = set()
    for name in (UPDATES, ROUNDS, RUNS):
        with opened(folder / name) as file:
            merges.add(file.metadata.metadata.get(MERGE_KEY))
    if len(merges) > 1:
        raise DamagedFileError(f"the three Parquet files in {folder} are not from one merge: merge again")
    with opened(folder / RUNS) as file:
        table = file.read(RUN_COLUMNS.names)
        plain = (table[name].to_pylist() for name in RUN_COLUMNS.names[:-4])
        parsed = (json.loads(f"[{','.join(table[name].to_pylist())}]") for name in RUN_COLUMNS.names[-4:])
        rows = list(zip(*plain, *parsed, strict=True))
    return [
        Entry(
            Run(id, config, revisions, labels=labels, tables=tables, selective=selective),
            *(state, round, cause, fingerprint, environments),
            folder=folder,
            merged=True,
        )
        for id, state, round, cause, fingerprint, selective, tables, config, labels, revisions, environments in rows
    ]


def _read(folder: Path) -> list[Entry]:
    def has(*names: str) -> bool:
        return any((folder / name).exists() for name in names)

    if has(RUNS, ROUNDS, UPDATES) and not has("manifest", "runs", CONFIG):
        return read_merged(folder)
    return [_found(status, folder) for status in survey(folder)[0]]


def _further(first: Entry, second: Entry) -> Entry:
    if first.environments and second.environments and first.fingerprint != second.fingerprint:
        raise InputError(
            f"run {first.id} was trained on different copies of {first.run.config['dataset']} in {first.folder} "
            f"(fingerprint {first.fingerprint}) and {second.folder} ({second.fingerprint}): name only one of them"
        )
    kept = second if (second.done, second.round) > (first.done, first.round) else first
    return replace(kept, run=replace(kept.run, tables=list(dict.fromkeys(first.run.tables + second.run.tables))))


def with_fingerprints(entries: Sequence[Entry]) -> list[Entry]:
    """A run that has not begun is taken to have its data set's only fingerprint, and so joins its other seeds."""
    known = defaultdict(set)
    for entry in entries:
        if entry.fingerprint:
            known[entry.run.config["dataset"]].add(entry.fingerprint)
    only = {dataset: found.pop() for dataset, found in known.items() if len(found) == 1}
    return [e if e.fingerprint else replace(e, fingerprint=only.get(e.run.config["dataset"])) for e in entries]


def gather(folders: Iterable[str | os.PathLike[str]]) -> list[Entry]:
    """Result folders or merged ones. Of a run that is in several, the further advanced counts, else the first."""
    entries: dict[str, Entry] = {}
    for folder in dict.fromkeys(map(Path, folders)):
        for entry in _read(folder):
            entries[entry.id] = _further(entries[entry.id], entry) if entry.id in entries else entry
    if not entries:
        raise InputError("name at least one result folder")
    return with_fingerprints(list(entries.values()))


def _setting_column(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        try:
            return pa.array(values, None if kinds else pa.string())
        except (OverflowError, pa.ArrowInvalid):
            pass  # a number that no numeric column can hold exactly
    return pa.array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values], pa.string())


def run_table(entries: Sequence[Entry]) -> pa.Table:
    rows = (
        (
            *(e.id, e.state, e.round, e.cause, e.fingerprint, e.run.selective, e.run.tables),
            *map(json.dumps, (e.run.config, e.run.labels, e.run.revisions, e.environments)),
        )
        for e in entries
    )
    columns = {
        field.name: pa.array(values, field.type)
        for field, values in zip(RUN_COLUMNS, zip(*rows, strict=True), strict=True)
    }
    keys = dict.fromkeys(key for entry in entries for key in entry.settings if key not in columns)
    return pa.table(columns | {key: _setting_column([entry.settings.get(key) for entry in entries]) for key in keys})
