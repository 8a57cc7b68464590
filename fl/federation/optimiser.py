"""How the server turns a defense's step into the change of the global parameters."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from fl.allocation import empty
from fl.packing import State
from fl.settings import Named, Settings

_ADAM_SQUARES_DECAY, _ADAM_FLOOR = 0.99, 1e-3
"""Those of FedAdam (Reddi et al., ICLR 2021), which also has no correction of the bias."""
_ADAM_MOMENTUM = 0.9


class ServerOptimiser(Settings):
    """With the defaults, the defense's step is applied as it is."""

    optimizer: Named[Literal["sgd", "adam"]] = "sgd"
    """What is done with the defense's step. `adam` is FedAdam, for which a rate near 0.01 is usual."""
    lr: float = Field(1.0, gt=0)
    """The server's rate."""
    momentum: float | None = Field(None, ge=0, lt=1)
    """Weight of the earlier steps. Unset: 0 with `sgd`, and 0.9 with `adam`."""

    def change(self, step: Tensor, state: State) -> tuple[Tensor, State]:
        """The change of the parameters, and the state for the next round. It leaves its arguments as they are."""
        if self.optimizer == "adam":
            return self._adam(step, state)
        return self._sgd(step, state)

    def _sgd(self, step: Tensor, state: State) -> tuple[Tensor, State]:
        if not self.momentum:
            return torch.mul(step, self.lr, out=empty(*step.shape, dtype=step.dtype)), {}
        velocity = self.momentum * state.get("velocity", 0) + step
        return self.lr * velocity, {"velocity": velocity}

    def _adam(self, step: Tensor, state: State) -> tuple[Tensor, State]:
        momentum = _ADAM_MOMENTUM if self.momentum is None else self.momentum
        mean = momentum * state.get("mean", 0) + (1 - momentum) * step
        squares = _ADAM_SQUARES_DECAY * state.get("squares", 0) + (1 - _ADAM_SQUARES_DECAY) * step.square()
        return self.lr * mean / (torch.sqrt(squares) + _ADAM_FLOOR), {"mean": mean, "squares": squares}
