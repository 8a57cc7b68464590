"""FoolsGold (Fung et al., RAID 2020)."""

import torch
from torch import Tensor

from fl.combine import cosines, weighted_step
from fl.defense import Defense, Round, Verdict
from fl.packing import State


def trust(sums: Tensor) -> Tensor:
    """Each client's weight, from 0 to 1, by how like another's its running sum is."""
    similar = cosines(sums).fill_diagonal_(0)
    nearest = similar.amax(1)
    pardoned = similar * torch.where(nearest[:, None] < nearest, nearest[:, None] / nearest, 1)
    weights = (1 - pardoned.amax(1)).clamp(0, 1)
    # Identical sums leave only rounding errors, which must not be scaled up to full trust.
    if weights.max() < 1e-6:
        return torch.zeros_like(weights)
    return ((weights / weights.max()).clamp(max=0.99).logit() + 0.5).clamp(0, 1)


class FoolsGold(Defense):
    """Turns down the weight of clients whose head updates have long pointed the same way."""

    needs_head = True

    def aggregate(self, round: Round, state: State) -> Verdict:
        heads = torch.cat(
            [round.updates[:, round.layout.params.slices[name]] for name in round.layout.names("head")], 1
        )
        for client, head in zip(map(str, round.clients), heads.double(), strict=True):
            state[client] = state.get(client, 0) + head
        weights = trust(torch.stack([state[str(client)] for client in round.clients]))
        step = weighted_step(round, weights, weights.mean()) if weights.any() else None
        return Verdict(step, weights > 0, columns={"weight": weights})
