"""What the names and keys in one grid stand for."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic.fields import FieldInfo

from fl.attack import Campaign
from fl.data import cache
from fl.errors import InputError, canonical, match
from fl.files import digest, from_home
from fl.settings import Component, NamesFile
from grids import catalog, plugins
from grids.identity import SHARED_BY_ATTACKS
from grids.run_settings import RunSettings
from grids.schema import checked, fields, names_file


@dataclass(frozen=True)
class Choice:
    """One value of `model`, `attack` or `defense`."""

    label: str
    base: str
    """The label of what it is a variant of, or else its own."""
    use: str
    component: type[Component]


class Key(NamedTuple):
    kind: str
    """`federation`, or the kind of component that it sets."""
    label: str = ""
    """The one choice, with its variants, that it touches; empty for any."""
    name: str = ""
    """The dotted setting; empty for the key that chooses the component."""


@dataclass
class Names:
    choices: dict[str, dict[str, Choice]] = field(
        default_factory=lambda: {
            kind: {name: Choice(name, name, name, component) for name, component in built_in.items()}
            for kind, built_in in catalog.BUILT_IN.items()
        }
    )
    files: dict[str, dict[str, bytes]] = field(default_factory=dict)
    paths: dict[str, Path] = field(default_factory=dict)
    """Where each `NAME@DIGEST` was read."""

    def _plugin(self, kind: str, text: str, folder: Path, label: str | None = None) -> Choice:
        path, member = plugins.split(text, folder)
        source = plugins.read_source(path)
        component = plugins.load(path, source, member, catalog.BASES[kind])
        # The text is decoded, so a coding comment in it no longer holds.
        content = re.sub(r"\A((?:.*\n)?[ \t]*#.*coding[:=][ \t]*)[-\w.]+", r"\1utf-8", source).encode()
        name = next(iter(self.files.setdefault(digest(source), {path.name: content})))
        # Settings under a built-in's name are the built-in's alone, even if this class is called the same.
        taken = canonical(member) in (*catalog.BUILT_IN[kind], *catalog.VARIANTS[kind])
        return Choice(
            label or member, label if label and taken else member, f"{name}@{digest(source)}:{member}", component
        )

    def _add(self, kind: str, choice: Choice) -> Choice:
        for known in self.choices[kind].values():
            if canonical(known.label) == canonical(choice.label) and known != choice:
                raise InputError(f"there is already a {kind} called {known.label}: give this one a name of its own")
        return self.choices[kind].setdefault(choice.label, choice)

    def choose(self, kind: str, text: Any, folder: Path) -> Choice:
        if not isinstance(text, str):
            raise InputError(f"must be a name, not {text!r}")
        if is_plugin(text):
            return self._add(kind, self._plugin(kind, text, folder))
        return self.choices[kind][match(text, self.choices[kind], kind)]

    def define(self, kind: str, label: str, use: Any, folder: Path) -> None:
        """Add a named variant of a built-in or a plug-in."""
        if not label.strip() or "." in label or not label.isprintable():
            raise InputError("a variant's name must be printable, without a '.'")
        if not isinstance(use, str):
            raise InputError(f"must be a name, not {use!r}")
        if is_plugin(use):
            self._add(kind, self._plugin(kind, use, folder, label))
        else:
            base = match(use, catalog.BUILT_IN[kind], f"built-in {kind}")
            self._add(kind, Choice(label, base, base, catalog.BUILT_IN[kind][base]))

    def key(self, text: str) -> tuple[Key, FieldInfo | None]:
        first, _, rest = text.partition(".")
        kind = canonical(first)
        if kind in catalog.KINDS and rest:
            label, _, name = rest.rpartition(".py:")[2].partition(".")
            known = {c.base: c for c in self.choices[kind].values()} | self.choices[kind]
            settings = fields(known[label := match(label, known, kind)].component)
            if not settings:
                raise InputError(f"{label} has no settings")
            name = match(name, settings, f"setting of {label}:")
            return Key(kind, label, name), settings[name]
        shared = {key: f for key, f in fields(Campaign).items() if key.partition(".")[0] in SHARED_BY_ATTACKS}
        name = match(text, [*fields(RunSettings), *catalog.KINDS, *shared], "key")
        if name in catalog.KINDS:
            return Key(name), None
        return (
            (Key("attack", "", name), shared[name])
            if name in shared
            else (Key("federation", "", name), fields(RunSettings)[name])
        )

    def value(self, key: Key, setting: FieldInfo | None, given: Any, folder: Path) -> Any:
        """A checked value. Paths are relative to `folder`."""
        if setting is None:
            return self.choose(key.kind, given, folder)
        value = checked(setting, given)
        if key == Key("federation", "", "dataset"):
            cache.outline(value)
        return self._file(value, mark, folder) if (mark := names_file(setting)) else value

    def _file(self, text: str, mark: NamesFile, folder: Path) -> str:
        if canonical(text) in mark.keywords:
            return canonical(text)
        path = folder / from_home(text)
        try:
            sidecars = [other for suffix in mark.sidecars if (other := path.with_suffix(suffix)).is_file()]
            contents = {file.name: file.read_bytes() for file in (path, *sidecars)}
        except (OSError, ValueError) as error:
            words = f"; it is not {' or '.join(map(repr, mark.keywords))} either" if mark.keywords else ""
            raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}{words}") from None
        key = digest([hashlib.sha256(content).hexdigest() for content in contents.values()])
        reference = f"{next(iter(self.files.setdefault(key, contents)))}@{key}"
        self.paths[reference] = path
        return reference


def is_plugin(text: Any) -> bool:
    return isinstance(text, str) and (".py:" in text or text.endswith(".py"))
