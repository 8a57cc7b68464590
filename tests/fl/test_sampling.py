from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from attacks.badnets import BadNets
from attacks.dba import Dba
from fl.attack import NoAttack
from fl.data.partition import dirichlet_shares, partition
from fl.federation.schedule import attacker_pool, participants
from fl.randomness import Stream

LABELS = np.arange(1000) % 10
seeds = st.integers(0, 2**32)


@given(seeds, st.integers(1, 1000), st.sampled_from([1e-6, 0.01, 0.9, 1e6]))
@example(0, 100, 0.01)
@example(0, 1000, 0.01)
def test_every_sample_is_used_once_and_no_client_is_empty(seed, clients, alpha):
    shares = dirichlet_shares(LABELS, clients, alpha, np.random.default_rng(seed))
    assert sorted(np.concatenate(shares)) == list(range(1000))
    assert len(shares) == clients
    assert min(map(len, shares)) >= 1


def test_a_smaller_alpha_gives_clients_fewer_classes():
    def largest_class(alpha):
        shares = dirichlet_shares(LABELS, 10, alpha, np.random.default_rng(0))
        return np.mean([np.bincount(LABELS[share]).max() / len(share) for share in shares])

    assert largest_class(0.01) > 0.6 > largest_class(0.9) > 0.15 > largest_class(1e6)


def test_a_client_with_an_owner_trains_on_four_fifths_of_one_owners_samples():
    owners = np.arange(1000) % 20
    clients, spare = partition(LABELS, owners, 5, None, seed=0)
    assert [(len(samples), len(set(owners[samples]))) for samples in clients] == [(40, 1)] * 5
    assert len({*spare, *np.concatenate(clients)}) == 250
    assert set(owners[spare]) != set(owners[partition(LABELS, owners, 5, None, seed=1).spare])


@given(seeds, st.integers(1, 10), st.integers(1, 30))
def test_the_window_has_exactly_the_budget_and_outside_it_the_attack_changes_nothing(seed, budget, round):
    attack, world = BadNets(budget=budget, start=10, stop=20), Stream.of(seed)
    pool, drawn = attacker_pool(attack, 100, world), participants(attack, 100, 10, round, world)
    assert len(drawn) == 10
    assert list(drawn) == sorted(drawn)
    if 10 <= round <= 20:
        assert {client: pool.index(client) for client in drawn if client in pool} == {
            client: rank for client, rank in drawn.items() if rank is not None
        }
        assert len(set(drawn) & set(pool)) == budget
    else:
        assert drawn == participants(NoAttack(), 100, 10, round, world)


def test_clients_are_drawn_evenly():
    counts = Counter(c for round in range(1000) for c in participants(NoAttack(), 20, 10, round, Stream.of(0)))
    assert sorted(counts.values()) == pytest.approx([500] * 20, abs=60)


@pytest.mark.parametrize(
    ("attack", "turns"),
    [
        (Dba(budget=3, pool=(7, 5, 3, 1)), [[3, 5, 7], [1, 5, 7], [1, 3, 7], [1, 3, 5]]),
        (Dba(budget=1, pool=(7, 5, 3, 1), single_shot=True), [[7], [], [5], [], [3], [], [1], [], []]),
    ],
)
def test_dbas_attackers_take_turns(attack, turns):
    rounds = (participants(attack, 100, 10, round, Stream.of(0)) for round in range(1, len(turns) + 1))
    assert [[client for client, rank in drawn.items() if rank is not None] for drawn in rounds] == turns
