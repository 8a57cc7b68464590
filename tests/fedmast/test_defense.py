from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fedmast
from fedmast import history, robust
from fedmast.columns import FEATURES
from fedmast.defense import FedMast, HistoryRecorder, frozen_history
from fl.errors import InputError
from fl.federation.ruling import rule
from orchestrator.checks.bench import trained
from orchestrator.checks.defenses import sample_round


def named(rows):
    return [trained()[0].layout.params.views(row) for row in rows]


def play(defense, rounds, state):
    for number in range(1, rounds + 1):
        round = sample_round(0, number)
        before = state.get("history", {}).copy()
        yield round, before, rule(defense, round, trained()[1], state)


@pytest.mark.parametrize("containment", ["median", "trimmed-mean", "mean", "keep"])
def test_a_round_is_aggregated_by_its_policy_and_only_a_clean_one_teaches_the_history(containment):
    state, suspicious = {}, set()
    for round, before, ruling in play(FedMast(history="rolling", containment=containment), 14, state):
        rows, weights = round.updates[ruling.accepted].numpy(), round.samples[ruling.accepted].numpy()
        if ruling.policy == "keep":
            assert ruling.model.hash() == trained()[1].hash()
        else:
            cut = len(rows) // 5
            expected = {
                "mean": np.average(rows, 0, weights),
                "median": np.median(rows, 0),
                "trimmed-mean": np.sort(rows, 0)[cut : len(rows) - cut].mean(0),
            }
            np.testing.assert_allclose(ruling.applied, expected[ruling.policy], atol=1e-7)
        now = state["history"]
        if ruling.events:
            suspicious.add(ruling.policy)
            np.testing.assert_equal(now, before)
        elif before:
            np.testing.assert_allclose(now["baseline"], 0.8 * before["baseline"] + 0.2 * expected["mean"], atol=1e-7)
    assert containment in suspicious


def test_warm_up_accepts_all_and_then_the_outliers_go():
    accepted = [ruling.accepted[:2] for _, _, ruling in play(FedMast(history="rolling"), 4, {})]
    assert accepted == [[True, True]] * 2 + [[False, False]] * 2


def test_the_recorder_averages_everyone_whatever_it_thinks():
    state = {}
    for round, _, ruling in play(HistoryRecorder(), 4, state):
        np.testing.assert_allclose(ruling.applied, np.average(round.updates, 0, round.samples), atol=1e-7)
    with pytest.raises(ValueError, match="raise history_rounds"):
        frozen_history({})


def test_with_fewer_than_three_finite_updates_the_model_is_kept():
    (round := sample_round(0, 5)).updates[2:, 0] = torch.nan
    ruling = rule(FedMast(history="rolling"), round, trained()[1], {})
    assert (ruling.policy, ruling.events, ruling.accepted[:3]) == ("keep", ["too_few"], [True, True, False])


def test_a_server_trained_baseline_takes_the_place_of_the_historys():
    round, defense = sample_round(0, 1), FedMast(history="rolling", baseline="server-trained")
    ruling = rule(defense, replace(round, server_update=round.updates[4]), trained()[1], {})
    assert (defense.server_training(), FedMast().server_training()) == (("clients", 6), None)
    assert ruling.columns["cos_to_baseline"][4] == pytest.approx(1)


def test_features_of_many_clients_do_not_depend_on_how_they_are_grouped(monkeypatch):
    updates = named(sample_round(0, 1).updates)
    together = fedmast.features(updates, updates[0])
    monkeypatch.setattr("fedmast.extraction._NUMBERS_AT_ONCE", 1)
    for name, values in fedmast.features(updates, updates[0]).items():
        np.testing.assert_allclose(values, together[name], rtol=1e-9, atol=1e-7, err_msg=name)


def test_undefined_features_are_nan_and_a_stage_that_did_not_move_has_a_spectrum_of_zero():
    updates = named(sample_round(0, 1).updates[:3])
    for name, tensor in updates[0].items():
        tensor *= not name.startswith("layer3")
        updates[1][name] *= 0
    found = fedmast.features(updates)

    def undefined(client):
        return {name for name in FEATURES if np.isnan(found[name][client])}

    assert undefined(2) == {"dist_to_baseline", "cos_to_baseline", "head_sign_agreement"}
    assert undefined(0) == undefined(2) | {"layer3_kurtosis"}
    assert undefined(1) >= {"head_share", "head_to_backbone", "class_entropy", "layer4_peak"}
    assert (found["layer3_top_sv"][0], found["layer3_entropy"][0], found["backbone_kurtosis"][1]) == (0, 0, 0)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e5])
def test_cosine_to_the_others_holds_for_an_update_of_any_size(scale):
    rows = sample_round(0, 1).updates
    rows[0] *= scale
    expected = torch.cosine_similarity(rows[0].double(), rows[1:].double().mean(0), 0)
    assert fedmast.features(named(rows))["cos_to_others"][0] == pytest.approx(expected.item(), abs=1e-5)


def test_other_models_join_with_a_map_of_stages_in_any_order():
    updates = named(sample_round(0, 1).updates[:3])
    stages = {name[::-1]: stage for name, stage in trained()[0].layout.stages.items()}
    renamed = [dict(sorted((name[::-1], tensor) for name, tensor in update.items())) for update in updates]
    np.testing.assert_allclose(
        *([*f.values()] for f in (fedmast.features(renamed, stages=stages), fedmast.features(updates))), atol=1e-7
    )
    with pytest.raises(ValueError, match="the stages are stem, layer1"):
        fedmast.features(renamed)


@given(st.lists(st.lists(st.sampled_from([np.nan, 0.0, 1.0]) | st.floats(-9, 9), min_size=3, max_size=3), min_size=1))
@pytest.mark.filterwarnings("ignore:All-NaN")
def test_the_median_is_numpys_and_z_scores_are_always_finite(rows):
    np.testing.assert_array_equal(robust.median(np.array(rows)), np.nanmedian(rows, 0))
    assert np.isfinite(robust.z_scores(np.array(rows))).all()


def test_a_history_stays_usable_when_its_model_gains_a_setting(tmp_path):
    (path := tmp_path / "h.json").write_text('{"format": 1, "made_for": {"model": {"model": "m", "model.width": 8}}}')
    history.check_made_for(path, {"model": {"model": "m", "model.width": 8, "model.depth": 2}})
    with pytest.raises(InputError, match="made for another model"):
        history.check_made_for(path, {"model": {"model": "m", "model.width": 4}})
