"""A run as the engine is given it."""

from dataclasses import dataclass, field
from pathlib import Path

from grids.run import Run
from orchestrator.store.folder import RunFolder, shared_root
from orchestrator.store.forks import stretch_folders


@dataclass(frozen=True)
class Task:
    """A run, and where its inputs and results are."""

    id: str
    results: Path
    fingerprint: str
    run: Run = field(compare=False)
    title: str = field(default="", compare=False)
    """What messages call it."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder.of(self.run, self.results, self.fingerprint)

    @property
    def stretches(self) -> dict[Path, int]:
        """The folder for the forks of each of its stretches, with its last round there."""
        return stretch_folders(self.run, self.results, self.fingerprint)

    def needed(self, kind: str) -> Path | None:
        """The folder of the shared work of that kind, if the run needs any."""
        for need in self.run.needs:
            if need.startswith(kind):
                return shared_root(need) / self.fingerprint
        return None
