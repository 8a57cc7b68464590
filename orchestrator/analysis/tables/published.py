"""The paper's figures, for the runs that have the setting in which it got them."""

import tomllib
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from orchestrator.analysis.results.entry import hashable
from orchestrator.analysis.tables.layout import ABSENT, Group, shown
from orchestrator.analysis.tables.model import Cell
from orchestrator.analysis.tables.statistics import Window

UNSET = "unset"
"""TOML has no null."""


@cache
def paper() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("published.toml").read_text(encoding="utf-8"))


def setting_of(run: dict[str, Any]) -> dict[str, Any]:
    """All that a run must have in common with the paper's. Seed and precision are free."""
    attack, defense = paper()["attack"][run["attack"]], paper()["defense"].get(run["defense"], {})
    if run["defense"] != "fedmast":
        attack = {key: value for key, value in attack.items() if not key.startswith("defense.")}
    return paper()["setting"] | defense | attack | run


def differences(group: Group, run: dict[str, Any]) -> list[str]:
    config = group.entries[0].run.config
    return [
        key
        for key, value in setting_of(run).items()
        if hashable(config.get(key, ABSENT)) != (None if value == UNSET else hashable(value))
    ]


def reported_runs() -> list[dict[str, Any]]:
    return [entry["run"] for entry in paper()["figure"]] + paper()["pooled"]["runs"]


def _matching(groups: Sequence[Group], run: dict[str, Any]) -> list[Group]:
    return [g for g in groups if g.settings["attack.use"] == run["attack"] and not differences(g, run)]


def figures(groups: Sequence[Group], measures: Collection[str]) -> dict[tuple[str, Window], dict[Group, Cell]]:
    """By measure and window, a cell for each group that has the paper's setting."""
    found: dict[tuple[str, Window], dict[Group, Cell]] = defaultdict(dict)
    for entry in paper()["figure"]:
        for group in _matching(groups, entry["run"]):
            for name in measures:
                if (figure := entry["values"].get(name)) is not None:
                    value, spread = figure if isinstance(figure, list) else (figure, None)
                    found[name, Window(entry.get("window", "final"))][group] = Cell(value, spread)
    return found


def notes(table: str, groups: Sequence[Group]) -> list[str]:
    """What the paper says that is no single run's figure; or else why it has nothing to say."""
    runs = reported_runs()
    if any(_matching(groups, run) for run in runs):
        remark = paper()["remarks"].get(table)
        return ["What is labelled Paper was published in arXiv 2609.27760."] + [f"Paper: {remark}"] * bool(remark)
    near = [(differences(g, run), g) for g in groups for run in runs if g.settings["attack.use"] == run["attack"]]
    if not near:
        return ["The paper has no figure for these attacks."]
    keys, group = min(near, key=lambda pair: len(pair[0]))
    listed = ", ".join(f"{key} {shown(group.settings.get(key))}" for key in keys[:4]) + ", ..." * (len(keys) > 4)
    return [f"No published figure applies: no run has the paper's setting. The nearest has {listed}."]
