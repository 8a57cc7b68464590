"""3DFed (Li et al., IEEE S&P 2023)."""

from dataclasses import replace
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from attacks.common import Epochs, Poison, Rate, honest_model, honest_norm
from attacks.threedfed import indicators
from attacks.threedfed.masks import noise_masks
from fl.attack import Attacker, Budget, Coalition, Start, Submission
from fl.packing import State
from fl.settings import Named
from fl.weights import Weights

MOST_DECOYS = 2


def adapt(state: State, fates: list[str]) -> None:
    """Change the masks' weight `a` and the count of decoys by what became of the last submissions."""
    if "noise" in fates:
        return
    accepted = [role for role, fate in zip(state["roles"], fates, strict=True) if fate == "accepted"]
    state["a"] = min(0.99, max(0.01, state["a"] + (-0.05 if "backdoor" in accepted else 0.1)))
    change = -accepted.count("decoy") if accepted else 1
    state["decoys"] = min(MOST_DECOYS, max(0, state["decoys"] + change))


class ThreeDFed(Coalition):
    """A coalition with constrained training, noise masks and decoys, which adapts to what the server accepts."""

    budget: Budget = 3
    start: Start = 30
    epochs: Epochs = 3
    lr: Rate = 0.01
    poison: Poison = 10 / 64
    weight: float = Field(0.3, ge=0, lt=1)
    """The loss is `(1 - weight) * CE + weight * |u|`."""
    max_scale: float = Field(1.0, ge=1)
    """Enlarge the backdoor update toward an honest one's norm, at most this many times."""
    masks: Named[Literal["all", "head"]] = "all"
    """Noise masks cover every parameter, or five non-target rows of the head."""
    decoys: int = Field(1, ge=0, le=MOST_DECOYS)
    """Decoys at the start; feedback changes it."""
    decoy_recipe: Named[Literal["own", "benign"]] = "own"
    """A decoy starts from 2 clean epochs at lr 0.1, or from the benign recipe."""
    kappa: float = Field(1e5, gt=1)
    """How much an indicator's coordinate is enlarged."""
    indicators: Named[Literal["once", "last-conv"]] = "once"
    """Choose indicators once among all coordinates, or each round in the last convolution."""

    needs_head = True

    def effort(self) -> float:
        return (self.epochs + 6) / self.budget

    def craft(self, attackers: list[Attacker], state: State) -> list[Submission]:
        leader = replace(attackers[0], rank=0)
        origin, feedback = leader.model.params, None
        if state:
            changes = origin[state["indicators"]] - torch.tensor(state["before"]).to(origin)
            fates = indicators.read([c / m for c, m in zip(changes.tolist(), state["marks"], strict=True)], self.kappa)
            feedback = [f"{role} {fate}" for role, fate in zip(state["roles"], fates, strict=True)]
            adapt(state, fates)
        else:
            state.update(a=0.5, decoys=self.decoys)
        if "indicators" not in state or self.indicators == "last-conv":
            state["indicators"] = indicators.quiet_coordinates(leader, len(attackers), self._indicator_range(leader))

        decoys = min(state["decoys"], max(0, len(attackers) - 2))
        update, buffers = self._backdoor(leader)
        stream, packing = leader.stream.sub("masks"), leader.learner.layout.params
        masks = noise_masks(update, len(attackers) - decoys, state["a"], packing, stream, self._support(leader))
        parts = [(update + mask, buffers) for mask in masks] + self._decoys(leader, origin + update, decoys)

        state["roles"] = ["backdoor"] * len(masks) + ["decoy"] * decoys
        state["before"] = origin[state["indicators"]].tolist()
        state["marks"] = [
            indicators.implant(part, at, self.kappa) for (part, _), at in zip(parts, state["indicators"], strict=True)
        ]
        notes = {"a": state["a"], "decoys": state["decoys"], "feedback": feedback}
        return [Submission(*part, {"role": role, **notes}) for part, role in zip(parts, state["roles"], strict=True)]

    def _backdoor(self, leader: Attacker) -> tuple[Tensor, Tensor]:
        def loss(entropy: Tensor, update: Tensor) -> Tensor:
            return (1 - self.weight) * entropy + self.weight * update.norm()

        trained = leader.train(leader.recipe(self.epochs, self.lr, poison=self.poison, loss=loss))
        update = trained.params - leader.model.params
        if self.max_scale > 1:
            update *= (honest_norm(leader) / update.norm().clamp(min=1e-12)).clamp(1, self.max_scale)
        return update, trained.buffers

    def _indicator_range(self, leader: Attacker) -> slice:
        packing = leader.learner.layout.params
        convolutions = [name for name, shape in packing.shapes.items() if len(shape) == 4]
        return packing.slices[convolutions[-1]] if self.indicators == "last-conv" and convolutions else slice(None)

    def _support(self, leader: Attacker) -> Tensor | None:
        if self.masks == "all":
            return None
        layout, support = leader.learner.layout, torch.zeros_like(leader.model.params)
        head = layout.params.rows(support, layout.head)
        order = leader.stream.sub("mask rows").rng().permutation(len(head))
        head[order[order != leader.patch.target][:5].tolist()] = 1
        return support

    def _decoys(self, leader: Attacker, backdoor: Tensor, count: int) -> list[tuple[Tensor, Tensor]]:
        if not count:
            return []
        own = self.decoy_recipe == "own"
        clean = leader.train(leader.recipe(2, 0.1), "clean") if own else honest_model(leader, "clean")
        batches = leader.learner.batches(leader.samples, leader.recipe(1, 0), leader.stream.sub("clean loss"))
        losses = [F.cross_entropy(leader.learner.predict(clean, x), y, reduction="sum") for x, y in batches]
        usual = torch.stack(losses).sum() / len(leader.samples)
        nearest = (clean.params - backdoor).abs().argsort(stable=True)[:count].tolist()
        decoys = [self._decoy(leader, clean, coordinate, usual) for coordinate in nearest]
        return [(decoy.params - leader.model.params, decoy.buffers) for decoy in decoys]

    def _decoy(self, leader: Attacker, clean: Weights, coordinate: int, usual: Tensor) -> Weights:
        # A distance has no gradient where it is zero, so the push has a direction: away from zero.
        away = torch.where(clean.params[coordinate] < 0, -1.0, 1.0)

        def loss(entropy: Tensor, update: Tensor) -> Tensor:
            return (entropy - usual).relu() - away * update[coordinate]

        return leader.train(leader.recipe(20, 0.01, max_steps=20, loss=loss), f"decoy {coordinate}", start=clean)
