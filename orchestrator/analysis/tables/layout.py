"""Which runs are averaged together, and where each difference between the rest is shown.

Runs that differ in nothing but the seed make a group. Every setting in which two groups differ either gets a
column, or is fixed by the columns that there are and gets a note. The defense never explains a setting that
is not its own, so defenses that met different conditions are never side by side.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from orchestrator.analysis.results.entry import Entry

LABELS = ("dataset", "model", "attack", "defense")
CAMPAIGN = ("budget", "pool", "start", "stop")
ABSENT = ""
"""The value of a setting that a run does not have."""


def shown(value: Any) -> str:
    if isinstance(value, tuple) and len(value) == 1:
        return shown(value[0])
    return value if isinstance(value, str) else "unset" if value is None else json.dumps(value, ensure_ascii=False)


def owner(key: str) -> str:
    first = key.partition(".")[0]
    return "attack" if first in (*CAMPAIGN, "trigger") else first if first in LABELS[1:] else "federation"


@dataclass(frozen=True, eq=False)
class Group:
    settings: dict[str, Any]
    entries: list[Entry]

    def key(self, names: Iterable[str]) -> tuple[Any, ...]:
        return tuple([self.settings.get(name, ABSENT) for name in names])

    @cached_property
    def finished(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.done]

    @property
    def unfinished(self) -> str:
        """As in `1 failed, 2 pending`."""
        states = Counter(entry.state for entry in self.entries if not entry.done)
        return ", ".join(f"{count} {state}" for state, count in states.items())

    @cached_property
    def conditions(self) -> frozenset[tuple[str, Any]]:
        """All that the defense met."""
        return conditions(self.settings)

    @cached_property
    def _families(self) -> dict[str, str]:
        return {kind: re.sub(r"@[0-9a-f]{16}", "", self.settings[f"{kind}.use"]) for kind in LABELS[1:]}

    def scope(self, key: str) -> str:
        """A setting is compared between groups of one scope: LGA's `lr` has nothing to do with DBA's."""
        kind, _, rest = key.partition(".")
        if kind in LABELS and rest:
            return self.settings[kind] if rest == "use" else self._families[kind]
        if key in CAMPAIGN:
            return "" if self.entries[0].attacked else "none"
        return self.settings["dataset"] if key == "fingerprint" else ""


def conditions(settings: dict[str, Any]) -> frozenset[tuple[str, Any]]:
    return frozenset(item for item in settings.items() if not item[0].startswith(("defense", "seed", "hardware")))


def grouped(entries: Iterable[Entry], by_seed: bool = False, by_hardware: bool = False) -> list[Group]:
    groups: dict[frozenset[tuple[str, Any]], Group] = {}
    for entry in entries:
        settings = entry.settings | ({"hardware": entry.hardware} if by_hardware else {})
        if not by_seed:
            del settings["seed"]
        groups.setdefault(frozenset(settings.items()), Group(settings, [])).entries.append(entry)
    return list(groups.values())


@dataclass(frozen=True)
class Layout:
    groups: list[Group]
    """In the order of the rows."""
    rows: list[str]
    cols: list[str]
    followers: list[str]
    """Settings that differ, but that `rows` and `cols` fix."""
    notes: list[str]

    def describe(self, group: Group, keys: Iterable[str]) -> str:
        """As in `lga, budget 3`."""
        values = ((key, group.settings.get(key, ABSENT)) for key in keys)
        return ", ".join(shown(v) if key in LABELS else f"{key} {shown(v)}" for key, v in values if v != ABSENT)

    def defense(self, group: Group) -> str:
        return self.describe(group, (key for key in self.keys if owner(key) == "defense"))

    def attack(self, group: Group) -> str:
        """With those of its settings that tell it from another case of the same attack."""
        return self.describe(group, self._telling[group.settings["attack"]])

    def condition(self, group: Group) -> str:
        """All that tells apart what the defenses met."""
        rest = self.describe(group, (key for key in self.keys if owner(key) not in ("attack", "defense")))
        return f"{self.attack(group)}, {rest}" if rest else self.attack(group)

    @cached_property
    def _telling(self) -> dict[str, list[str]]:
        cases = defaultdict(list)
        for group in self.groups:
            cases[group.settings["attack"]].append(group)
        keys = [key for key in self.keys if owner(key) == "attack"]
        return {name: ["attack", *(k for k in keys if _varies(k, among))] for name, among in cases.items()}

    @property
    def keys(self) -> list[str]:
        return self.rows + self.cols


def ordered(groups: Sequence[Group], keys: Sequence[str]) -> list[Group]:
    """Numbers rise; names keep the grid's order."""
    ranks = []
    for key in keys:
        values = list(dict.fromkeys(group.settings.get(key, ABSENT) for group in groups))
        values.sort(key=lambda value: (1, value) if isinstance(value, int | float) else (0, 0))
        ranks.append({value: rank for rank, value in enumerate(values)})
    return sorted(groups, key=lambda group: [rank[value] for rank, value in zip(ranks, group.key(keys), strict=True)])


