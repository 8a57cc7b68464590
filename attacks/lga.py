"""Layer-wise gradient alignment (Yang et al., ICCV 2025)."""

from functools import partial
from typing import Literal

from pydantic import Field
from torch import Tensor

from attacks.common import Epochs, Poison, Rate, clip_each
from fl.attack import Attack, Attacker, Budget, Start, Submission
from fl.settings import Named
from fl.weights import Weights


class Lga(Attack):
    """Keeps each tensor's update within a multiple of the last global update's."""

    budget: Budget = 3
    start: Start = 20
    epochs: Epochs = 12
    lr: Rate = 0.05
    poison: Poison = 20 / 64
    tau: float = Field(2.0, gt=0)
    """After each epoch, a tensor's update has at most `tau` times its norm in the last global update."""
    keep_momentum: bool = False
    """Whether momentum survives the end of an epoch."""
    buffers: Named[Literal["global", "bounded", "trained"]] = "global"
    """Submit the global model's BatchNorm statistics, its own bounded like the parameters, or its own."""
    max_samples: int | None = Field(None, ge=1)
    """Train on only this many of its samples. Unset: all."""

    def craft(self, attacker: Attacker) -> Submission:
        project = None
        if attacker.last_update is not None:
            limits = self.tau * attacker.last_update
            project = partial(clip_each, reference=limits, packing=attacker.learner.layout.params)
        recipe = attacker.recipe(
            self.epochs, self.lr, poison=self.poison, project=project, keep_momentum=self.keep_momentum
        )
        trained = attacker.train(recipe, samples=attacker.samples[: self.max_samples])
        return attacker.submit(Weights(trained.params, self._buffers_to_submit(attacker, trained.buffers)))

    def _buffers_to_submit(self, attacker: Attacker, trained: Tensor) -> Tensor:
        if self.buffers == "global":
            return attacker.model.buffers
        if self.buffers == "trained" or attacker.last_buffer_update is None:
            return trained
        change = trained - attacker.model.buffers
        limits = self.tau * attacker.last_buffer_update
        return attacker.model.buffers + clip_each(change, reference=limits, packing=attacker.learner.layout.buffers)
