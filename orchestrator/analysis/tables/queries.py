"""Each finished run's figures, computed by DuckDB from the rows of its Parquet files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from fl.errors import InputError
from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.results.parquet import stacked, union
from orchestrator.analysis.results.scanning import FIXED, batched, pieces
from orchestrator.analysis.tables.measures import EACH_ROUND, Measure, Source
from orchestrator.analysis.tables.statistics import Window

Figure = tuple[Any, float | None]
"""A run's value, and its standard deviation over rounds. Either may be None."""
Figures = dict[Measure, dict[str, Figure]]
BATCH_BYTES = 128 << 20
_KEPT_UPDATES = 100_000
"""A study of up to this many is read once, whole: for small files, opening them is most of the cost."""
_SEALED: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_access": False,
}


class Study:
    """All the runs that were found. A table shows some of them, and may look up others, such as FedAvg's."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = list(entries)
        self._numbers = {entry.id: number for number, entry in enumerate(entries)}
        self._database = duckdb.connect(config=_SEALED)
        self._database.execute("SET enable_progress_bar = false")
        self._small = sum(entry.round * entry.run.config["clients_per_round"] for entry in entries) <= _KEPT_UPDATES
        self._kept: dict[str, pa.Table] = {}
        self._known: dict[tuple[Measure, Window], dict[str, Figure]] = defaultdict(dict)

    def _numbered(self, piece: pa.Table) -> pa.Table:
        """Joining and grouping on a number is several times faster than on an id."""
        ids = piece["run_id"].combine_chunks().dictionary_encode()
        numbers = pa.array([self._numbers.get(id) for id in ids.dictionary.to_pylist()], pa.int32())
        return piece.set_column(piece.schema.get_field_index("run_id"), "run_id", numbers.take(ids.indices))

    def _batches(self, entries: Sequence[Entry], file: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        fixed = FIXED[file]
        kinds = [fixed.field(name).type if name in fixed.names else pa.float64() for name in columns]
        schema = pa.schema([("run_id", pa.int32()), *zip(columns, kinds, strict=True)])
        if self._small and file not in self._kept:
            whole = [self._numbered(piece) for piece in pieces([e for e in self.entries if e.done], file)]
            self._kept[file] = stacked(whole, union(piece.schema for piece in whole)).combine_chunks()
        # A plug-in's column may be text in runs that were not asked for.
        if (kept := self._kept.get(file)) is not None and all(
            field.name not in kept.schema.names or kept.schema.field(field.name).type == field.type for field in schema
        ):
            yield stacked([kept.select([name for name in schema.names if name in kept.schema.names])], schema)
            return
        for batch in batched(map(self._numbered, pieces(entries, file, columns)), BATCH_BYTES):
            try:
                yield stacked(batch, schema)
            except pa.ArrowInvalid as error:
                own = ", ".join(name for name in columns if name not in fixed.names)
                raise InputError(f"a defense has put text in one of the columns {own}: {error}") from None

    def rows(
        self,
        spans: dict[Entry, tuple[int, int]],
        file: str,
        columns: Iterable[str],
        sql: str,
        texts: Sequence[str] = (),
    ) -> Iterator[tuple[Any, ...]]:
        """Run a query that treats each run on its own, over as many batches of whole runs as it takes.

        It reads `rows`: `run`, an index of `entries`, `round` and `columns`, for each run's first to last round.
        A column that the store does not define is called `own` and its position.
        """
        if not spans:
            return
        names = list(dict.fromkeys(["round", *columns]))
        bounds = [(self._numbers[entry.id], *span) for entry, span in spans.items()]
        self._database.register("spans", pa.table(list(map(list, zip(*bounds, strict=True))), ["run", "lo", "hi"]))
        for batch in self._batches(list(spans), file, names):
            self._database.register("batch", batch.rename_columns(["run", *_aliases(file, names).values()]))
            within = "SELECT batch.* FROM batch JOIN spans USING (run) WHERE round BETWEEN lo AND hi"
            yield from self._database.execute(f"WITH rows AS ({within}) {sql}", texts or None).fetchall()

    def _compute(self, entries: Sequence[Entry], source: Source, measures: Sequence[Measure], window: Window) -> None:
        columns = list(dict.fromkeys(["round", *source.columns, *(name for m in measures for name in m.columns)]))
        alias = _aliases(source.file, columns)
        figures = ", ".join(f"{m.sql}, {m.spread}".format(*(alias[name] for name in m.columns)) for m in measures)
        spans = {entry: measures[0].rounds(entry, window) for entry in entries}
        sql = f"SELECT run, {figures} FROM ({source.sql}) GROUP BY run"
        known = [self._known[measure, window] for measure in measures]
        for by_id in known:
            by_id.update(dict.fromkeys((entry.id for entry in entries), (None, None)))
        texts = [text for measure in measures for text in measure.texts]
        for number, *found in self.rows(spans, source.file, columns, sql, texts):
            run_id = self.entries[number].id
            for by_id, value, spread in zip(known, found[::2], found[1::2], strict=True):
                by_id[run_id] = value, spread

    def figures(self, entries: Sequence[Entry], measures: Sequence[Measure], window: Window) -> Figures:
        """By run id. Unfinished runs have none, nor do runs for whose defense a measure is undefined."""
        together = defaultdict(list)
        for measure in dict.fromkeys(measures):
            together[measure.source, measure.window, measure.selective].append(measure)
        for (source, _, selective), alike in together.items():
            wanted = {e.id: e for e in entries if e.done and (e.run.selective or not selective)}
            if missing := set().union(*(wanted.keys() - self._known[measure, window].keys() for measure in alike)):
                self._compute([wanted[id] for id in missing], source, alike, window)
        return {measure: self._known[measure, window] for measure in measures}

    def names(self, entries: Sequence[Entry], column: str) -> list[str]:
        """The policies or the events that occur."""
        spans = {entry: Window("all").rounds(entry) for entry in entries if entry.done}
        sql = f"SELECT DISTINCT {'unnest(events)' if column == 'events' else 'policy'} FROM rows"
        return sorted({name for (name,) in self.rows(spans, EACH_ROUND.file, [column], sql) if name})


def _aliases(file: str, columns: Sequence[str]) -> dict[str, str]:
    fixed = FIXED[file].names
    return {name: name if name in fixed else f"own{position}" for position, name in enumerate(columns)}
