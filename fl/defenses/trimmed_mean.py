"""The coordinate-wise trimmed mean (Yin et al., ICML 2018)."""

from pydantic import Field

from fl.combine import trimmed_step
from fl.defense import Defense, Round, Verdict
from fl.packing import State


class TrimmedMean(Defense):
    """For each coordinate, the unweighted mean without its extremes."""

    trim: float = Field(0.2, ge=0, lt=0.5)
    """Share of the values, rounded down, that is dropped from each end."""

    selective = False

    def aggregate(self, round: Round, state: State) -> Verdict:
        return Verdict(trimmed_step(round, self.trim), policy="trimmed-mean")
