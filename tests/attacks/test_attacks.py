"""What defines each attack. tests/orchestrator/test_checks.py has the properties that all share."""

from dataclasses import replace
from itertools import combinations

import pytest
import torch

from attacks.badnets import BadNets
from attacks.bc_layers import BcLayers
from attacks.constrain_and_scale import ConstrainAndScale
from attacks.covert_layers import CovertLayers
from attacks.critical_layers import Analysis, transplant
from attacks.dba import Dba, bars
from attacks.lga import Lga
from attacks.neurotoxin import Neurotoxin
from fl.weights import Weights
from orchestrator.checks.bench import attackers, trained
from tests.support import colour_data


def one(attack, samples=64):
    return attackers(attack, 0, trained()[2], samples)[0]


def submitted(attacker, submission):
    return Weights(attacker.model.params + submission.update, submission.buffers)


def tensor_norms(flat, packing=None):
    return torch.stack([flat[part].norm() for part in (packing or trained()[0].layout.params).slices.values()])


def test_badnets_plants_the_backdoor():
    attacker = one(attack := BadNets(epochs=30, lr=0.03))
    assert attacker.success(attacker.model) < 0.2
    assert attacker.success(submitted(attacker, attack.craft(attacker))) > 0.8


def test_neurotoxins_frozen_coordinates_are_zero():
    attacker = one(attack := Neurotoxin(epochs=3))
    order, update = attacker.last_update.abs().argsort(descending=True), attack.craft(attacker).update
    frozen = round(0.01 * len(update))
    assert not update[order[:frozen]].any()
    assert update[order[frozen : 2 * frozen]].count_nonzero() > 0.95 * frozen


def test_neurotoxin_can_keep_to_a_norm_bound():
    attacker = one(attack := Neurotoxin(epochs=3, bound=0.01))
    assert attack.craft(attacker).update.norm() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("tau", [1.0, 2.0])
def test_lga_meets_its_bound_in_each_tensor_and_sends_the_global_buffers(tau):
    attacker = one(attack := Lga(epochs=3, tau=tau))
    submission = attack.craft(attacker)
    ratios = tensor_norms(submission.update) / tensor_norms(attacker.last_update)
    assert ratios.max() <= tau * 1.001
    assert ratios.median() == pytest.approx(tau, rel=1e-3)
    assert torch.equal(submission.buffers, attacker.model.buffers)


def test_lga_can_bound_its_buffers_like_its_parameters():
    attacker, packing = one(attack := Lga(epochs=3, tau=0.1, buffers="bounded")), trained()[0].layout.buffers
    moved = tensor_norms(attack.craft(attacker).buffers - attacker.model.buffers, packing)
    assert (moved / tensor_norms(attacker.last_buffer_update, packing)).max() == pytest.approx(0.1, rel=1e-2)


def test_lga_forgets_its_momentum_after_each_epoch():
    # With one step an epoch, and no bound before the first global update, that leaves plain SGD.
    attacker = replace(one(attack := Lga(epochs=3), samples=32), last_update=None)
    plain = attacker.train(attacker.recipe(3, attack.lr, poison=attack.poison, momentum=0))
    assert torch.equal(attack.craft(attacker).update, plain.params - attacker.model.params)


def test_constrain_and_scale_clamps_each_coordinate_and_then_scales():
    attacker = one(ConstrainAndScale())
    update, limit = ConstrainAndScale().craft(attacker).update, 3 * attacker.last_update.abs() + 1e-7
    assert (update.abs() <= limit).all()
    assert (update.abs() == limit).float().mean() > 0.1
    assert torch.equal(ConstrainAndScale(scale="replace", budget=2).craft(attacker).update, 5 * update)


def test_constrain_and_scales_penalty_keeps_it_near_the_global_model():
    attacker = one(ConstrainAndScale())
    loose, tight = (ConstrainAndScale(clamp="off", penalty="norm", weight=w).craft(attacker) for w in (0.0, 0.8))
    assert tight.update.norm() < loose.update.norm() / 3


def test_dbas_bars_are_the_papers_and_asr_uses_all_four():
    description = colour_data().description
    for rank, (row, column) in enumerate([(0, 0), (0, 9), (4, 0), (4, 9)]):
        assert Dba().patch(description, rank).mask.nonzero().tolist() == [[row, column + n] for n in range(6)]
    whole = Dba().patch(description)
    assert (whole.mask.sum(), whole.pattern.flatten().tolist()) == (24, [1])


