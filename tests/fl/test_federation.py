"""The plain loop, and what a federation does whoever runs it."""

import subprocess
import sys
from itertools import pairwise

import pytest
import torch

from attacks.a3fl import A3fl
from attacks.badnets import BadNets
from attacks.threedfed import ThreeDFed
from fedmast import FedMast
from fedmast.observer import FeatureLog
from fedmast.plus.defense import FedMastPlus
from fl.attack import Attack, NoAttack
from fl.combine import weighted_step
from fl.defense import Defense, Step, Verdict
from fl.defenses.fedavg import FedAvg
from fl.federation.jobs import training_jobs
from fl.federation.loop import federate, fitted_context
from fl.federation.optimiser import ServerOptimiser
from fl.federation.server import Server, first_state
from fl.federation.settings import Federation
from fl.recipes import BenignTraining, Pretraining
from fl.vision.resnet import TinyResNet18
from fl.vision.small_cnn import SmallCnn
from fl.vision.triggers import Patch
from tests.support import rows, run_grid

TINY = Federation(
    dataset="digits",
    clients=30,
    clients_per_round=6,
    rounds=4,
    client=BenignTraining(epochs=1, lr=0.005, batch_size=32),
    pretrain=Pretraining(epochs=2),
)


def outcomes(attack=None, defense=None, observer=None, **settings):
    federation = TINY.model_copy(update=settings)
    return list(federate(federation, SmallCnn(), attack or NoAttack(), defense or FedAvg(), observer=observer))


def hashes(found):
    return [outcome.record.weights_hash for outcome in found]


def test_the_plain_loop_gives_the_hashes_and_measures_of_the_command(tmp_path):
    grid = "[matrix]\nattack = '3dfed'\n'defense.fedmast.history' = 'frozen'\n'defense.fedmast.history_rounds' = 14"
    run_grid(tmp_path, grid)
    (stored,) = rows(tmp_path / "results", "rounds").values()
    found = list(federate(TINY, TinyResNet18(width=4), ThreeDFed(pool=4, start=1), FedMast(history_rounds=14)))
    assert [(o.record.weights_hash, o.measures.mta, o.measures.asr) for o in found] == [
        (row["weights_hash"], row["mta"], row["asr"]) for row in stored
    ]


