"""The robust learning rate (Ozdayi et al., AAAI 2021)."""

from typing import Self

from pydantic import Field

from fl.combine import sign_sums, weighted_step
from fl.defense import Defense, Round, Step, Verdict
from fl.packing import State
from fl.settings import Setup


def _default_theta(clients: int) -> int:
    return max(1, round(0.4 * clients))


class Rlr(Defense):
    """The weighted mean, reversed in each coordinate on whose sign too few clients agree."""

    theta: int | None = Field(None, ge=1)
    """The least size of a coordinate's sum of signs. Unset: 4 for every 10 clients a round."""

    selective = False

    def fit(self, setup: Setup) -> Self:
        if self.theta and self.theta > setup.clients_per_round:
            raise ValueError(f"theta is {self.theta}, but there are only {setup.clients_per_round} clients a round")
        return self.model_copy(update={"theta": self.theta or _default_theta(setup.clients_per_round)})

    def aggregate(self, round: Round, state: State) -> Verdict:
        update, buffers = weighted_step(round, round.samples)
        theta = self.theta or _default_theta(len(round))
        agreed = sign_sums(round.updates).abs() >= theta
        return Verdict(Step(update.where(agreed, -update), buffers))
