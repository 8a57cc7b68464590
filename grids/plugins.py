"""A user's own model, attack or defense, loaded from one Python file."""

import inspect
import sys
import traceback
from collections.abc import Mapping
from importlib.util import decode_source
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
    name = f"fedmast_plugin_{digest(source)}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except (Exception, SystemExit) as error:  # a script's `sys.exit()` would else end the command as a success
            del sys.modules[name]
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            where = f"{path}, line {lines[-1]}" if lines else path
            if isinstance(error, SystemExit):
                raise InputError(f"{where}: it calls sys.exit() when it is imported") from error
            raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    return sys.modules[name]


def load(path: Path, source: str, name: str, bases: tuple[type[Component], ...]) -> type[Component]:
    module = _module(path, source)
    members = {
        key: member
        for key, member in vars(module).items()
        if inspect.isclass(member) and member.__module__ == module.__name__
    }
    if name not in members:
        raise InputError(f"{path} defines no class {name}" + (f"; {suggest(name, members)}" if members else ""))
    found = members[name]
    if not issubclass(found, bases):
        raise InputError(f"{name} in {path} must subclass {' or '.join(f'{b.__module__}.{b.__name__}' for b in bases)}")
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
    component = load(path, read_source(path), member, sum(bases.values(), ()))
    return next(kind for kind in bases if issubclass(component, bases[kind])), member, component
