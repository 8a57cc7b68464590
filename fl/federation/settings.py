"""The settings of a run that belong to no model, attack or defense."""

from typing import Annotated

from pydantic import Field

from fl.data.dataset import Description
from fl.federation.optimiser import ServerOptimiser
from fl.recipes import BenignTraining, Pretraining
from fl.settings import Named, NamesFile, Settings, Setup
from fl.training.placed import Precision

REVISION = 1
"""Of partition, schedule, training and evaluation. Raise it with any change to results or to a default here."""


class Federation(Settings):
    dataset: Named[str] = "cifar10"
    """A built-in or imported data set."""
    image_size: int | None = Field(None, ge=8, le=256)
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
    """`pretrained`, `random`, or a state dict's file, saved by safetensors or by torch."""
    precision: Named[Precision] = "fp32"
    """Of the network's arithmetic. Weights and updates are always fp32."""
    client: BenignTraining = BenignTraining()
    server: ServerOptimiser = ServerOptimiser()
    pretrain: Pretraining = Pretraining()

    def fit(self, data: Description) -> "Federation":
        """Check it against the data at its own size, and reset what has no effect, so that equal work has one id."""
        facts = data.facts
        if self.clients_per_round > self.clients:
            raise ValueError(
                f"clients_per_round is {self.clients_per_round}, but there are only {self.clients} clients"
            )
        if facts.owners and self.clients > facts.owners:
            raise ValueError(f"clients is {self.clients}, but {self.dataset} has only {facts.owners} natural clients")
        if self.clients > facts.samples:
            raise ValueError(f"clients is {self.clients}, but {self.dataset} has only {facts.samples} training samples")
        try:
            is_resized = data.resized(self.image_size).facts.shape != facts.shape
        except ValueError as error:
            raise ValueError(f"image_size is {self.image_size}, but {self.dataset}'s {error}") from None
        return self.model_copy(
            update={
                "evaluate_every": min(self.evaluate_every, self.rounds),
                "alpha": None if facts.owners else self.alpha,
                "image_size": self.image_size if is_resized else None,
                "pretrain": self.pretrain if self.init == "pretrained" else Pretraining(),
            }
        )

    def setup(self, data: Description, budget: int) -> Setup:
        """What the components of a run on that data, as it is resized, are fitted to."""
        return Setup(
            shape=data.facts.shape,
            classes=data.facts.classes,
            clients=self.clients,
            clients_per_round=self.clients_per_round,
            budget=budget,
            samples=data.facts.samples,
        )

    def for_history(self, rounds: int) -> "Federation":
        """The federation in which that many attack-free rounds are recorded."""
        return self.model_copy(update={"rounds": rounds, "evaluate_every": 1})

    @property
    def init_is_file(self) -> bool:
        return self.init not in ("pretrained", "random")

    def evaluates(self, round: int) -> bool:
        """Whether the model is evaluated after that round."""
        return round % self.evaluate_every == 0 or round == self.rounds
