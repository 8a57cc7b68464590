"""The distributed backdoor attack (Xie et al., ICLR 2020)."""

from statistics import mean
from typing import Literal, Self

import torch
from pydantic import Field

from attacks.common import Epochs, Poison, Positive, Scale, scale_factor
from fl.attack import Attack, Attacker, Budget, Pool, Submission
from fl.data.dataset import Description
from fl.settings import Named, Setup
from fl.trigger import TriggerSettings
from fl.vision.modality import Images
from fl.vision.triggers import Patch, painted


def bars(height: int, width: int) -> torch.Tensor:
    """`[4, height, width]` masks. They have their full size from 16 pixels up, and shrink in proportion below."""
    side = min(height, width, 16)
    length, row = max(2, 6 * side // 16), max(1, 4 * side // 16)
    column = max(length, 9 * side // 16)
    masks = torch.zeros(4, height, width, dtype=torch.bool)
    for mask, (top, left) in zip(masks, [(0, 0), (0, column), (row, 0), (row, column)], strict=True):
        mask[top, left : left + length] = True
    return masks


class Dba(Attack):
    """Four attackers plant one white bar each; the trigger is all four."""

    budget: Budget = 4
    pool: Pool = 4
    epochs: Epochs = 6
    lr: Positive | Named[Literal["half-benign"]] = 0.05
    """Learning rate, or half of the benign clients' mean rate."""
    weight_decay: float = Field(5e-4, ge=0)
    """L2 penalty on every parameter."""
    poison: Poison = 5 / 64
    scale: Scale = 1.0
    single_shot: bool = False
    """Attack only in every second round, until each bar has had one turn."""

    takes_turns = True

    def fit(self, setup: Setup) -> Self:
        super().fit(setup)
        without_square = TriggerSettings(target=self.trigger.target, colour=self.trigger.colour)
        return self.model_copy(update={"trigger": without_square})

    def turn(self, round: int) -> int | None:
        turn = super().turn(round)
        if turn is None or not self.single_shot:
            return turn
        return turn // 2 if turn % 2 == 0 and turn // 2 * self.budget < 4 else None

    def patch(self, data: Description, rank: int | None = None) -> Patch:
        masks = bars(*data.facts.shape[1:])
        mask = masks.any(0) if rank is None else masks[rank % 4]
        assert isinstance(data.modality, Images)
        return painted(mask, self.trigger, data.modality.contrast_colour)

    def craft(self, attacker: Attacker) -> Submission:
        lr = mean(attacker.benign.lr) / 2 if isinstance(self.lr, str) else self.lr
        trained = attacker.train(attacker.recipe(self.epochs, lr, weight_decay=self.weight_decay, poison=self.poison))
        update = scale_factor(self.scale, attacker, self.budget) * (trained.params - attacker.model.params)
        return Submission(update, trained.buffers, {"bar": attacker.rank % 4})
