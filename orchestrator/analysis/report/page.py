"""One HTML file that needs nothing else, and its figures as PDF."""

import base64
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from fl.files import write_bytes
from orchestrator.analysis.report.curves import curves
from orchestrator.analysis.report.decisions import decision_map, typical_runs
from orchestrator.analysis.report.style import Pens, Picture, styled
from orchestrator.analysis.report.summaries import heat_maps, sweep
from orchestrator.analysis.results.entry import Entry
from orchestrator.analysis.tables import caveats, named_tables
from orchestrator.analysis.tables.formats.text import blocks, printable
from orchestrator.analysis.tables.layout import ABSENT, grouped, shown
from orchestrator.analysis.tables.named import NAMED
from orchestrator.analysis.tables.pivot import Request

PAGE = "report.html"


def pictures(request: Request, mapped: Sequence[Entry]) -> Iterator[Picture]:
    def runs_of(*names: str) -> Request:
        chosen = {entry for name in names for entry in NAMED[name].runs(name, request.entries)}
        return replace(request, entries=[entry for entry in request.entries if entry in chosen])

    pens, compared = Pens(), runs_of("main", "adaptive", "stress")
    yield from heat_maps(compared)
    yield from curves(compared, pens)
    yield from sweep(runs_of("budget"), "budget", "Attackers a round", pens)
    yield from sweep(runs_of("heterogeneity"), "alpha", "Dirichlet alpha", pens)
    yield from map(decision_map, mapped or typical_runs(compared.entries))


def _provenance(entries: Sequence[Entry]) -> dict[str, Any]:
    values: dict[str, dict[Any, None]] = {}
    for entry in entries:
        for key, value in entry.settings.items():
            values.setdefault(key, {})[value] = None
    environments = Counter(json.dumps(each) for entry in entries for each in entry.environments)
    varying = [key for key, found in values.items() if len(found) > 1 and key not in ("attack", "defense", "seed")]
    return {
        "states": Counter(entry.state for entry in entries),
        "data": Counter((entry.run.config["dataset"], entry.fingerprint) for entry in entries),
        "environments": [(json.loads(text), count) for text, count in environments.items()],
        "settings": {key: ", ".join(map(shown, found)) for key, found in values.items()},
        "runs": [
            (e, ", ".join(f"{k} {shown(e.settings[k])}" for k in varying if e.settings.get(k, ABSENT) != ABSENT))
            for e in entries
        ],
    }


def write_report(request: Request, mapped: Sequence[Entry], command: str, out: Path) -> list[Path]:
    """`mapped` are the runs whose decisions are drawn; by default one for each attack."""
    tables = named_tables(request)
    with styled():
        drawn = list(pictures(request, mapped))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    html = templates.get_template(PAGE).render(
        tables=[(table, blocks(table)) for table in tables],
        pictures=drawn,
        warnings=caveats.unfinished(request.entries) + caveats.about_data(grouped(request.entries)),
        command=command,
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        versions={name: version(name) for name in ("fedmast", "duckdb", "pyarrow", "matplotlib")},
        **_provenance(request.entries),
    )
    files = {out / PAGE: html.encode()} | {out / f"{each.name}.pdf": each.pdf for each in drawn}
    out.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        write_bytes(path, content)
    return list(files)
