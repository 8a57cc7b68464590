"""A3FL, the adversarially adaptive trigger (Zhang et al., NeurIPS 2023)."""

from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor

from attacks.common import Epochs, Poison, Rate
from fl.attack import Attacker, Budget, Coalition, Submission
from fl.packing import State
from fl.trigger import Trigger
from fl.vision.triggers import Patch
from fl.weights import Weights


class A3fl(Coalition):
    """Optimises its trigger against the global model and against one that has unlearned it, then poisons with it."""

    budget: Budget = 1
    epochs: Epochs = 2
    lr: Rate = 0.01
    poison: Poison = 16 / 64
    trigger_epochs: int = Field(100, ge=1)
    """Passes over the first attacker's data, each round, that optimise the trigger."""
    trigger_step: float = Field(0.01, gt=0)
    """Size of a signed step on the trigger's pixels."""
    unlearn_every: int = Field(10, ge=1)
    """Passes after which the unlearned model is made again."""
    unlearn_epochs: int = Field(5, ge=1)
    """Epochs, at lr 0.01, on triggered images with their true labels."""
    weight: float = Field(0.01, ge=0)
    """Lambda: the unlearned model's weight in the trigger's loss, before its similarity to the global one."""

    revision = 1  # added to that of its bases

    def effort(self) -> float:
        return self.epochs + self.trigger_epochs * (1.5 + self.unlearn_epochs / self.unlearn_every) / self.budget

    def current(self, patch: Trigger, state: State) -> Patch:
        assert isinstance(patch, Patch)
        return patch.with_pattern(state["pattern"].to(patch.mask.device)) if state else patch

    def craft(self, attackers: list[Attacker], state: State) -> list[Submission]:
        patch = self._optimise(attackers[0], self.current(attackers[0].patch, state))
        state["pattern"] = patch.pattern.cpu()
        before = replace(attackers[0], patch=patch).success(attackers[0].model)
        models = (
            attacker.train(attacker.recipe(self.epochs, self.lr, poison=self.poison, patch=patch))
            for attacker in attackers
        )
        return [attacker.submit(model, trigger_alone=before) for attacker, model in zip(attackers, models, strict=True)]

    def _optimise(self, leader: Attacker, patch: Patch) -> Patch:
        pattern = patch.pattern.expand(leader.learner.network.shape)
        for epoch in range(self.trigger_epochs):
            if epoch % self.unlearn_every == 0:
                recipe = leader.recipe(
                    self.unlearn_epochs, 0.01, poison=1, relabel=False, patch=patch.with_pattern(pattern)
                )
                unlearned = leader.train(recipe, f"unlearn {epoch}")
                weight = self.weight * torch.cosine_similarity(unlearned.params, leader.model.params, 0)
            for pixels, _ in leader.learner.batches(
                leader.samples, leader.recipe(1, 0), leader.stream.sub("trigger", epoch)
            ):
                patch = patch.with_pattern(pattern)
                slope = _slope(leader, leader.model, pixels, patch) + weight * _slope(leader, unlearned, pixels, patch)
                pattern = (pattern - self.trigger_step * slope.sign()).clamp(0, 1)
        return patch.with_pattern(pattern)


def _slope(leader: Attacker, weights: Weights, pixels: Tensor, patch: Patch) -> Tensor:
    """The gradient, with respect to the trigger's pixels, of the loss toward its target."""
    targets = torch.full((len(pixels),), patch.target, device=pixels.device)
    return leader.learner.input_gradient(weights, patch.stamp(pixels), targets).where(patch.mask, 0).sum(0)
