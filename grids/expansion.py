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
    """One run, before its settings are validated."""

    choices: dict[str, Choice]
    """Its model, attack and defense."""
    values: dict[str, dict[str, Any]]
    """For the federation and each kind of component, the settings that the grid gives."""
    tables: list[str]


class _Branch(NamedTuple):
    """One model, attack and defense of a matrix, with the settings that vary for them."""

    choices: dict[str, Choice]
    axes: dict[tuple[str, str], list[Any]]
    """The values of each setting, by its kind and name."""

    @property
    def size(self) -> int:
        return math.prod(len(values) for values in self.axes.values())


def _touches(key: Key, choices: dict[str, Choice]) -> bool:
    """Whether the key is a setting of a run with those components."""
    if key.kind == "federation":
        return True
    choice = choices[key.kind]
    return key.label in ("", choice.label, choice.base) and key.name in fields(choice.component)


def _names_the_variant(key: Key, choices: dict[str, Choice]) -> bool:
    return bool(key.label) and key.label != choices[key.kind].base


def _branches(matrix: Matrix) -> Iterator[_Branch]:
    for chosen in product(*(matrix.axes[Key(kind)] for kind in catalog.KINDS)):
        choices = dict(zip(catalog.KINDS, chosen, strict=True))
        keys = [key for key in matrix.axes if _touches(key, choices)]
        # What a variant says of itself counts most, so it goes last.
        keys.sort(key=lambda key: _names_the_variant(key, choices))
        yield _Branch(choices, axes={(key.kind, key.name): matrix.axes[key] for key in keys})


def _has_one_of(combination: Combination, key: Key, values: list[Any]) -> bool:
    """Whether the combination's value for that key, be it the default, is among `values`."""
    if not key.name:
        return combination.choices[key.kind] in values
    if not _touches(key, combination.choices):
        return False
    owner = RunSettings if key.kind == "federation" else combination.choices[key.kind].component
    default = fields(owner)[key.name].default
    return combination.values[key.kind].get(key.name, default) in values


def _is_excluded(combination: Combination, exclude: Axes) -> bool:
    return all(_has_one_of(combination, key, values) for key, values in exclude.items())


def _check_size(grid: Grid) -> None:
    count = 0
    for matrix in grid.matrices:
        for branch in _branches(matrix):
            count += branch.size
            if count > MOST_RUNS:
                raise InputError(f"{grid.source}: it has over {MOST_RUNS:,} runs before exclusions, which is the limit")


def _expand(branch: _Branch, tables: list[str]) -> Iterator[Combination]:
    for picked in product(*branch.axes.values()):
        values: dict[str, dict[str, Any]] = {kind: {} for kind in ("federation", *catalog.KINDS)}
        for (kind, name), value in zip(branch.axes, picked, strict=True):
            values[kind][name] = value
        yield Combination(branch.choices, values, tables)


def combinations(grid: Grid) -> Iterator[Combination]:
    """Those of each matrix in turn, less the excluded. Two of them may still be the same run."""
    _check_size(grid)
    for matrix in grid.matrices:
        for branch in _branches(matrix):
            for combination in _expand(branch, matrix.tables):
                if not any(_is_excluded(combination, exclude) for exclude in grid.excludes):
                    yield combination
