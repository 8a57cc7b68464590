"""Bulyan (El Mhamdi et al., ICML 2018)."""

from typing import Self

import torch
from pydantic import Field
from torch import Tensor

from fl.combine import chosen, kth_smallest, median, squared_distances
from fl.defense import Defense, Round, Step, Verdict
from fl.defenses.multi_krum import assumed_attackers, krum_order
from fl.packing import State
from fl.settings import Setup


def mean_near_median(rows: Tensor, count: int) -> Tensor:
    """Of values that are equally far, those of earlier rows count."""
    gaps = (rows - median(rows)).abs_()
    limit = kth_smallest(gaps, count)
    room, total = count - sum((gap < limit).int() for gap in gaps), torch.zeros_like(limit)
    for row, gap in zip(rows, gaps, strict=True):
        tied = (gap == limit) & (room > 0)
        room -= tied.int()
        total += row * (tied | (gap < limit)) / count
    return total


class Bulyan(Defense):
    """Picks `n - 2f` updates by repeated Krum, and averages each coordinate's `n - 4f` values nearest their median."""

    f: int | None = Field(None, ge=0)
    """Attackers assumed; the rule needs `n >= 4f + 3`. Unset: the run's budget, as far as that allows."""

    def fit(self, setup: Setup) -> Self:
        return self.model_copy(update={"f": assumed_attackers(self.f, (setup.clients_per_round - 3) // 4, setup)})

    def aggregate(self, round: Round, state: State) -> Verdict:
        count, distances = len(round), squared_distances(round.updates)
        f = max(0, min(1 if self.f is None else self.f, (count - 3) // 4))
        # The last picks have one neighbour, so the nearest two tie. The better score in the whole round goes first.
        left, picked = krum_order(distances, f).tolist(), list[int]()
        for _ in range(count - 2 * f):
            picked.append(left.pop(int(krum_order(distances[left][:, left], f)[0])))
        rows = round.updates[picked]
        step = Step(mean_near_median(rows, count - 4 * f), round.buffers[picked].mean(0))
        return Verdict(step, chosen(torch.tensor(picked), count), "trimmed-mean")
