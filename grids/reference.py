"""Every name and setting, as `fedmast list` and the reference page show them."""

import inspect
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fl.attack import Campaign
from fl.data import cache
from fl.data.catalog import BUILT_IN
from fl.errors import match
from fl.settings import Settings
from grids import catalog, plugins
from grids.identity import SHARED_BY_ATTACKS
from grids.names import is_plugin
from grids.presets import presets
from grids.run_settings import RunSettings
from grids.schema import fields


class Section(NamedTuple):
    topics: tuple[str, ...]
    title: str
    about: str
    rows: list[tuple[str, ...]]
    header: tuple[str, ...] = ("Setting", "Default", "Meaning")


def _rows(kind: type[Settings], skip: Iterable[str] = ()) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for key, field in fields(kind).items():
        default = "required" if field.is_required() else field.get_default(call_default_factory=True)
        shown = "unset" if default is None else json.dumps(default, default=str)
        rows += [] if key in skip else [(key, shown, " ".join((field.description or "").split()))]
    return rows


def _component(kind: str, name: str, component: type[Settings]) -> Section:
    shared = fields(Campaign)
    same = [
        key
        for key, f in fields(component).items()
        if kind == "attack" and key in shared and shared[key].default == f.default
    ]
    return Section((f"{kind}s", name), f"{kind} {name}", inspect.getdoc(component) or "", _rows(component, same))


def _data_sets() -> Section:
    rows: list[tuple[str, ...]] = []
    for name in dict.fromkeys([*BUILT_IN, *cache.cached_names()]):
        facts = cache.outline(name).facts
        channels, height, width = facts.shape
        about = BUILT_IN[name].about if name in BUILT_IN else "imported"
        rows.append((name, f"{width}x{height}x{channels}, {facts.classes} classes", about))
    return Section(("datasets",), "data sets", "Values of `dataset`.", rows, ("Name", "Images", "What it is"))


def sections(topic: str | None = None) -> list[Section]:
    if topic and is_plugin(topic):
        kind, member, component = plugins.load_any(Path(), topic, catalog.BASES)
        return [_component(kind, member, component)]
    shared = (
        "Keys of `[run]` too, without the attack's name: " + ", ".join(f"`{key}`" for key in SHARED_BY_ATTACKS) + "."
    )
    found = [
        Section(
            ("run",),
            "run",
            "Keys of `[run]` and `[matrix]`, beside `model`, `attack` and `defense`.",
            _rows(RunSettings),
        ),
        Section(("attacks",), "every attack", shared, _rows(Campaign)),
    ]
    for kind in catalog.KINDS:
        found += [_component(kind, name, component) for name, component in catalog.BUILT_IN[kind].items()]
        for name, variant in catalog.VARIANTS[kind].items():
            changes = ", ".join(f"`{key} = {json.dumps(value)}`" for key, value in variant.items() if key != "use")
            found.append(Section((f"{kind}s", name), f"{kind} {name}", f"`{variant['use']}` with {changes}.", []))
    rows: list[tuple[str, ...]] = [(name, text.partition("\n")[0].lstrip("# ")) for name, text in presets().items()]
    found += [
        _data_sets(),
        Section(("presets",), "presets", "Values of `GRID`.", rows, ("Name", "What it runs")),
    ]
    if topic is None:
        return found
    topic = match(topic, [name for section in found for name in section.topics], "topic")
    return [section for section in found if topic in section.topics]


def as_markdown(chosen: list[Section]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"

    text = ""
    for section in chosen:
        text += f"\n## {section.title}\n\n{section.about}\n"
        if section.rows:
            text += "\n" + line(section.header) + line("---" for _ in section.header)
            text += "".join(line((f"`{name}`", *rest)) for name, *rest in section.rows)
    return text
