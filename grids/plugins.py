"""A user's own model, attack or defense, loaded from one Python file."""

import inspect
import sys
import traceback
from collections.abc import Mapping
from importlib.util import decode_source
from itertools import chain
from pathlib import Path
from types import ModuleType

from fl.errors import InputError, suggest
from fl.files import digest, from_home
from fl.settings import Component


def read_source(path: Path) -> str:
    try:
        return decode_source(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not Python text: {error}") from None


def _module(path: Path, source: str) -> ModuleType:
    """The same source is executed only once in a process, wherever it lies."""
    name = f"fedmast_plugin_{digest(source)}"
    if name in sys.modules:
        return sys.modules[name]
    module = ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module  # dataclasses and pydantic look it up while it executes
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:  # a script's `sys.exit()` would else end the command as a success
        del sys.modules[name]
        raise InputError(_import_failure(path, error)) from error
    return module


def _import_failure(path: Path, error: BaseException) -> str:
    """A message with the last line of the plug-in that ran."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    where = f"{path}, line {lines[-1]}" if lines else path
    if isinstance(error, SystemExit):
        return f"{where}: it calls sys.exit() when it is imported"
    return f"{where}: {type(error).__name__}: {error}"


def load(path: Path, source: str, name: str, bases: tuple[type[Component], ...]) -> type[Component]:
    """The class called `name` that the source defines. It must be complete, and subclass one of `bases`."""
    module = _module(path, source)
    members = {
        key: member
        for key, member in vars(module).items()
        if inspect.isclass(member) and member.__module__ == module.__name__
    }
    if name not in members:
        hint = f"; {suggest(name, members)}" if members else ""
        raise InputError(f"{path} defines no class {name}{hint}")
    found = members[name]
    if not issubclass(found, bases):
        wanted = " or ".join(f"{base.__module__}.{base.__name__}" for base in bases)
        raise InputError(f"{name} in {path} must subclass {wanted}")
    if inspect.isabstract(found):
        raise InputError(f"{name} in {path} must define {', '.join(sorted(found.__abstractmethods__))}()")
    return found


def split(text: str, folder: Path) -> tuple[Path, str]:
    """The file and the class of `FILE.py:CLASS`."""
    file, _, member = text.rpartition(":")
    if not file:
        raise InputError(f"name the class too, as in {text}:MyClass")
    return folder / from_home(file), member


def load_any(
    folder: Path, text: str, bases: Mapping[str, tuple[type[Component], ...]]
) -> tuple[str, str, type[Component]]:
    """The kind, name and class of `FILE.py:CLASS`, whichever kind it is."""
    path, member = split(text, folder)
    all_bases = tuple(chain.from_iterable(bases.values()))
    component = load(path, read_source(path), member, all_bases)
    kind = next(kind for kind in bases if issubclass(component, bases[kind]))
    return kind, member, component
