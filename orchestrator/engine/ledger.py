"""The rows of a run so far."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fl.federation.records import Measures, RoundRecord, UpdateRecord
from fl.packing import State
from orchestrator.store import rows
from orchestrator.store.folder import ROUNDS, UPDATES


class Ledger:
    def __init__(self, run_id: str, defense_logs_features: bool, saved: State | None = None) -> None:
        self._run_id, self._defense_logs_features = run_id, defense_logs_features
        self._rounds: list[dict[str, Any]] = []
        self._updates = [rows.UPDATE_COLUMNS.empty_table()]
        if saved:
            self._rounds = saved["rounds"]
            self._updates.append(rows.from_parquet(saved["updates"]))

    @property
    def last_round(self) -> int:
        return len(self._rounds) - 1

    def add_round(self, record: RoundRecord, seconds: float) -> None:
        """`seconds` is its wall time."""
        if record.updates:
            self._updates.append(self._update_rows(record))
        row = {
            "run_id": self._run_id,
            "round": record.round,
            "policy": record.policy,
            "events": record.events,
            "weights_hash": record.weights_hash,
            "kernels": record.kernels,
            "seconds": seconds,
        }
        self._rounds.append(row | {f"{phase}_seconds": record.seconds.get(phase, 0.0) for phase in rows.PHASES})

    def _update_rows(self, record: RoundRecord) -> pa.Table:
        rows.check_own_columns(record.columns, has_features=self._defense_logs_features)
        columns = {name: [getattr(update, name) for update in record.updates] for name in UpdateRecord._fields}
        columns["notes"] = [json.dumps(notes) if notes else None for notes in columns["notes"]]
        columns["run_id"] = [self._run_id] * len(record.updates)
        columns["round"] = [record.round] * len(record.updates)
        return rows.update_table(columns | record.observed | record.columns)

    def add_measures(self, round: int, measures: Measures) -> None:
        self._rounds[round] |= measures._asdict()

    def add_store_seconds(self, seconds: float) -> None:
        self._rounds[-1]["store_seconds"] += seconds

    def asr_by_round(self) -> dict[str, float | None]:
        """Of the evaluated rounds."""
        return {str(row["round"]): row["asr"] for row in self._rounds if "asr" in row}

    def make_own(self, asr_by_round: dict[str, float | None]) -> None:
        """Turn another run's rows into this one's, with its own trigger's ASR. The last round is left unevaluated."""
        last = self._rounds[-1]
        for measure in Measures._fields:
            last.pop(measure, None)
        last["eval_seconds"] = 0.0
        for row in self._rounds:
            computed_by = row.get("taken_from") or row["run_id"]
            row["run_id"] = self._run_id
            row["taken_from"] = None if computed_by == self._run_id else computed_by
            if "asr" in row:
                row["asr"] = asr_by_round[str(row["round"])]
        updates = self._update_table()
        own_ids = pa.repeat(self._run_id, len(updates))
        self._updates = [updates.set_column(updates.column_names.index("run_id"), "run_id", own_ids)]

    def _update_table(self) -> pa.Table:
        table = pa.concat_tables(self._updates, promote_options="permissive").combine_chunks()
        self._updates = [table]
        return table

    def export(self) -> State:
        return {"rounds": self._rounds, "updates": rows.to_parquet(self._update_table())}

    def files(self, last_round: int) -> dict[str, bytes]:
        """`rounds.parquet` comes last, so that it never has a round which `updates.parquet` lacks."""
        updates = self._update_table()
        return {
            UPDATES: rows.to_parquet(updates.filter(pc.less_equal(updates["round"], last_round))),
            ROUNDS: rows.to_parquet(pa.Table.from_pylist(self._rounds[: last_round + 1], rows.ROUND_COLUMNS)),
        }
