"""FedMAST's decisions on recorded features, without training."""

from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from fedmast.columns import FEATURES
from fedmast.judge import Decides
from fl.errors import InputError

_COLUMNS = {
    "round": pa.int64(),
    "client": pa.int64(),
    "accepted": pa.bool_(),
    "reason": pa.string(),
    "policy": pa.string(),
    "events": pa.list_(pa.string()),
}


def _checked(updates: pa.Table) -> pa.Table:
    kinds = {"round": pa.int64(), "client": pa.int64()} | dict.fromkeys(FEATURES, pa.float64())
    if missing := [name for name in kinds if name not in updates.column_names]:
        raise InputError(
            f"it lacks the column {missing[0]!r}" + (f" and {len(missing) - 1} more" if missing[1:] else "")
        )
    if "run_id" in updates.column_names and len(updates["run_id"].unique()) > 1:
        raise InputError("it holds several runs; give one run's updates.parquet")
    columns = {}
    for name, kind in kinds.items():
        try:
            columns[name] = updates[name].cast(kind)
        except pa.ArrowException as error:
            raise InputError(f"its column {name!r} does not hold {kind} values: {error}") from None
    table = pa.table(columns)
    if table["round"].null_count or table["client"].null_count:
        raise InputError("a row has no round or no client")
    if table.group_by(["round", "client"]).aggregate([]).num_rows < table.num_rows:
        raise InputError("a client appears twice in one round")
    return table.sort_by([("round", "ascending"), ("client", "ascending")])


def replay(updates: pa.Table, judge: Decides) -> pa.Table:
    """A row for each update, by round and client. A row without features stands for one that was not finite."""
    updates = _checked(updates)
    rounds, clients = updates["round"].to_pylist(), updates["client"].to_pylist()
    table = np.column_stack([updates[name].to_numpy() for name in FEATURES])
    table[np.isinf(table)] = np.nan
    finite = ~np.isnan(table).all(1)
    out: list[dict[str, Any]] = []
    for round, group in groupby(range(len(rounds)), rounds.__getitem__):
        rows = list(group)
        scored = [row for row in rows if finite[row]]
        decision = judge.decide(round, [clients[row] for row in scored], table[scored])
        values = {
            n: np.broadcast_to(v, len(scored)).tolist() for n, v in decision.columns.items() if n in judge.measures
        }
        found = {
            row: {"accepted": reason is None, "reason": reason} | {name: values[name][i] for name in values}
            for i, (row, reason) in enumerate(zip(scored, decision.reasons, strict=True))
        }
        for row in rows:
            shared = {
                "round": round,
                "client": clients[row],
                "policy": decision.policy,
                "events": decision.events,
            }
            out.append(shared | found.get(row, {"accepted": False, "reason": "non-finite"}))
    return pa.Table.from_pylist(out, pa.schema(_COLUMNS | dict.fromkeys(judge.measures, pa.float64())))
