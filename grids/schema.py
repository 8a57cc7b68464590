"""Dotted keys into settings classes, and the checking of one value at a time."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from fl.errors import InputError, match, suggest
from fl.settings import NamesFile, Settings
from grids.overrides import assignment

_SHOULD_BE = "Input should be "
"""How most of pydantic's messages begin."""


@cache
def fields(kind: type[Settings]) -> dict[str, FieldInfo]:
    """The settings by dotted key, those of nested groups included."""
    found: dict[str, FieldInfo] = {}
    for name, field in kind.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            found |= {f"{name}.{key}": inner for key, inner in fields(field.annotation).items()}
        else:
            found[name] = field
    return found


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= flatten(value, prefix=f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `flatten`."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *groups, name = key.split(".")
        node = tree
        for group in groups:
            node = node.setdefault(group, {})
        node[name] = value
    return tree


def names_file(field: FieldInfo) -> NamesFile | None:
    """The setting's mark, if it is a path."""
    return next((mark for mark in field.metadata if isinstance(mark, NamesFile)), None)


@cache
def _adapter(field: FieldInfo) -> TypeAdapter[Any]:
    kind: Any = Annotated[field.annotation, None, *field.metadata]  # `Annotated` needs at least one annotation
    return TypeAdapter(kind, config=ConfigDict(strict=True, allow_inf_nan=False))


def checked(field: FieldInfo, value: Any) -> Any:
    """The value as the setting holds it. Raises `InputError` if it does not fit."""
    try:
        return _adapter(field).validate_python(value)
    except ValidationError as error:
        if isinstance(value, list) and any(problem["type"] == "tuple_type" for problem in error.errors()):
            return checked(field, tuple(value))
        raise InputError(explain(error, value)) from None


def explain(error: ValidationError, value: Any) -> str:
    """What the value should have been, in a grid's terms rather than Python's."""
    problems = error.errors()
    # Of a union's branches, the one whose type fits has the message that helps.
    out_of_range = [problem for problem in problems if problem["type"].startswith(("greater", "less"))]
    problems = out_of_range or problems
    wanted = [problem["msg"].removeprefix(_SHOULD_BE).replace("tuple", "list") for problem in problems]
    verb = "must be " if problems[0]["msg"].startswith(_SHOULD_BE) else ""
    message = f"{verb}{', or '.join(dict.fromkeys(wanted))}, not {value!r}"
    for problem in problems:
        if problem["type"] == "literal_error" and isinstance(problem["input"], str):
            allowed = re.findall("'([^']*)'", problem["ctx"]["expected"])
            hint = suggest(problem["input"], allowed)
            is_guess = hint.endswith("?")  # otherwise it only lists them again
            return f"{message}; {hint}" if is_guess else message
    return message


def validated(kind: type[Settings], values: dict[str, Any]) -> Any:
    """An instance of `kind`, from values by dotted key.

    A group of which only some settings are given keeps the rest as `kind` has them.
    """
    tree = nest(values)
    for name, field in kind.model_fields.items():
        if isinstance(field.default, Settings) and isinstance(tree.get(name), dict):
            tree[name] = dict(field.default) | tree[name]
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"])
        raise ValueError(f"{key or kind.__name__}: {problem['msg']}") from None


def assigned(kind: type[Settings], texts: Iterable[str]) -> dict[str, Any]:
    """Checked values for one class's settings, from `--set KEY=VALUE`."""
    values = {}
    for text in texts:
        key, value = assignment(text, "--set")
        try:
            name = match(key, fields(kind), "setting")
            values[name] = checked(fields(kind)[name], value)
        except InputError as error:
            raise InputError(f"--set {key}: {error}") from None
    return values
