import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file

import fedmast
from fedmast import history
from fedmast.columns import AXES, FEATURES
from fedmast.defense import frozen_history, note_complete_statistics
from fedmast.judge import Judge
from fedmast.replay import replay
from fedmast.rules import Rules
from fl.packing import check_storable, pack, unpack

VECTORS = Path(__file__).parents[1] / "vectors"


def rounds_of(name):
    frame = pq.read_table(VECTORS / name).sort_by([("round", "ascending"), ("client", "ascending")])
    table = np.column_stack([frame[feature].to_numpy() for feature in FEATURES])
    numbers, clients = frame["round"].to_numpy(), frame["client"].to_numpy()
    return [(n, clients[numbers == n].tolist(), table[numbers == n]) for n in np.unique(numbers).tolist()]


def test_features_match_the_vector():
    tensors = load_file(VECTORS / "updates.safetensors")

    def named(owner):
        return {key.partition("/")[2]: t for key, t in tensors.items() if key.startswith(f"{owner}/")}

    found = fedmast.features([named(client) for client in range(5)], named("baseline"))
    expected = json.loads((VECTORS / "features.json").read_text())
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], np.array(values, float), rtol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("name", "frozen", "ablate"),
    [
        ("history-source", False, []),
        ("clean-rolling", False, []),
        ("lga-frozen", True, []),
        ("events-frozen", True, []),
        ("events-ablate-history", True, ["history"]),
        ("events-ablate-round-spectral", True, ["round", "spectral"]),
    ],
)
def test_decisions_match_the_vector(name, frozen, ablate):
    given = pq.read_table(VECTORS / f"{name}.parquet").sort_by([("round", "ascending"), ("client", "ascending")])
    start = history.read(VECTORS / "history.json") if frozen else history.History()
    found = replay(given, Judge(Rules(ablate=ablate), start))
    for axis in AXES:
        np.testing.assert_allclose(found[f"d_{axis}"], given[f"expected_d_{axis}"], 0, 1e-6, err_msg=axis)
    for column in ("accepted", "policy", "events"):
        assert found[column].to_pylist() == given[f"expected_{column}"].to_pylist()


def test_recorded_history_matches_the_vector():
    judge, state = Judge(Rules()), {}
    for round in rounds_of("history-source.parquet"):
        judge.decide(*round)
        state.update(judge.export())
        note_complete_statistics(state)
    found, expected = frozen_history(state), history.read(VECTORS / "history.json")
    for part in ("raw", "z", "signature", "signature_rounds"):
        np.testing.assert_allclose(getattr(found, part), getattr(expected, part), rtol=1e-9, atol=1e-12)


def test_a_judge_restored_after_every_round_decides_the_same(tmp_path):
    unbroken, restored = Judge(Rules()), Judge(Rules())
    for round in rounds_of("history-source.parquet"):
        np.testing.assert_equal(vars(restored.decide(*round)), vars(unbroken.decide(*round)))
        check_storable(restored.export(), "state")
        (tmp_path / "state").write_bytes(pack(restored.export()))
        restored = Judge.restore(Rules(), unpack(tmp_path / "state"))
