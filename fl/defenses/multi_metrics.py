"""Multi-metrics (Huang et al., ICCV 2023)."""

import torch
from pydantic import Field

from fl.combine import chosen, cosines, manhattan_distances, norms, weighted_step
from fl.defense import Defense, Round, Verdict
from fl.packing import State


class MultiMetrics(Defense):
    """Keeps the models that are nearest to the others by three distances, whitened together."""

    keep: float = Field(0.3, gt=0, le=1)
    """Share of the clients that is averaged, and at least one."""

    needs_model = True

    def aggregate(self, round: Round, state: State) -> Verdict:
        assert round.model
        models = round.updates.double() + round.model.params
        lengths = norms(models)
        pairs = [(1 - cosines(models)).square(), manhattan_distances(models), (lengths[:, None] - lengths).abs()]
        sums = torch.stack([distances.sum(1) for distances in pairs], 1)
        # The three differ by ten orders of magnitude. Scaling each changes no score, and keeps the inverse sound.
        spread = sums.std(0, correction=0)
        sums = (sums / spread).where(spread > 1e-9 * sums.mean(0), 0)
        scores = (sums @ torch.linalg.pinv(sums.T.cov(correction=0), rtol=1e-12, hermitian=True) * sums).sum(1)
        accepted = chosen(scores.argsort(stable=True)[: max(1, int(self.keep * len(round) + 1e-9))], len(round))
        return Verdict(weighted_step(round, round.samples * accepted), accepted, columns={"distance": scores})
