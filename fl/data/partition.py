"""Which training samples each client holds."""

import heapq
from typing import NamedTuple

import numpy as np

from fl.randomness import Stream

TRAIN_SHARE = 0.8


class Partition(NamedTuple):
    clients: list[np.ndarray]
    """For each client, the indices that it trains on: 80% of its share, and at least one."""
    spare: np.ndarray
    """The rest of the shares, on which no client trains."""


def dirichlet_shares(labels: np.ndarray, clients: int, alpha: float, rng: np.random.Generator) -> list[np.ndarray]:
    """Split each class by shares drawn from Dirichlet(`alpha`). Every sample is used once."""
    if clients > len(labels):
        raise ValueError(f"{clients} clients cannot share {len(labels)} samples")
    holder = np.empty(len(labels), np.int64)
    for members in _groups(labels, labels.max() + 1):
        ends = np.rint(rng.dirichlet(np.full(clients, alpha)).cumsum()[:-1] * len(members))
        holder[rng.permutation(members)] = np.searchsorted(ends, np.arange(len(members)), side="right")
    shares = _groups(holder, clients)
    largest = [(-len(share), client) for client, share in enumerate(shares)]
    heapq.heapify(largest)
    for client in [client for client, share in enumerate(shares) if not len(share)]:
        size, donor = largest[0]
        heapq.heapreplace(largest, (size + 1, donor))
        shares[client], shares[donor] = shares[donor][-1:], shares[donor][:-1]
    return shares


def _groups(keys: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(np.argsort(keys, kind="stable"), np.bincount(keys, minlength=count).cumsum()[:-1])


def partition(labels: np.ndarray, owners: np.ndarray | None, clients: int, alpha: float | None, seed: int) -> Partition:
    """By owner if the samples have owners, else by Dirichlet shares."""
    rng = Stream.of(seed, "partition").rng()
    if owners is not None:
        by_owner = _groups(owners, owners.max() + 1)
        shares = [by_owner[owner] for owner in rng.choice(len(by_owner), clients, replace=False)]
    else:
        assert alpha is not None
        shares = dirichlet_shares(labels, clients, alpha, rng)
    parts = [np.split(rng.permutation(share), [max(1, int(TRAIN_SHARE * len(share)))]) for share in shares]
    return Partition([used for used, _ in parts], np.concatenate([rest for _, rest in parts]))
