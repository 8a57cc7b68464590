"""The settings of a run that belong to no model, attack or defense."""

from typing import Annotated

from pydantic import Field

from fl.data.catalog import LARGEST_SIDE, SMALLEST_SIDE, Facts
from fl.learner import Precision
from fl.recipes import Client, Pretraining
from fl.settings import Named, NamesFile, Settings

REVISION = 1
"""Of partition, schedule, training and evaluation. Raise it with any change to results or to a default here."""


class Federation(Settings):
    dataset: Named[str] = "cifar10"
    """A built-in or imported data set."""
    image_size: int | None = Field(None, ge=SMALLEST_SIDE, le=LARGEST_SIDE)
    """Shrink the images to this side. Unset: their own size."""
    clients: int = Field(100, ge=1, le=100_000)
    """Clients in the federation."""
    clients_per_round: int = Field(10, ge=1, le=1000)
    """Clients that train in a round."""
    rounds: int = Field(200, ge=1, le=100_000)
    """Rounds of training."""
    evaluate_every: int = Field(1, ge=1)
    """Rounds between evaluations. Round 0 and the last are always evaluated; MTA and ASR are null in the rest."""
    alpha: float | None = Field(0.9, gt=0, le=1e9)
    """Dirichlet concentration; smaller is more uneven. Data with natural clients has none."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides partition, attacker pool, schedule and every client's draws."""
    init: Annotated[str, NamesFile(("pretrained", "random"))] = "pretrained"
    """`pretrained`, `random`, or a safetensors file of weights."""
    precision: Named[Precision] = "fp32"
    """Of the network's arithmetic. Weights and updates are always fp32."""
    client: Client = Client()
    pretrain: Pretraining = Pretraining()

    def fit(self, facts: Facts) -> "Federation":
        """Check it against the data, and reset what has no effect, so that equal work has one id."""
        _, height, width = facts.shape
        if self.clients_per_round > self.clients:
            raise ValueError(
                f"clients_per_round is {self.clients_per_round}, but there are only {self.clients} clients"
            )
        if self.clients > (most := facts.owners or facts.samples):
            what = "natural clients" if facts.owners else "training samples"
            raise ValueError(f"clients is {self.clients}, but {self.dataset} has only {most} {what}")
        if self.image_size and self.image_size > min(height, width):
            raise ValueError(f"image_size is {self.image_size}, but {self.dataset}'s images are only {width}x{height}")
        return self.model_copy(
            update={
                "evaluate_every": min(self.evaluate_every, self.rounds),
                "alpha": None if facts.owners else self.alpha,
                "image_size": None if self.image_size == height == width else self.image_size,
                "pretrain": self.pretrain if self.init == "pretrained" else Pretraining(),
            }
        )

    def evaluates(self, round: int) -> bool:
        """Whether the model is evaluated after that round."""
        return round % self.evaluate_every == 0 or round == self.rounds

    def shape(self, facts: Facts) -> tuple[int, int, int]:
        return (facts.shape[0], self.image_size, self.image_size) if self.image_size else facts.shape
