"""FLAME (Nguyen et al., USENIX Security 2022)."""

from typing import Literal

import torch
from pydantic import Field

from fl.clustering import hdbscan
from fl.combine import clipped_step, cosines, median, norms
from fl.defense import Defense, Round, Verdict
from fl.packing import State
from fl.settings import Named


class Flame(Defense):
    """Keeps the majority cluster by direction, clips it to the median norm, and adds noise."""

    cluster: Named[Literal["updates", "models"]] = "updates"
    """Whose cosine distances are clustered."""
    noise: float = Field(0.001, ge=0)
    """Standard deviation of the noise, as a share of the median norm."""

    needs_model = True

    def aggregate(self, round: Round, state: State) -> Verdict:
        assert round.model
        points = round.updates if self.cluster == "updates" else round.updates.double() + round.model.params
        # A cluster holds a majority, so there is at most one.
        members = hdbscan(1 - cosines(points), len(round) // 2 + 1) >= 0
        accepted = members if members.any() else torch.ones_like(members)
        step = clipped_step(round, accepted, bound := median(norms(round.updates)), self.noise)
        return Verdict(step, accepted, events=[] if members.any() else ["no_cluster"], columns={"clip_bound": bound})
