"""Forks: a run's whole state after one round, from which any run with the same rounds so far can go on.

The state lies in the folder of the run that stored it, so deleting a run also forgets its rounds. `forks/` only says
where to find each. Both merely save time, and may be deleted.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fl.errors import DamagedFileError
from fl.files import digest, read_json, versioned_json
from grids.run import Run
from orchestrator.store.claims import Claim

FORKS = "forks"
STORED, PROMISED = "stored.json", "promised.json"


@dataclass(frozen=True)
class Fork:
    """ASR depends on the trigger, so a fork serves only the runs whose trigger was measured in its rounds."""

    path: Path
    """`forks/STRETCH/ROUND`."""

    @property
    def round(self) -> int:
        return int(self.path.name)

    @property
    def place(self) -> str:
        """`STRETCH/ROUND`, which stays the same when the result folder moves."""
        return f"{self.path.parent.name}/{self.round}"

    @property
    def state_name(self) -> str:
        """Of the file in the run's folder."""
        return f"fork-{self.round}.safetensors"

    def state_file(self) -> Path | None:
        """None if no run has stored it."""
        run_id = self._read(STORED).get("run")
        if run_id is None:
            return None
        results = self.path.parents[2]
        path = results / "runs" / run_id / self.state_name
        return path if path.exists() else None

    def stored_triggers(self) -> list[str]:
        """The keys of the triggers that it serves. Empty if nothing is stored."""
        return self._read(STORED).get("triggers", []) if self.state_file() else []

    def is_promised_for(self, trigger: str) -> bool:
        """Whether a live run is on its way here, and measures that trigger."""
        claim = Claim.on(self.path)
        if claim is None or not claim.alive(time.time()):
            return False
        promised = self._read(PROMISED).get("triggers")
        return promised is None or trigger in promised  # None: it has only just claimed the fork

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(FileNotFoundError, DamagedFileError):
            return read_json(self.path / name)
        return {}

    def promise(self, triggers: Collection[str]) -> Claim | None:
        """Claim the right to store it, unless a live run has."""
        claim = Claim.take(self.path)
        if claim:
            claim.write(PROMISED, versioned_json({"triggers": sorted(triggers)}))
        return claim

    def publish(self, claim: Claim, run_id: str, triggers: Collection[str]) -> None:
        """Keep the promise that `claim` came with, once that run has written the state."""
        claim.write(STORED, versioned_json({"run": run_id, "triggers": sorted(triggers)}))
        claim.remove(PROMISED)

    def forget(self) -> None:
        """For one that is damaged, so that the next run on its way here stores it again."""
        (self.path / STORED).unlink(missing_ok=True)


def stretch_folders(run: Run, results: Path, fingerprint: str) -> dict[Path, int]:
    """The folder for the forks of each of the run's stretches, with its last round there."""
    return {results / FORKS / digest([key, fingerprint]): last for key, last in run.stretches.items()}


def on_the_way(stretches: dict[Path, int], after_round: int) -> list[Fork]:
    """The forks, stored or not, that lie ahead of a run with those `stretch_folders`. The furthest comes first."""
    ahead = []
    for folder, last in stretches.items():
        forks = [Fork(path) for path in folder.glob("*") if path.name.isdecimal()]
        ahead += [fork for fork in forks if after_round < fork.round <= last]
    return sorted(ahead, key=lambda fork: -fork.round)
