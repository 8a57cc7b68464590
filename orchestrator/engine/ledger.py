"""The rows of a run so far."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fl.learner import Tally
from fl.packing import State
from orchestrator.store import rows
from orchestrator.store.folder import ROUNDS, UPDATES


class Ledger:
    def __init__(self, run_id: str, state: State | None = None) -> None:
        self.run_id = run_id
        self.rounds: list[dict[str, Any]] = state["rounds"] if state else []
        self._updates = [rows.from_parquet(state["updates"]) if state else rows.UPDATE_COLUMNS.empty_table()]

    def add_round(self, weights_hash: str, **values: Any) -> None:
        row = {"run_id": self.run_id, "round": len(self.rounds), "weights_hash": weights_hash, "events": []}
        self.rounds.append(row | {"seconds": 0.0} | {f"{phase}_seconds": 0.0 for phase in rows.PHASES} | values)

    def add_updates(self, fixed: dict[str, Sequence[Any]], own: dict[str, list[Any]]) -> None:
        """For the newest round. `own` are the features and the defense's columns."""
        count = len(fixed["client"])
        fixed = {"run_id": [self.run_id] * count, "round": [len(self.rounds) - 1] * count, **fixed}
        self._updates.append(rows.update_table(fixed | own))

    def score(self, round: int, tallies: list[Tally], seconds: float) -> dict[str, Any]:
        total = Tally(*np.sum(tallies, axis=0).tolist())
        asr = total.fooled / total.triggered if total.triggered else None
        measures = {"mta": total.correct / total.images, "asr": asr, "loss": total.loss / total.images}
        self.rounds[round] |= measures | {"eval_seconds": seconds}
        return measures

    def _update_table(self) -> pa.Table:
        self._updates = [pa.concat_tables(self._updates, promote_options="permissive").combine_chunks()]
        return self._updates[0]

    def export(self) -> State:
        return {"rounds": self.rounds, "updates": rows.to_parquet(self._update_table())}

    def files(self, last_round: int) -> dict[str, bytes]:
        """`rounds.parquet` comes last, so that it never has a round which `updates.parquet` lacks."""
        updates = self._update_table()
        return {
            UPDATES: rows.to_parquet(updates.filter(pc.less_equal(updates["round"], last_round))),
            ROUNDS: rows.to_parquet(pa.Table.from_pylist(self.rounds[: last_round + 1], rows.ROUND_COLUMNS)),
        }
