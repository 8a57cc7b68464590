"""BC-Layers (Zhuang et al., ICLR 2024)."""

import torch
from pydantic import Field

from attacks.critical_layers import CriticalLayerAttack, transplant
from fl.attack import Attacker, Submission
from fl.combine import squared_distances
from fl.defenses.multi_krum import krum_order


class BcLayers(CriticalLayerAttack):
    """Poisons only the backdoor-critical layers of an otherwise clean model."""

    mix: float = Field(1.0, gt=0)
    """Lambda: the poisoned model's weight in the critical layers."""

    def craft(self, attacker: Attacker) -> Submission:
        found, packing = self.analyse(attacker), attacker.learner.layout.params
        for count in range(found.critical, 0, -1):
            candidate = transplant(found.average, found.poisoned, found.ranked[:count], packing, self.mix)
            updates = torch.cat([found.proxies, candidate.params[None]]) - attacker.model.params
            if len(found.proxies) in krum_order(squared_distances(updates.cpu()), f=2)[:2]:
                break
        return attacker.submit(
            candidate,
            critical_layers=found.ranked[:count],
            found=found.critical,
            poisoned_success=found.success,
        )
