import math

import pytest

from tests.release.compare import Outcome, report

BEFORE = Outcome({"attack": "lga"}, {"attack": 1}, {"updates.norm": [0.1, math.nan], "updates.notes": [None, None]})


@pytest.mark.parametrize(
    ("after", "agrees", "said"),
    [
        ({"a": BEFORE._replace(columns={"updates.norm": [0.1, math.nan], "updates.alias": [1, 2]})}, True, "2 same"),
        ({"a": BEFORE._replace(columns={"updates.norm": [math.nextafter(0.1, 1), math.nan]})}, False, "updates.norm"),
        ({"a": BEFORE._replace(columns={})}, False, "1 different"),
        ({"b": BEFORE}, False, "1 missing"),
        ({"b": BEFORE._replace(revisions={"attack": 2}, columns={})}, True, "1 revised"),
    ],
)
def test_one_bit_or_a_new_id_fails_the_comparison_unless_a_revision_rose(capsys, after, agrees, said):
    other = {"other": Outcome({"attack": "none"}, {"attack": 1}, {"rounds.mta": [0.5]})}
    assert report({"a": BEFORE} | other, after | other) == agrees
    assert said in capsys.readouterr().out