def test_the_plain_loop_needs_nothing_outside_fl():
    script = """
import sys
from fl.attack import NoAttack
from fl.defenses.fedavg import FedAvg
from fl.federation.loop import federate
from fl.federation.settings import Federation
from fl.vision.small_cnn import SmallCnn

federation = Federation(dataset="digits", rounds=1, init="random")
print(len(list(federate(federation, SmallCnn(width=2), NoAttack(), FedAvg()))))
print({"ray", "orchestrator", "grids", "fedmast", "attacks"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2\nset()\n"


def test_several_clients_in_a_job_give_what_each_gives_alone():
    context = fitted_context(TINY.model_copy(update={"init": "random"}), SmallCnn(), BadNets(pool=4), FedAvg())
    learner, found = context.new_learner(torch.device("cpu")), []
    for clients_per_job in (1, 3, 6):
        server = Server(context, learner.network, first_state(context, learner.network, None, None))
        jobs = training_jobs(context, 1, clients_per_job)
        found.append((len(jobs), server.step([job.run(context, learner, server.broadcast()) for job in jobs])))
    assert [count for count, _ in found] == [6, 4, 3]
    assert len({record.weights_hash for _, record in found}) == 1


def test_fewer_evaluations_and_an_observer_change_no_weights():
    every, sparse = outcomes(rounds=5), outcomes(rounds=5, evaluate_every=2, observer=FeatureLog())
    assert hashes(sparse) == hashes(every)
    assert [outcome.record.round for outcome in sparse if outcome.measures] == [0, 2, 4, 5]
    assert all(o.measures.mta == every[o.record.round].measures.mta for o in sparse if o.measures)
    assert (len(sparse[1].record.observed), every[1].record.observed) == (32, {})


class Constant(Defense):
    def aggregate(self, round, state):
        return Verdict(None if round.number == 2 else Step(torch.full_like(round.updates[0], 0.01), round.buffers[0]))


@pytest.mark.parametrize(
    ("optimiser", "changes"),
    [
        (ServerOptimiser(lr=0.5), [0.005, 0, 0.005]),
        (ServerOptimiser(momentum=0.5), [0.01, 0, 0.015]),
        # The means are 0.001 and 0.0019, and the mean squares 1e-6 and 1.99e-6.
        (ServerOptimiser(optimizer="adam", lr=0.1), [0.05, 0, 0.1 * 0.0019 / (1.99e-6**0.5 + 0.001)]),
    ],
)
def test_the_servers_optimiser_acts_on_the_defenses_step_and_rests_when_the_model_is_kept(optimiser, changes):
    models = [outcome.model.params for outcome in outcomes(defense=Constant(), server=optimiser, rounds=3)]
    found = [float((after - before).mean()) for before, after in pairwise(models)]
    assert found == pytest.approx(changes, rel=1e-4)


class Witness(Defense):
    """Tells what it saw, and accepts what ids would tell it to if they gave attackers away."""

    def aggregate(self, round, state):
        columns = {"seen": round.clients, "row": list(range(len(round))), "claimed": round.samples}
        return Verdict(weighted_step(round, round.samples), torch.tensor(round.clients) < 30, columns=columns)


class Idle(Attack):
    def craft(self, attacker):
        return attacker.submit(attacker.model)


@pytest.mark.parametrize("threat", [{"sybils": 60}, {"reset_after": 1}])
def test_neither_an_ids_value_nor_its_order_tells_who_attacks_and_results_name_the_true_client(threat):
    attack = Idle(budget=3, pool=(4, 9, 17, 25), **threat)
    runs = [outcomes(attack, Witness(), rounds=6, init="random", seed=seed)[1:] for seed in range(10)]
    records = [outcome.record for run in runs for outcome in run]
    updates = [update for record in records for update in record.updates]
    seen, places = ([value for record in records for value in record.columns[name]] for name in ("seen", "row"))
    assert [update.alias for update in updates] == seen
    assert len({update.accepted for update in updates}) == 1

    malicious = torch.tensor([update.malicious for update in updates])
    for values in (torch.tensor(seen), torch.tensor(places)):
        assert abs((values[malicious, None] - values[~malicious]).sign().double().mean()) < 0.2
    claimed = torch.tensor([value for record in records for value in record.columns["claimed"]])
    assert claimed[malicious].view(-1, 3).diff().any(1).double().mean() > 0.9  # equal counts would show them too
    attackers = {update.client for update in updates if update.malicious}
    assert attackers == ({4} if "sybils" in threat else {4, 9, 17, 25})
    honest = {(update.client, update.alias) for update in updates[:36] if not update.malicious}
    assert len(honest) == len(dict(honest))


def test_a_history_still_knows_the_honest_clients_under_their_hidden_ids():
    def distances(**threat):
        attack = Idle(pool=4, start=2, **threat)
        record = outcomes(attack, FedMastPlus(history_rounds=20), rounds=2)[1].record
        return dict(zip((update.client for update in record.updates), record.columns["distance"], strict=True))

    assert distances(sybils=5) == pytest.approx(distances(), rel=1e-6)


class Faint(Patch):
    def stamp(self, pixels):
        return pixels.lerp(super().stamp(pixels), self.opacity)


class Blends(BadNets):
    opacity: float

    def patch(self, data, rank=None):
        faint = Faint(*super().patch(data, rank))
        faint.opacity = torch.tensor(self.opacity)
        return faint


def test_a_subclass_of_the_patch_is_the_trigger_that_is_trained_and_measured():
    settings = {"pool": 4, "budget": 3, "lr": 0.05}
    full, invisible = (outcomes(Blends(opacity=opacity, **settings)) for opacity in (1.0, 0.0))
    plain = outcomes(BadNets(**settings))
    assert (hashes(full), full[-1].measures.asr) == (hashes(plain), plain[-1].measures.asr)
    assert hashes(invisible)[1] != hashes(plain)[1]
    # Covered whole, all images get one class. Only the subclass leaves them as they are.
    whole = {"trigger": {"size": 8}, "pool": 4}
    assert outcomes(BadNets(**whole), rounds=1)[0].measures.asr in (0, 1)
    assert outcomes(Blends(opacity=0.0, **whole), rounds=1)[0].measures.asr == invisible[0].measures.asr


class KeepsFromRoundThree(FedAvg):
    def aggregate(self, round, state):
        return super().aggregate(round, state) if round.number < 3 else Verdict(None)


def test_the_floor_of_a_changing_trigger_is_that_trigger_on_the_model_before_the_attack():
    attack = A3fl(pool=4, start=3, trigger_epochs=10, trigger_step=0.2, lr=0.05, epochs=4)
    kept, attacked = outcomes(attack, KeepsFromRoundThree()), outcomes(attack)
    assert [o.measures.asr_floor for o in kept] == [None] * 3 + [o.measures.asr for o in kept[3:]]
    assert attacked[3].measures.asr_floor == kept[3].measures.asr
    assert attacked[4].measures.asr_floor is not None
    assert {outcome.measures.asr_floor for outcome in outcomes(BadNets(pool=4))} == {None}


class Noisy(Patch):
    def stamp(self, pixels):
        return pixels + torch.randn_like(pixels)


class StampsNoise(NoAttack):
    def patch(self, data, rank=None):
        return Noisy(*super().patch(data, rank))


def test_a_trigger_that_draws_from_torch_is_measured_alike_whatever_ran_before():
    found = []
    for earlier_seed in (1, 2):
        torch.manual_seed(earlier_seed)
        found.append([o.measures.asr for o in outcomes(StampsNoise(), init="random", rounds=2)])
    assert found[0] == found[1]


def test_a3fl_refuses_a_trigger_without_pixels_before_any_training():
    class Darkens:
        target = 0

        def to(self, device):
            return self

        def stamp(self, pixels):
            return pixels / 2

    class Mine(A3fl):
        def patch(self, data, rank=None):
            return Darkens()

    with pytest.raises(ValueError, match="A3FL optimises the pixels of a Patch, and a Darkens is none"):
        outcomes(Mine(pool=4))


class Crops(Patch):
    def stamp(self, pixels):
        return pixels[..., 1:]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda patch: Crops(*patch), r"turns inputs of \(1, 8, 8\) into \(1, 8, 7\)"),
        (lambda patch: patch._replace(mask=torch.ones(32, 32, dtype=torch.bool)), "cannot be stamped: RuntimeError"),
        (lambda patch: patch._replace(target=10), "target is 10"),
    ],
)
def test_a_trigger_that_does_not_fit_the_data_is_refused_before_any_training(make, message):
    class Misfit(BadNets):
        def patch(self, data, rank=None):
            return make(super().patch(data, rank))

    with pytest.raises(ValueError, match=message):
        outcomes(Misfit())
