"""What driver and actors tell each other."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from grids.run import Run
from orchestrator.store.folder import RunFolder, shared_root


@dataclass(frozen=True)
class Task:
    """A run, and where its inputs and results are."""

    id: str
    results: Path
    fingerprint: str
    run: Run = field(compare=False)

    @property
    def folder(self) -> RunFolder:
        return RunFolder.of(self.run, self.results, self.fingerprint)

    def needed(self, kind: str) -> Path | None:
        """The folder of the shared work of that kind."""
        return next((shared_root(need) / self.fingerprint for need in self.run.needs if need.startswith(kind)), None)


class Reply(NamedTuple):
    value: Any = None
    """Small; it goes to the driver."""
    payload: Any = None
    """Large. The driver has only a reference to it, which it passes to another actor as an argument."""


class Opened(NamedTuple):
    round: int
    """The last round that is done."""
    unscored: list[int]
    """Rounds whose models still await evaluation."""
    notice: str | None
    """Why a checkpoint was not used."""


class ActorLostError(Exception):
    """An actor died, or a node with its data. The work can be done again."""


class WorkError(Exception):
    """An exception in an actor, as text, since a plug-in's own classes cannot be sent."""

    def __init__(self, kind: str, message: str, trace: str) -> None:
        super().__init__(kind, message, trace)
        self.kind, self.message, self.trace = kind, message, trace

    def __str__(self) -> str:
        plain = self.kind in ("InputError", "DamagedFileError", "ClaimLostError")
        return self.message if plain else f"{self.kind}: {self.message}"
