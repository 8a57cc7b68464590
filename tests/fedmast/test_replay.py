"""Replaying runs whose attackers take new ids, and files that have no features."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedmast.columns import FEATURES
from tests.fedmast.test_vectors import VECTORS
from tests.support import call

GRID = """
[run]
dataset = "digits"
model = "small-cnn"
clients = 14
clients_per_round = 8
rounds = 8
pool = 3
start = 3
client = { epochs = 1, batch_size = 64 }
pretrain = { epochs = 2 }

[model.small-cnn]
width = 2

[attack.sybil]
use = "badnets"
epochs = 1
sybils = 3

[attack.reset]
use = "badnets"
epochs = 1
reset_after = 2

[defense.fedmast]
history = "rolling"

[defense.fedmast-plus]
history_rounds = 16

[[matrix]]
attack = ["sybil", "reset"]
defense = ["fedmast", "fedmast-plus"]

[[matrix]]
attack = "none"
defense = "fedavg"
rounds = 1
features = false
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each run's updates by its attack and defense, and the frozen history."""
    folder = tmp_path_factory.mktemp("aliases")
    (folder / "grid.toml").write_text(GRID)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDMAST_DATA", str(folder / "cache"))
        done = call("run", folder / "grid.toml", "--no-ray", "--out", folder)
    assert done.returncode == 0, done.stderr
    updates = {}
    for path in folder.glob("runs/*/config.json"):
        labels = json.loads(path.read_text())["labels"]
        updates[labels["attack"], labels["defense"]] = pq.read_table(path.with_name("updates.parquet"))
    (history,) = folder.glob("cache/shared/history-*/*/history.json")
    return updates, history


def replayed(table, folder, *options):
    """The decisions, or else the message."""
    pq.write_table(table, folder / "in.parquet")
    done = call("replay", folder / "in.parquet", "--out", folder / "out.parquet", *options)
    if done.returncode:
        assert done.returncode == 2
        return " ".join(done.stderr.split())
    return pq.read_table(folder / "out.parquet")


def with_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))


def without_features(table, rounds):
    for name in FEATURES:
        values = zip(table["round"].to_pylist(), table[name].to_pylist(), strict=True)
        table = with_column(table, name, [None if round in rounds else value for round, value in values])
    return table


@pytest.mark.parametrize("attack", ["sybil", "reset"])
@pytest.mark.parametrize(
    ("defense", "measures"), [("fedmast", ["score", "d_traj", "d_spectral"]), ("fedmast-plus", ["distance"])]
)
def test_a_replay_by_alias_makes_the_runs_own_decisions(runs, tmp_path, attack, defense, measures):
    updates, history = runs
    recorded = updates[attack, defense]
    options = ["--defense", defense, "--history", history] if defense == "fedmast-plus" else []
    decisions = replayed(recorded.sort_by("client"), tmp_path, *options)
    assert recorded["alias"].null_count == 0
    for name in ("round", "client", "alias", "accepted", "reason"):
        assert decisions[name].to_pylist() == recorded[name].to_pylist(), name
    for name in measures:
        assert decisions[name].to_pylist() == pytest.approx(recorded[name].to_pylist()), name


def test_a_file_without_aliases_goes_by_client(tmp_path):
    given = pq.read_table(VECTORS / "clean-rolling.parquet").sort_by([("round", "ascending"), ("client", "ascending")])
    for table in (given, given.append_column("alias", pa.nulls(len(given)))):
        decisions = replayed(table, tmp_path)
        assert decisions["accepted"].to_pylist() == given["expected_accepted"].to_pylist()
        assert decisions["alias"].null_count == len(given)


def test_aliases_that_cannot_be_followed_are_refused(runs, tmp_path):
    updates, history = runs
    table = updates["sybil", "fedmast-plus"]
    aliases = table["alias"].to_pylist()
    assert "some have none" in replayed(with_column(table, "alias", [None, *aliases[1:]]), tmp_path)
    assert "alias appears twice" in replayed(with_column(table, "alias", [aliases[1], *aliases[1:]]), tmp_path)
    assert "client appears twice" in replayed(table.drop_columns("alias"), tmp_path)
    plus = ["--defense", "fedmast-plus", "--history", history]
    assert "lacks the column 'malicious'" in replayed(table.drop_columns("malicious"), tmp_path, *plus)


def test_a_run_that_logged_no_features_is_refused_with_the_remedy(runs, tmp_path):
    updates, _ = runs
    for table in (updates["none", "fedavg"], updates["none", "fedavg"].drop_columns("reason")):
        assert "it has no features: make the run again" in replayed(table, tmp_path)
    assert "no features in round 7" in replayed(without_features(updates["reset", "fedmast"], [7, 8]), tmp_path)


def test_a_run_whose_updates_were_not_finite_is_still_replayed(runs, tmp_path):
    table = without_features(runs[0]["reset", "fedmast"], range(1, 9))
    decisions = replayed(with_column(table, "reason", ["non-finite"] * len(table)), tmp_path)
    assert set(decisions["reason"].to_pylist()) == {"non-finite"}
    assert set(decisions["policy"].to_pylist()) == {"keep"}
