"""Mistakes in what a user gave us, and the matching of the names that they type."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Bad input. The message is complete: the command prints it and exits with status 2."""


class DamagedFileError(InputError):
    """A stored file is truncated or altered. The message names it."""


def canonical(name: str) -> str:
    """The form in which names are compared: case, `-` and `_` make no difference."""
    return name.strip().lower().replace("_", "-")


def suggest(name: str, valid: Iterable[str]) -> str:
    """The end of an error message: the nearest valid name, or all of them if none is near."""
    spelling = {canonical(option): option for option in valid}
    if near := get_close_matches(canonical(name), spelling, n=1):
        return f"did you mean {spelling[near[0]]!r}?"
    return f"choose from {', '.join(spelling.values())}"


def match(name: str, valid: Iterable[str], kind: str) -> str:
    """The member of `valid` that `name` spells."""
    spelling = {canonical(option): option for option in valid}
    if canonical(name) not in spelling:
        raise InputError(f"unknown {kind} {name!r}; {suggest(name, spelling.values())}")
    return spelling[canonical(name)]
