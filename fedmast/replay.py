"""FedMAST's decisions on recorded features, without training."""

from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedmast.columns import FEATURES
from fedmast.history import History
from fedmast.judge import Decides
from fl.errors import InputError

_REQUIRED = {"round": pa.int64(), "client": pa.int64()} | dict.fromkeys(FEATURES, pa.float64())
_OPTIONAL = {"alias": pa.int64(), "malicious": pa.bool_(), "reason": pa.string()}
_OUTPUT = {
    "round": pa.int64(),
    "client": pa.int64(),
    "alias": pa.int64(),
    "accepted": pa.bool_(),
    "reason": pa.string(),
    "policy": pa.string(),
    "events": pa.list_(pa.string()),
}
"""The judge's own measures follow these."""
_NON_FINITE = "non-finite"


def replay(updates: pa.Table, judge: Decides) -> pa.Table:
    """A row for each update, by round and by the id that the defense saw: the alias if there is one, else the client.

    A row without features stands for an update that was not finite.
    """
    updates = _in_order(_typed(updates))
    features = np.column_stack([updates[name].to_numpy() for name in FEATURES])
    features[np.isinf(features)] = np.nan
    rows = updates.drop_columns(list(FEATURES)).to_pylist()
    for row, own_features in zip(rows, features, strict=True):
        row["features"] = None if np.isnan(own_features).all() else own_features
    rounds = [list(group) for _, group in groupby(rows, key=lambda row: row["round"])]

    _check_features_were_logged(rounds, has_reasons="reason" in updates.column_names)
    if judge.knows_clients and _has_aliases(updates):
        _rename_clean_clients(judge.history, updates)
    decisions = [decision for round in rounds for decision in _decide(round, judge)]
    return pa.Table.from_pylist(decisions, pa.schema(_OUTPUT | dict.fromkeys(judge.measures, pa.float64())))


def _typed(updates: pa.Table) -> pa.Table:
    """Only the columns that a replay reads, in their proper types."""
    missing = [name for name in _REQUIRED if name not in updates.column_names]
    if missing:
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(f"it lacks the column {missing[0]!r}{others}")
    if "run_id" in updates.column_names and len(updates["run_id"].unique()) > 1:
        raise InputError("it holds several runs; give one run's updates.parquet")
    columns = {}
    for name, kind in (_REQUIRED | _OPTIONAL).items():
        if name not in updates.column_names:
            continue
        try:
            columns[name] = updates[name].cast(kind)
        except pa.ArrowException as error:
            raise InputError(f"its column {name!r} does not hold {kind} values: {error}") from None
    return pa.table(columns)


def _has_aliases(updates: pa.Table) -> bool:
    return "alias" in updates.column_names and updates["alias"].null_count < len(updates)


def _in_order(updates: pa.Table) -> pa.Table:
    """With the column `id`, under which the defense saw each update, and sorted as the defense saw them."""
    if updates["round"].null_count or updates["client"].null_count:
        raise InputError("a row has no round or no client")
    has_aliases = _has_aliases(updates)
    if has_aliases and updates["alias"].null_count:
        raise InputError("some rows have an alias and some have none")
    updates = updates.append_column("id", updates["alias" if has_aliases else "client"])
    if updates.group_by(["round", "id"]).aggregate([]).num_rows < updates.num_rows:
        raise InputError(f"{'an alias' if has_aliases else 'a client'} appears twice in one round")
    return updates.sort_by([("round", "ascending"), ("id", "ascending")])


def _check_features_were_logged(rounds: list[list[dict[str, Any]]], has_reasons: bool) -> None:
    """Tell features that were never taken from updates that were not finite, which have none either."""
    blank = [round for round in rounds if all(row["features"] is None for row in round)]
    if has_reasons:
        blank = [round for round in blank if any(row["reason"] != _NON_FINITE for row in round)]
    elif len(blank) < len(rounds):
        return
    if blank:
        where = "" if len(blank) == len(rounds) else f" in round {blank[0][0]['round']}"
        raise InputError(f"it has no features{where}: make the run again, in a new folder, with `features = true`")


def _rename_clean_clients(history: History, updates: pa.Table) -> None:
    """As the run did. Only an honest update comes under the alias that its client has in the history."""
    if not history.clean_clients:
        return
    if "malicious" not in updates.column_names:
        raise InputError("it lacks the column 'malicious', without which its aliases cannot be matched to the history")
    honest = updates.filter(pc.invert(updates["malicious"]))
    aliases = dict(zip(honest["client"].to_pylist(), honest["alias"].to_pylist(), strict=True))
    history.rename_clean_clients(lambda client: aliases.get(client, client))


def _decide(rows: list[dict[str, Any]], judge: Decides) -> list[dict[str, Any]]:
    """The output's rows for one round's."""
    finite = [row for row in rows if row["features"] is not None]
    ids = [row["id"] for row in finite]
    table = np.array([row["features"] for row in finite]).reshape(len(finite), len(FEATURES))
    decision = judge.decide(rows[0]["round"], ids, table)

    outcomes: dict[int, dict[str, Any]] = {}
    for id, reason in zip(ids, decision.reasons, strict=True):
        outcomes[id] = {"accepted": reason is None, "reason": reason}
    for name in decision.columns.keys() & judge.measures:
        values = np.broadcast_to(decision.columns[name], len(ids)).tolist()
        for id, value in zip(ids, values, strict=True):
            outcomes[id][name] = value

    return [
        {
            "round": row["round"],
            "client": row["client"],
            "alias": row.get("alias"),
            "policy": decision.policy,
            "events": decision.events,
            **outcomes.get(row["id"], {"accepted": False, "reason": _NON_FINITE}),
        }
        for row in rows
    ]
