"""Whether a run's training has diverged. This is the one definition, for `status`, the tables and the report.

A run has diverged in the first round in which its test loss, or most of its honest clients' updates, are not finite.
What attackers send does not count: a defense that rejects their NaNs has done its job.

PyArrow is imported only when rows have to be read, since `fedmast status` usually finds the answer stored.
"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

ROUND_COLUMNS = ("run_id", "round", "loss")
UPDATE_COLUMNS = ("run_id", "round", "malicious", "reason")


def diverged_rounds(rounds: Iterable["pa.Table"], updates: Iterable["pa.Table"]) -> dict[str, int]:
    """By id, the round in which each diverged run did so. No run's rows may be split between two tables."""
    found = [place for table in rounds for place in _with_broken_loss(table)]
    found += [place for table in updates for place in _with_broken_updates(table)]
    first: dict[str, int] = {}
    for run_id, round in sorted(found):
        first.setdefault(run_id, round)
    return first


def diverged_round(rounds_file: Path, updates_file: Path) -> int | None:
    """For one run's files. None also if they are absent or unreadable, which whoever needs their rows reports."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(rounds_file) as rounds, pq.ParquetFile(updates_file) as updates:
            found = diverged_rounds(
                [rounds.read(ROUND_COLUMNS, use_threads=False)], [updates.read(UPDATE_COLUMNS, use_threads=False)]
            )
    except (pa.ArrowException, OSError, KeyError):
        return None
    return min(found.values(), default=None)


def _places(rows: "pa.Table") -> list[tuple[str, int]]:
    """The run id and the round of each row."""
    return list(zip(rows["run_id"].to_pylist(), rows["round"].to_pylist(), strict=True))


def _with_broken_loss(rounds: "pa.Table") -> list[tuple[str, int]]:
    import pyarrow.compute as pc

    return _places(rounds.filter(pc.invert(pc.is_finite(rounds["loss"]))))


def _with_broken_updates(updates: "pa.Table") -> list[tuple[str, int]]:
    import pyarrow.compute as pc

    is_honest = pc.invert(updates["malicious"])
    broken = updates.filter(pc.and_(is_honest, pc.equal(updates["reason"], "non-finite")))
    if not broken.num_rows:
        return []
    in_same_runs = pc.is_in(updates["run_id"], broken["run_id"].cast("string").unique())
    honest = Counter(_places(updates.filter(pc.and_(is_honest, in_same_runs))))
    return [place for place, count in Counter(_places(broken)).items() if 2 * count > honest[place]]
