"""An attacker that knows FedMAST's method and running state, and shapes its update to pass."""

from functools import partial

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from attacks.common import Epochs, Poison, Rate, clip, honest_model
from fedmast import robust
from fedmast.columns import BANK
from fedmast.extraction import measure
from fl.attack import Attacker, Budget, Insider, Submission
from fl.packing import State
from fl.weights import Layout


class Ideal:
    """What an honest update's features look like, as far as the attackers can tell."""

    def __init__(self, proxies: Tensor, last_update: Tensor | None, count: int, layout: Layout, defense: State) -> None:
        history = defense.get("history") if isinstance(defense.get("history"), dict) else None
        baseline, raw = (history.get("baseline"), history.get("raw")) if history else (None, None)
        guess = proxies.mean(0) if last_update is None else last_update.cpu()
        self.baseline = (guess if baseline is None else torch.from_numpy(baseline)).double()
        self.proxies, self.layout, self.count = proxies.double(), layout, max(2, count)
        rest = [torch.cat([self.proxies[:row], self.proxies[row + 1 :]]) for row in range(len(proxies))]
        table = torch.stack(list(map(self._features, self.proxies, rest))).nan_to_num().numpy()
        centre, spread = robust.median(table), np.maximum(robust.mad(table), table.std(0))
        if raw is not None:
            known = np.flatnonzero(~np.isnan(raw[0]))
            centre[: len(BANK)][known], spread[: len(BANK)][known] = raw[:, known]
        self.centre, self.spread = torch.from_numpy(centre), torch.from_numpy(spread).clamp(min=1e-9)

    def _features(self, update: Tensor, others: Tensor) -> Tensor:
        # Honest updates are nearly orthogonal, so the sum of more of them grows with the root of their count.
        mean = (update + others.sum(0) * ((self.count - 1) / len(others)) ** 0.5) / self.count
        return measure(update[None], mean, self.count, self.baseline, self.layout)[0]

    def deviations(self, update: Tensor) -> Tensor:
        """In spreads, for each feature, in a round whose other clients are like the proxies."""
        return ((self._features(update, self.proxies) - self.centre) / self.spread).nan_to_num(0, 0, 0)


class WhiteBox(Insider):
    """Trains a backdoor at an honest norm, then optimises its 32 features toward FedMAST's own statistics."""

    budget: Budget = 3
    epochs: Epochs = 6
    lr: Rate = 0.02
    poison: Poison = 20 / 64
    proxies: int = Field(6, ge=3)
    """Honest updates, on the pool's data, that stand in for the round's other clients."""
    steps: int = Field(15, ge=0)
    """Steps of gradient descent on the update."""
    step_size: float = Field(0.05, gt=0)
    """Length of the first step, as a share of the update's."""
    tolerance: float = Field(1.0, ge=0)
    """Spreads by which a feature may deviate at no cost."""
    keep: float = Field(3.0, ge=0)
    """Weight of the update's length along the backdoor, against the features' deviations."""

    needs_head = True

    def effort(self) -> float:
        return self.epochs + self.proxies + self.steps / 4

    def craft(self, attackers: list[Attacker], state: State) -> list[Submission]:
        leader = attackers[0]
        assert leader.defense_state is not None
        honest = [honest_model(leader, f"proxy {member}", member) for member in range(self.proxies)]
        proxies = torch.stack([model.params - leader.model.params for model in honest]).cpu()
        ideal = Ideal(
            proxies, leader.last_update, leader.clients_per_round, leader.learner.layout, leader.defense_state
        )
        return [self._one(attacker, ideal) for attacker in attackers]

    def _one(self, attacker: Attacker, ideal: Ideal) -> Submission:
        honest, norm = honest_model(attacker), ideal.centre[BANK.index("norm")].item()
        trained = attacker.train(
            attacker.recipe(self.epochs, self.lr, poison=self.poison, project=partial(clip, bound=norm))
        )
        backdoor = (trained.params - attacker.model.params).cpu().double()
        update = self.disguise(backdoor, ideal)
        notes = {"worst_deviation": ideal.deviations(update).abs().max().item()}
        notes["along_backdoor"] = torch.cosine_similarity(update, backdoor, 0).item()
        return Submission(update, honest.buffers, notes)

    def disguise(self, backdoor: Tensor, ideal: Ideal) -> Tensor:
        update, length = backdoor, backdoor.norm().clamp(min=1e-12)
        velocity = torch.zeros_like(update)
        for step in range(self.steps):
            excess = (ideal.deviations(update := update.clone().requires_grad_()).abs() - self.tolerance).relu()
            loss = torch.nn.functional.huber_loss(excess, torch.zeros_like(excess), reduction="sum")
            slope = torch.autograd.grad(loss - self.keep * update @ backdoor / length**2, update)[0].nan_to_num(0, 0, 0)
            # The features' slopes differ by orders of magnitude, so only the direction counts.
            velocity = 0.7 * velocity + slope / slope.norm().clamp(min=1e-300)
            update = update.detach() - self.step_size * (1 - step / self.steps) * length * velocity
        return update
