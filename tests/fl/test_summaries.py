"""What a defense or an observer measures of one update is computed by the job that made it."""

from dataclasses import replace
from itertools import count

import pytest
import torch

from attacks.badnets import BadNets
from fl.attack import Attack, NoAttack, Submission
from fl.combine import weighted_step
from fl.defense import Defense, Verdict
from fl.defenses.fedavg import FedAvg
from fl.federation.jobs import training_jobs
from fl.federation.loop import fitted_context
from fl.federation.server import Server, first_state
from fl.federation.settings import Federation
from fl.recipes import BenignTraining
from fl.vision.small_cnn import SmallCnn

TINY = Federation(
    dataset="digits", clients=30, clients_per_round=5, init="random", client=BenignTraining(epochs=1, batch_size=32)
)
SUMMARISED = []
"""The peak of each update that has been, in order."""


def peak_of(update):
    SUMMARISED.append(update.abs().max().item())
    return {"peak": update.abs().max()}


class Peaks(Defense):
    def summarise_update(self, update, layout):
        summary = peak_of(update)
        update.zero_()  # it is a copy
        return summary

    def seen(self, round):
        return round

    def aggregate(self, round, state):
        round = self.seen(round)
        peaks = round.summaries(self.summarise_update)["peak"]
        assert torch.equal(peaks, round.updates.abs().amax(1)) and peaks.all()
        return Verdict(weighted_step(round, round.samples))


class PeakLog:
    def summarise_update(self, update, layout):
        return peak_of(update)

    def columns(self, round, state):
        return round.summaries(self.summarise_update)

    def note_change(self, applied, state):
        pass


def one_round(defense, attack=None, observer=None):
    """Its record, and how many updates were summarised by the jobs and by the server."""
    context = fitted_context(TINY, SmallCnn(width=2), attack or NoAttack(), defense)
    learner = context.new_learner(torch.device("cpu"))
    server = Server(context, learner.network, first_state(context, learner.network, None, None), observer)
    SUMMARISED.clear()
    results = [job.run(context, learner, server.broadcast().copy()) for job in training_jobs(context, 1, 2)]
    by_jobs = len(SUMMARISED)
    return server.step(results), (by_jobs, len(SUMMARISED) - by_jobs)


def test_the_jobs_summarise_every_update_and_the_server_none_and_the_model_is_the_same():
    record, calls = one_round(Peaks(), BadNets(pool=4, epochs=1), PeakLog())
    assert calls == (10, 0)
    assert record.weights_hash == one_round(FedAvg(), BadNets(pool=4, epochs=1))[0].weights_hash


class Forger(Attack):
    def craft(self, attacker):
        submission = Submission(torch.full_like(attacker.model.params, 7), attacker.model.buffers, {"peak": 0.0})
        object.__setattr__(submission, "summaries", {"logging": {"peak": torch.zeros(()).numpy()}})
        return submission


def test_an_attackers_summary_is_that_of_its_update_whatever_else_it_sends():
    record, _ = one_round(FedAvg(), Forger(pool=4), PeakLog())
    peaks = zip(record.updates, record.observed["peak"], strict=True)
    assert [peak for update, peak in peaks if update.malicious] == [7]


class Spoiler(Attack):
    part: str = "update"

    def craft(self, attacker):
        submission = Submission(torch.ones_like(attacker.model.params), attacker.model.buffers.clone())
        getattr(submission, self.part)[3] = torch.nan
        return submission


@pytest.mark.parametrize(("part", "budget"), [("update", 2), ("buffers", 2), ("update", 5)])
def test_an_update_that_is_not_finite_is_rejected_without_a_summary(part, budget):
    record, calls = one_round(Peaks(), Spoiler(part=part, budget=budget, pool=5), PeakLog())
    assert calls == (2 * (5 - budget), 0)
    assert [update.reason for update in record.updates] == [
        "non-finite" if update.malicious else None for update in record.updates
    ]
    unlogged = [peak is None for peak in record.observed.get("peak", [None] * 5)]
    assert unlogged == [update.malicious for update in record.updates]


def in_place(round):
    round.updates[1].mul_(2)
    return round


@pytest.mark.parametrize(
    ("alter", "by_server"),
    [
        (lambda round: round.take(torch.tensor([3, 0, 1])), 0),
        (lambda round: replace(round, updates=2 * round.updates), 5),
        (in_place, 5),
        (lambda round: in_place(round).take(torch.tensor([1, 2])), 2),
    ],
)
def test_summaries_follow_what_a_defense_does_to_the_round(alter, by_server):
    class Altering(Peaks):
        def seen(self, round):
            return alter(round)

    assert one_round(Altering())[1] == (5, by_server)


def test_a_defense_within_another_gets_its_own_summaries():
    class Outer(Defense):
        def summarise_update(self, update, layout):
            return {"peak": torch.zeros(())}

        def aggregate(self, round, state):
            return Peaks().aggregate(round, state)

    assert one_round(Outer())[1] == (0, 5)


def test_a_summarys_time_is_booked_to_whom_it_serves(monkeypatch):
    # A clock on which a summary takes a second, and all else next to nothing.
    ticks = count()
    monkeypatch.setattr("time.perf_counter", lambda: len(SUMMARISED) + 1e-6 * next(ticks))
    attack = BadNets(pool=4, epochs=1)
    defended, observed = one_round(Peaks(), attack)[0], one_round(FedAvg(), attack, PeakLog())[0]
    assert defended.seconds == pytest.approx({"train": 0, "attack": 0, "defense": 5, "logging": 0}, abs=0.01)
    assert observed.seconds == pytest.approx({"train": 0, "attack": 0, "defense": 0, "logging": 5}, abs=0.01)
