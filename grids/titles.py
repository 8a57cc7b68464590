"""What to call each of some runs, so that no two have the same name."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from grids.run import Run


def titles(runs: Iterable[Run]) -> dict[str, str]:
    """By id: the run's title, then the settings in which it differs from the others of that title."""
    namesakes = defaultdict[str, list[Run]](list)
    for run in runs:
        namesakes[run.title].append(run)
    found = {}
    for title, group in namesakes.items():
        settings = [_settings(run) for run in group]
        keys = _differing_keys(settings)
        for run, own in zip(group, settings, strict=True):
            differences = [f"{key} {_shown(own[key])}" for key in keys if key in own]
            found[run.id] = ", ".join([title, *differences])
    return found


def _settings(run: Run) -> dict[str, Any]:
    return run.config | {f"{part} revision": revision for part, revision in run.revisions.items()}


def _differing_keys(settings: list[dict[str, Any]]) -> list[str]:
    """A setting that only some have is no difference: the component that it belongs to is."""
    first_values: dict[str, Any] = {}
    differing: dict[str, None] = {}
    for own in settings:
        for key, value in own.items():
            if first_values.setdefault(key, value) != value:
                differing[key] = None
    return list(differing)


def _shown(value: Any) -> str:
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value)
