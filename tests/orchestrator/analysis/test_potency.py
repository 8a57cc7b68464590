"""The mark on an attack that fails against FedAvg."""

import pytest

from tests.orchestrator.analysis.made import as_released, planned, sheet, write

SHORT_LIVED = [0.02, 0.1, 0.1, 0.3] + [0.02] * 7
"""The ASR in rounds 0 to 10 of an attack that ends in round 3."""
THREE_ATTACKED = ["M B B B"] * 3 + ["B B B B"] * 7


def attacked_row(results, *options):
    return next(row for row in sheet(results, "--table", "main", *options) if row["attack"] != "none")


def is_marked(results, *options):
    return attacked_row(results, *options).get("attack fails") == "true"


@pytest.mark.parametrize("window", ["3", "final", "all"])
@pytest.mark.parametrize("stop", [3, None])
def test_an_attack_is_judged_while_it_lasts_even_if_it_ends_before_its_window(tmp_path, stop, window):
    write(tmp_path, planned("fedavg", rounds=10, stop=stop), asr=SHORT_LIVED, decisions=THREE_ATTACKED)
    assert not is_marked(tmp_path, "--window", window)


def test_a_high_asr_never_stands_beside_the_mark(tmp_path):
    write(tmp_path, planned("fedavg"), asr=[0.02, 0.74, 0.02, 0.02, 0.02])
    assert is_marked(tmp_path) and not is_marked(tmp_path, "--window", "1")


def test_an_attack_that_came_and_went_between_evaluations_is_not_judged(tmp_path):
    write(tmp_path, planned("fedavg", rounds=10, stop=3, evaluate_every=5), asr=SHORT_LIVED, decisions=THREE_ATTACKED)
    assert not is_marked(tmp_path) and "not evaluated while the attack lasted" in attacked_row(tmp_path)["notes"]


@pytest.mark.parametrize(
    ("attacked", "attack_free", "marked"),
    [
        ([0.9, 0.8, 0.7, 0.7, 0.7], None, False),
        ([0.9, 0.9, 0.9, 0.88, 0.88], None, True),
        ([0.1, 0.1, 0.1, 0.1, 0.1], [0.1, 0.3, 0.5, 0.7, 0.9], False),
        ([0.9, 0.8, 0.7, 0.7, 0.7], [0.9, 0.8, 0.7, 0.7, 0.7], True),
    ],
)
def test_an_attack_on_accuracy_works_if_fedavg_does_worse_than_without_it(tmp_path, attacked, attack_free, marked):
    write(tmp_path, planned("fedavg"), mta=attacked)
    if attack_free:
        write(tmp_path, planned("fedavg", "none"), mta=attack_free)
    assert is_marked(tmp_path) == marked


@pytest.mark.parametrize(("floor", "marked"), [(0.8, True), (0.3, False)])
def test_a_changing_trigger_must_beat_its_own_floor(tmp_path, floor, marked):
    run = planned("fedavg", "a3fl", attack_revision=2)
    write(tmp_path, run, asr=[0.02] + [0.9] * 4, asr_floor=[None] + [floor] * 4)
    assert is_marked(tmp_path) == marked


def test_a_released_a3fl_run_has_no_floor_and_is_not_said_to_work(tmp_path):
    write(tmp_path, planned("fedavg", "a3fl"), asr=[0.02] + [0.9] * 4)
    as_released(tmp_path)
    row = attacked_row(tmp_path)
    assert (row["ASR (%)"], row["Floor (%)"]) == (90, None)
    assert "recorded no floor" in row["notes"] and "not known whether the attack works" in row["notes"]
