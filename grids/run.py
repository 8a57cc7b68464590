"""A planned run, as plain data that can be stored and sent."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Run:
    id: str
    """A hash of what determines the result."""
    config: dict[str, Any]
    """Every setting, by dotted key. A file stands as `NAME@DIGEST`."""
    revisions: dict[str, int]
    kind: Literal["run", "history", "pretrained"] = "run"
    """The last two are work that runs share."""
    needs: list[str] = field(default_factory=list)
    """The ids of the shared work that must be done first."""
    cost: float = 0.0
    """Pixels that pass through training, with those of evaluation counted a third. Only good for comparing."""
    labels: dict[str, str] = field(default_factory=dict)
    """What the grid calls its `defense`, `attack` and `model`."""
    tables: list[str] = field(default_factory=list)
    """The named tables for which the grid meant it; empty if it did not say."""
    selective: bool = True
    """Whether its defense picks clients out, and so has a recall and an FPR."""

    @property
    def title(self) -> str:
        if self.kind == "pretrained":
            return f"pretraining on {self.config['dataset']}"
        what = "frozen history" if self.kind == "history" else f"{self.labels['attack']} vs {self.labels['defense']}"
        return f"{what}, seed {self.config['seed']}"


@dataclass(frozen=True)
class Plan:
    name: str
    runs: list[Run]
    shared: list[Run]
    """Each after the work that it needs."""
    files: dict[str, dict[str, bytes]] = field(default_factory=dict)
    """What the settings name, by digest and file name, as it was when the grid was planned."""
