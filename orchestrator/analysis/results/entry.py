"""A run as the analysis sees it: what was planned, how far it came, and where its rows are."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from grids.run import Run


def hashable(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(hashable, value))
    return json.dumps(value, sort_keys=True) if isinstance(value, dict) else value


@dataclass(frozen=True, eq=False)
class Entry:
    run: Run
    state: str = "pending"
    round: int = 0
    """The last round that can be read. At 0 the run has no rows."""
    cause: str | None = None
    fingerprint: str | None = None
    environments: list[dict[str, Any]] = field(default_factory=list)
    folder: Path = Path()
    merged: bool = False
    """Whether `folder` holds merged files, not a folder for each run."""

    @property
    def id(self) -> str:
        return self.run.id

    @property
    def done(self) -> bool:
        return self.state == "done"

    @property
    def attacked(self) -> bool:
        return self.run.config["attack"] != "none"

    @property
    def has_axes(self) -> bool:
        """True of FedMAST, its variants, and plug-ins that are built on it."""
        return "defense.spectral_floor" in self.run.config

    @property
    def attack_window(self) -> tuple[int, int]:
        """First and last round; without an attack, the whole run."""
        config = self.run.config
        return config.get("start", 1), min(config.get("stop") or config["rounds"], config["rounds"])

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that determines the result. `defense` is the grid's label, and `defense.use` what it stands for."""
        config, labels = self.run.config, self.run.labels
        return (
            {key: hashable(value) if isinstance(value, list | dict) else value for key, value in config.items()}
            | labels
            | {f"{kind}.use": config[kind] for kind in labels}
            | {f"{part}.revision": number for part, number in self.run.revisions.items()}
            | {"fingerprint": self.fingerprint}
        )

    @property
    def hardware(self) -> str | None:
        """What its timings depend on."""
        places = (
            f"{each.get('gpu') or each.get('cpu')}, {each.get('client_actors')} actors" for each in self.environments
        )
        return " + ".join(dict.fromkeys(places)) or None
