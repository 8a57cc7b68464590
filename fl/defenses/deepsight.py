"""DeepSight (Rieger et al., NDSS 2022)."""

import torch
from pydantic import Field
from torch import Tensor

from fl.clustering import hdbscan
from fl.combine import clipped_step, cosines, median, norms
from fl.defense import Defense, Round, Verdict
from fl.packing import State
from fl.weights import Weights


def neups(rows: Tensor, biases: Tensor) -> Tensor:
    """Normalised update energies, `[clients, classes]`, from the head's update."""
    squares = (biases.abs() + rows.abs().sum(2)).square()
    return squares / squares.sum(1, keepdim=True).clamp(min=1e-300)


def suspects(energies: Tensor) -> Tensor:
    """Clients whose energy lies on few classes."""
    counts = (energies > max(0.01, 1 / energies.shape[1]) * energies.amax(1, keepdim=True)).sum(1).double()
    return counts <= median(counts) / 2


def _apart(distances: Tensor) -> Tensor:
    """1 for each pair of clients that share no cluster."""
    labels = hdbscan(distances, 2)
    return ((labels[:, None] != labels) | (labels < 0)).double().fill_diagonal_(0)


class DeepSight(Defense):
    """Clusters clients by what their models learned, drops the clusters with many suspects, and clips the rest."""

    images: int = Field(256, ge=1)
    """Images of noise for each of the three seeds. Its authors use 20,000."""

    needs_model = True
    needs_head = True

    def _output_ratios(self, round: Round, seed: int) -> Tensor:
        assert round.model and round.respond
        (params, buffers), stream = round.model, round.stream.sub("noise", seed)
        models = [round.model, *(Weights(params + update, buffers) for update in round.updates)]
        base, *others = (round.respond(model, stream, self.images).double().log_softmax(1) for model in models)
        return (torch.stack(others) - base).nan_to_num(0).clamp(max=100).exp().mean(1)

    def aggregate(self, round: Round, state: State) -> Verdict:
        packing, head = round.layout.params, round.layout.head
        rows, bias = packing.rows(round.updates, head).double(), head.removesuffix("weight") + "bias"
        biases = (
            packing.view(round.updates, bias).double() if bias in packing.shapes else rows.new_zeros(rows.shape[:2])
        )
        suspect = suspects(energies := neups(rows, biases))
        ratios = [self._output_ratios(round, seed) for seed in range(3)]
        by_output = sum(_apart(torch.cdist(ratio, ratio)) for ratio in ratios) / 3
        labels = hdbscan((_apart(torch.cdist(energies, energies)) + _apart(1 - cosines(biases)) + by_output) / 3, 2)
        together = ((labels[:, None] == labels) & (labels >= 0)).fill_diagonal_(True)
        accepted = 3 * (together & suspect).sum(1) < together.sum(1)
        step = clipped_step(round, accepted, median(norms(round.updates))) if accepted.any() else None
        return Verdict(step, accepted, columns={"suspect": suspect})
