"""FedAvg (McMahan et al., AISTATS 2017)."""

from fl.combine import weighted_step
from fl.defense import Defense, Round, Verdict
from fl.packing import State


class FedAvg(Defense):
    """No defense: the mean weighted by sample count."""

    selective = False

    def aggregate(self, round: Round, state: State) -> Verdict:
        return Verdict(weighted_step(round, round.samples))
