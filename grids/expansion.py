"""The combinations that a grid stands for."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from fl.errors import InputError
from grids import catalog
from grids.names import Choice, Key
from grids.reading import Axes, Grid, Matrix
from grids.run_settings import RunSettings
from grids.schema import fields

MOST_RUNS = 100_000


class Combination(NamedTuple):
    choices: dict[str, Choice]
    values: dict[str, dict[str, Any]]
    """For the federation and each kind of component, the settings that the grid gives."""
    tables: list[str]


def _touches(key: Key, choices: dict[str, Choice]) -> bool:
    if key.kind == "federation":
        return True
    choice = choices[key.kind]
    return key.label in ("", choice.label, choice.base) and key.name in fields(choice.component)


def _branches(matrix: Matrix) -> Iterator[tuple[dict[str, Choice], dict[tuple[str, str], list[Any]]]]:
    """Each choice of components, with the axes that touch it. What a variant says of itself counts most."""
    for chosen in product(*(matrix.axes[Key(kind)] for kind in catalog.KINDS)):
        choices = dict(zip(catalog.KINDS, chosen, strict=True))
        keys = [key for key in matrix.axes if _touches(key, choices)]
        keys.sort(key=lambda key: bool(key.label) and key.label != choices[key.kind].base)
        yield choices, {(key.kind, key.name): matrix.axes[key] for key in keys}


def _excluded(combination: Combination, exclude: Axes) -> bool:
    def holds(key: Key, values: list[Any]) -> bool:
        if not key.name:
            return combination.choices[key.kind] in values
        if not _touches(key, combination.choices):
            return False
        owner = RunSettings if key.kind == "federation" else combination.choices[key.kind].component
        return combination.values[key.kind].get(key.name, fields(owner)[key.name].default) in values

    return all(holds(key, values) for key, values in exclude.items())


def combinations(grid: Grid) -> Iterator[Combination]:
    count = 0
    for matrix in grid.matrices:
        for _, axes in _branches(matrix):
            if (count := count + math.prod(map(len, axes.values()))) > MOST_RUNS:
                raise InputError(f"{grid.source}: it has over {MOST_RUNS:,} runs before exclusions, which is the limit")
    for matrix in grid.matrices:
        for choices, axes in _branches(matrix):
            for picked in product(*axes.values()):
                values: dict[str, dict[str, Any]] = {kind: {} for kind in ("federation", *catalog.KINDS)}
                for (kind, name), value in zip(axes, picked, strict=True):
                    values[kind][name] = value
                combination = Combination(choices, values, matrix.tables)
                if not any(_excluded(combination, exclude) for exclude in grid.excludes):
                    yield combination
