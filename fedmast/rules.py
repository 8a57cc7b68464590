"""FedMAST's settings. The defaults are the constants of the authors' artifact."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from fl.settings import Many, Named, NamesFile, Settings


class HistorySettings(Settings):
    """What `fedmast` and `fedmast-plus` have in common."""

    history: Annotated[str, NamesFile(("frozen", "rolling"), (".safetensors",))] = "frozen"
    """`frozen` (recorded from attack-free rounds), `rolling` (built during the run), or a history's JSON file."""
    history_rounds: int = Field(50, ge=3)
    """Attack-free rounds behind a frozen history."""
    baseline: Named[Literal["history", "server-trained"]] = "history"
    """Where the baseline update comes from. `server-trained` gives the server six clients' data a round."""


class Rules(HistorySettings):
    k: float = Field(3.0, gt=0)
    """A threshold lies this many MADs above the round's median."""
    min_accept: int = Field(5, ge=3)
    """Below this many accepted clients, rejected ones are rescued."""
    warmup: int = Field(2, ge=0)
    """Rounds in which all are accepted, without a frozen history."""
    window: int = Field(20, ge=1)
    """Rounds of admitted updates behind the history's statistics."""
    trajectory_window: int = Field(15, ge=3)
    """Earlier appearances in a client's trajectory."""
    containment: Named[Literal["median", "trimmed-mean", "mean", "keep"]] = "median"
    """How a suspicious round is aggregated."""
    spectral_percentile: float = Field(85.0, ge=0, le=100)
    """The percentile of all active drifts that is the spectral threshold."""
    spectral_floor: float = 1.2
    """The least spectral threshold."""
    spectral_decay: float = Field(0.7, ge=0, lt=1)
    """Weight of a client's earlier drift."""
    spectral_appearances: int = Field(5, ge=1)
    """Appearances from which a client's drift counts."""
    ablate: Many[Named[Literal["round", "squeeze", "history", "spectral"]]] = ()
    """Axes to turn off."""

    @field_validator("ablate")
    @classmethod
    def _as_set(cls, axes: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted(set(axes)))
