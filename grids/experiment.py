"""A run's settings as objects, and the way between them and the stored form with its id."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from fedmast.defense import Recorder
from fl.attack import Threat
from fl.defense import Defense
from fl.errors import InputError
from fl.files import digest
from fl.model import Model
from fl.settings import Component, Settings
from grids import catalog, plugins
from grids.federation import REVISION, Federation
from grids.run import Run
from grids.schema import fields, flatten, names_file, nest

SHARED_BY_ATTACKS = ("budget", "pool", "start", "stop", "trigger")
"""Settings that every attack has. A grid and a stored config give them without the attack's name."""
RECORDER = "history-recorder"
_FILE = re.compile(r"(?P<name>.*)@(?P<digest>[0-9a-f]{16})(:(?P<member>\w+))?", re.DOTALL)


def _dump(settings: Settings, **how: Any) -> dict[str, Any]:
    return flatten(settings.model_dump(mode="json", **how))


@cache
def _defaults(kind: type[Settings]) -> dict[str, Any]:
    return _dump(kind.model_construct(), warnings=False)


def _by_content(value: Any) -> Any:
    """Without a file's name, on which no result depends."""
    found = _FILE.fullmatch(value) if isinstance(value, str) else None
    return [found["digest"], found["member"]] if found else value


def identity(settings: Settings) -> dict[str, Any]:
    """What differs from the defaults, so that an id survives a release that adds a setting."""
    usual = _defaults(type(settings))
    return {
        key: _by_content(value) for key, value in _dump(settings).items() if key not in usual or usual[key] != value
    }


@dataclass(frozen=True, eq=False)
class Part:
    """A model, attack or defense in a run."""

    kind: str
    use: str
    """A built-in's name, or `FILE@DIGEST:CLASS`."""
    component: Component

    @cached_property
    def config(self) -> dict[str, Any]:
        config: dict[str, Any] = {self.kind: self.use} | ({"budget": 0} if self.kind == "attack" else {})
        for key, value in _dump(self.component).items():
            shared = self.kind == "attack" and key.partition(".")[0] in SHARED_BY_ATTACKS
            config[key if shared else f"{self.kind}.{key}"] = value
        return config

    @cached_property
    def revision(self) -> int:
        """With those of its bases, so that a fix to one of ours also makes new runs of a plug-in built on it."""
        return sum(vars(base).get("revision", 0) for base in type(self.component).__mro__)

    @cached_property
    def digest(self) -> str:
        return digest([_by_content(self.use), self.revision, identity(self.component)])


def describe(federation: Federation, parts: Mapping[str, Part]) -> tuple[str, dict[str, Any], dict[str, int]]:
    """A run's id, config and revisions."""
    config = _dump(federation)
    for part in parts.values():
        config |= part.config
    run_id = digest([REVISION, identity(federation), {kind: part.digest for kind, part in parts.items()}])
    return run_id, config, {"federation": REVISION} | {kind: part.revision for kind, part in parts.items()}


@dataclass(frozen=True)
class Experiment:
    federation: Federation
    model: Model
    attack: Threat
    defense: Defense

    @classmethod
    def restore(cls, run: Run, files: Path) -> "Experiment":
        """`files` has a folder for each digest that the config names."""
        groups: dict[str, dict[str, Any]] = {kind: {} for kind in (*catalog.KINDS, "federation")}
        for key, value in run.config.items():
            first, _, rest = key.partition(".")
            if first in SHARED_BY_ATTACKS:
                if (key, value) != ("budget", 0):
                    groups["attack"][key] = value
            elif first not in catalog.KINDS:
                groups["federation"][key] = value
            elif rest:
                groups[first][rest] = value
        built = {kind: _build(_class(kind, run.config[kind], files), groups[kind], files) for kind in catalog.KINDS}
        revisions = {kind: Part(kind, run.config[kind], component).revision for kind, component in built.items()}
        if run.revisions != {"federation": REVISION} | revisions:
            raise InputError("it was planned by a release that gives other results: plan the grid again")
        return cls(_build(Federation, groups["federation"], files), **built)


def _class(kind: str, use: str, files: Path) -> type[Component]:
    if found := _FILE.fullmatch(use):
        path = files / found["digest"] / found["name"]
        return plugins.load(path, plugins.read_source(path), found["member"], catalog.BASES[kind])
    return Recorder if use == RECORDER else catalog.BUILT_IN[kind][use]


def _build(kind: type[Settings], values: dict[str, Any], files: Path) -> Any:
    for key, field in fields(kind).items():
        if names_file(field) and (found := _FILE.fullmatch(values.get(key) or "")):
            values[key] = str(files / found["digest"] / found["name"])
    return kind.model_validate(nest(values), strict=False)


def made_for(config: Mapping[str, Any], fingerprint: str | None, same_clients: bool) -> dict[str, Any]:
    """What a frozen history must have in common with a run that uses it."""
    model = {key: _by_content(value) for key, value in config.items() if key.partition(".")[0] == "model"}
    data = {"data fingerprint": fingerprint} if fingerprint else {"data set": config["dataset"]}
    clients = {"partition": {key: config[key] for key in ("clients", "alpha", "seed")}} if same_clients else {}
    return {"model": model, "image size": config["image_size"]} | data | clients
