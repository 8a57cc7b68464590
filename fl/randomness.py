"""Random draws that depend on what they are for, never on what was drawn before."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch


@dataclass(frozen=True)
class Stream:
    """A named source of randomness, such as `Stream.of(seed, "batches", round, client)`."""

    path: str

    @classmethod
    def of(cls, *names: str | int) -> "Stream":
        return cls("/".join(map(str, names)))

    def sub(self, *names: str | int) -> "Stream":
        return Stream.of(self.path, *names)

    @property
    def seed(self) -> int:
        return int.from_bytes(hashlib.sha256(self.path.encode()).digest()[:8])

    def rng(self) -> np.random.Generator:
        """A generator at the start of the stream: each call gives the same draws."""
        return np.random.Generator(np.random.PCG64(self.seed))

    def normal(self, like: torch.Tensor) -> torch.Tensor:
        """Standard normal noise, drawn on the host so that every device sees the same."""
        return torch.from_numpy(self.rng().standard_normal(tuple(like.shape), np.float32)).to(like)

    def seed_torch(self, device: torch.device) -> None:
        """Seed what a model draws from on its own, for its initial weights and dropout."""
        torch.default_generator.manual_seed(self.seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(self.seed)
