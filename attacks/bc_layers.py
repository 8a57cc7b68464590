"""BC-Layers (Zhuang et al., ICLR 2024)."""

import torch
from pydantic import Field
from torch import Tensor

from attacks.critical_layers import CriticalLayerAttack, transplant
from fl.attack import Attacker, Submission
from fl.combine import squared_distances
from fl.defenses.multi_krum import krum_order

_KRUM_ATTACKERS = 2
_KRUM_KEEPS = 2
"""With `_KRUM_ATTACKERS`, the settings of the Multi-Krum that the attacker simulates."""


class BcLayers(CriticalLayerAttack):
    """Poisons only the backdoor-critical layers of an otherwise clean model."""

    mix: float = Field(1.0, gt=0)
    """Lambda: the poisoned model's weight in the critical layers."""

    def craft(self, attacker: Attacker) -> Submission:
        found = self.analyse(attacker)
        packing = attacker.learner.layout.params
        for count in range(found.critical, 0, -1):
            layers = found.ranked[:count]
            candidate = transplant(found.average, found.poisoned, layers, packing, share=self.mix)
            if _passes_multi_krum(candidate.params, found.proxies, attacker.model.params):
                break
        return attacker.submit(candidate, critical_layers=layers, found=found.critical, poisoned_success=found.success)


def _passes_multi_krum(candidate: Tensor, proxies: Tensor, global_params: Tensor) -> bool:
    """Whether it would keep the candidate in a round whose other clients are the proxies."""
    updates = torch.cat([proxies, candidate[None]]) - global_params
    kept = krum_order(squared_distances(updates.cpu()), f=_KRUM_ATTACKERS)[:_KRUM_KEEPS]
    candidate_row = len(proxies)
    return candidate_row in kept
