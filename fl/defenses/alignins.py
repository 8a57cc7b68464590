"""AlignIns (Xu et al., CVPR 2025)."""

import torch
from pydantic import Field
from torch import Tensor

from fl.combine import clipped_step, cosines_to, median, norms
from fl.defense import Defense, Round, Verdict
from fl.packing import State


def _deviation(scores: Tensor) -> Tensor:
    spread = scores.std(correction=0)
    return (scores - median(scores)).abs() / spread if spread > 1e-12 else torch.zeros_like(scores)


class AlignIns(Defense):
    """Accepts updates that are typical in their signs and in their direction against the global model."""

    top: float = Field(0.3, gt=0, le=1)
    """Share of a client's coordinates, its largest, whose signs count."""
    radius: float = Field(1.0, gt=0)
    """A score must lie within this many standard deviations of the median."""

    needs_model = True

    def aggregate(self, round: Round, state: State) -> Verdict:
        assert round.model
        signs = round.updates.sign()
        largest = round.updates.abs().topk(max(1, int(self.top * signs.shape[1])), sorted=False).indices
        agreement = (signs == signs.sum(0).sign()).gather(1, largest).double().mean(1)
        direction = cosines_to(round.updates, round.model.params)
        accepted = (_deviation(agreement) < self.radius) & (_deviation(direction) < self.radius)
        columns = {"sign_agreement": agreement, "cos_to_model": direction}
        if not accepted.any():
            return Verdict(None, accepted, events=["too_few"], columns=columns)
        step = clipped_step(round, round.samples * accepted, median(norms(round.updates)[accepted]))
        return Verdict(step, accepted, columns=columns)