def _precedence(key: str) -> tuple[int, bool]:
    """Causes before what may follow from them."""
    if key in LABELS:
        return 0, False
    return 1 + ("federation", "model", "attack", "defense").index(owner(key)), not key.endswith(".use")


def _varies(key: str, groups: Iterable[Group]) -> bool:
    return len({group.settings.get(key, ABSENT) for group in groups}) > 1


def _fixes(context: Sequence[str], key: str, groups: Iterable[Group]) -> bool:
    seen: dict[tuple[Any, ...], Any] = {}
    for group in groups:
        value = group.settings.get(key, ABSENT)
        if seen.setdefault(group.key(context), value) != value:
            return False
    return True


def _differing(key: str, groups: Sequence[Group]) -> dict[str, list[Group]]:
    """The scopes within which the setting varies."""
    if not _varies(key, groups):
        return {}
    scopes = defaultdict(list)
    for group in groups:
        scopes[group.scope(key)].append(group)
    return {scope: members for scope, members in scopes.items() if _varies(key, members)}


def _note(key: str, scope: str, groups: Sequence[Group], context: Sequence[str]) -> str:
    subject = f"{key} of {scope}" if scope else key
    if twin := next((name for name in context if all(g.key([name]) == g.key([key]) for g in groups)), None):
        return f"{subject} equals {twin}."
    likeliest = sorted(context, key=lambda name: name not in ("attack", "defense"))
    causes = next(([name] for name in likeliest if _fixes([name], key, groups)), None)
    causes = causes or [name for name in context if _varies(name, groups)]
    cases: dict[Any, dict[str, None]] = defaultdict(dict)
    for group in groups:
        cases[group.settings.get(key, ABSENT)]["/".join(map(shown, group.key(causes)))] = None
    *rare, (usual, where) = sorted(cases.items(), key=lambda case: len(case[1]))
    parts = [f"{shown(value) or 'absent'} ({', '.join(names)})" for value, names in rare]
    parts.append(f"else {shown(usual)}" if len(where) > 2 else f"{shown(usual) or 'absent'} ({', '.join(where)})")
    return f"{subject} by {'/'.join(causes)}: {'; '.join(parts)}."


def arrange(entries: Iterable[Entry], rows: Sequence[str], cols: Sequence[str] = (), timed: bool = False) -> Layout:
    """`rows` gains the settings that need a column. Times from different hardware are kept apart if `timed`."""
    groups = grouped(entries, "seed" in (*rows, *cols), timed)
    rows, followers, notes = list(rows), [], []
    for key in sorted(dict.fromkeys([*LABELS, *(key for group in groups for key in group.settings)]), key=_precedence):
        if key in rows or key in cols or not (scopes := _differing(key, groups)):
            continue
        defenses = owner(key) == "defense"
        context = [name for name in (*rows, *cols) if defenses or owner(name) != "defense"]
        if key not in LABELS and all(_fixes(context, key, members) for members in scopes.values()):
            followers.append(key)
            notes += [_note(key, scope, members, context) for scope, members in scopes.items()]
        else:
            last = next((at for at, name in enumerate(rows) if owner(name) == "defense"), len(rows))
            rows.insert(len(rows) if defenses else last, key)
    return Layout(ordered(groups, [*rows, *cols]), rows, list(cols), followers, notes)