@pytest.mark.parametrize("side", range(8, 17))
def test_dbas_bars_on_small_images_are_whole_and_never_overlap(side):
    masks = bars(side, side)
    assert masks.sum((1, 2)).tolist() == [max(2, 6 * side // 16)] * 4
    assert not any((a & b).any() for a, b in combinations(masks, 2))


@pytest.fixture(scope="module")
def analysed():
    attacker = one(attack := BcLayers(epochs=6, lr=0.03, proxies=3))
    return attack, attacker, attack.analyse(attacker)


def test_the_critical_layers_are_the_fewest_in_order_of_harm_that_carry_the_backdoor(analysed):
    _, attacker, found = analysed
    packing = attacker.learner.layout.params

    def success(count):
        return attacker.success(transplant(found.average, found.poisoned, found.ranked[:count], packing))

    without = [attacker.success(transplant(found.poisoned, found.average, [name], packing)) for name in found.ranked]
    assert (without, len(without)) == (sorted(without), 21)
    assert found.success > 0.5
    assert max(map(success, range(found.critical))) < 0.95 * found.success
    assert found.critical == 21 or success(found.critical) >= 0.95 * found.success


def test_bc_layers_differs_from_the_proxies_mean_only_in_the_critical_layers(analysed):
    attack, attacker, found = analysed
    submission, packing = attack.craft(attacker), attacker.learner.layout.params
    difference = submission.update - (found.proxies.mean(0) - attacker.model.params)
    changed = {name for name, values in packing.views(difference).items() if values.any()}
    assert changed == set(submission.notes["critical_layers"]) == set(found.ranked[: len(changed)])
    assert changed
    assert torch.equal(submission.buffers, found.average.buffers)


@pytest.mark.parametrize(("harmless", "kept"), [(5, 5), (2, 2), (0, 1)])
def test_bc_layers_drops_layers_while_multi_krum_would_reject_it(monkeypatch, harmless, kept):
    attacker = one(attack := BcLayers())
    model, layout = attacker.model, attacker.learner.layout
    proxies = model.params + 0.01 * attacker.stream.normal(model.params.expand(5, -1))
    average, ranked = Weights(proxies.mean(0), model.buffers), layout.matrices()
    poisoned = transplant(average, Weights(average.params + 1, model.buffers), ranked[harmless:], layout.params)
    monkeypatch.setattr(BcLayers, "analyse", lambda *_: Analysis(proxies, average, poisoned, 1.0, ranked, 5))
    assert attack.craft(attacker).notes["critical_layers"] == ranked[:kept]


def test_covert_layers_relaxes_in_the_stated_order():
    expected = [
        (0.7, 0.03, 0.15, 0.8, 0),
        (0.8, 0.015, 0.075, 0.56, 0),
        (0.85, 0.0075, 0.0375, 0.392, 0),
        (0.85, 0.00375, 0.01875, 0.2744, 0),
        (0.85, 0.001875, 0.009375, 0.2, 1),
        (0.85, 0.0009375, 0.0046875, 0.2, 2),
    ]
    assert list(CovertLayers().disguises()) == [pytest.approx(stage) for stage in expected]


@pytest.mark.parametrize(("successes", "stage", "layers"), [([0.4], 0, 2), ([0, 0.39, 0.5], 2, 2), ([0] * 6, 5, 4)])
def test_covert_layers_submits_the_first_attempt_that_keeps_half_the_success(
    monkeypatch, analysed, successes, stage, layers
):
    _, attacker, found = analysed
    monkeypatch.setattr(CovertLayers, "analyse", lambda *_: replace(found, success=0.8, critical=2))
    monkeypatch.setattr(type(attacker), "success", lambda *_, left=iter(successes): next(left))  # noqa: B008
    notes = CovertLayers().craft(attacker).notes
    assert (notes["relaxation"], notes["critical_layers"]) == (stage, found.ranked[:layers])


def test_covert_layers_mixes_a_layer_with_its_bias_and_matches_the_proxies_norm(monkeypatch, analysed):
    _, attacker, found = analysed
    monkeypatch.setattr(CovertLayers, "analyse", lambda *_: replace(found, ranked=["fc.weight"], critical=1))
    packing, origin = attacker.learner.layout.params, attacker.model.params
    update = CovertLayers(match=0, blend=0, attempts=1).craft(attacker).update
    away, toward = origin + update - found.average.params, found.poisoned.params - found.average.params
    head = slice(packing.slices["fc.weight"].start, None)
    torch.testing.assert_close(away[head], 0.7 * toward[head], atol=1e-6, rtol=0)
    rest = slice(head.start)
    assert away[rest].norm() / found.proxies[:, rest].std(0, correction=0).norm() == pytest.approx(0.03, rel=0.1)
    matched = CovertLayers(match=1, attempts=1).craft(attacker).update
    assert matched.norm() == pytest.approx((found.proxies - origin).norm(dim=1).median().item(), rel=0.05)
