"""One HTML file that needs nothing else, and its figures as PDF."""

import base64
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from fl.files import write_bytes
from grids.titles import titles
from orchestrator.analysis.characters import printable
from orchestrator.analysis.report.curves import curves
from orchestrator.analysis.report.decisions import decision_map, typical_runs
from orchestrator.analysis.report.heat_map import heat_maps
from orchestrator.analysis.report.style import Pens, Picture, styled
from orchestrator.analysis.report.sweeps import sweep
from orchestrator.analysis.results.found import FoundRun
from orchestrator.analysis.study.groups import shown
from orchestrator.analysis.tables import notes
from orchestrator.analysis.tables.comparison import Comparison
from orchestrator.analysis.tables.named import NAMED, named_tables
from orchestrator.analysis.tables.request import Request

PAGE = "report.html"


def write_report(request: Request, *, mapped: Sequence[FoundRun], command: str, out: Path) -> list[Path]:
    """Returns the page, then the PDFs. `mapped` are the runs whose decisions are drawn; by default one an attack."""
    with styled():
        pictures = list(_pictures(request, mapped))
    html = _template().render(
        tables=named_tables(request),
        pictures=pictures,
        warnings=_warnings(request),
        command=command,
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        versions={name: version(name) for name in ("fedmast", "duckdb", "pyarrow", "matplotlib")},
        **_provenance(request.runs),
    )
    files = {out / PAGE: html.encode()} | {out / f"{picture.name}.pdf": picture.pdf for picture in pictures}
    out.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        write_bytes(path, content)
    return list(files)


def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return templates.get_template(PAGE)


def _pictures(request: Request, mapped: Sequence[FoundRun]) -> Iterator[Picture]:
    pens = Pens()
    ids = {run.id for name in ("main", "adaptive", "stress") for run in NAMED[name].select(request).runs}
    compared = request.narrowed([run for run in request.runs if run.id in ids])
    yield from heat_maps(compared)
    yield from curves(compared, pens)
    yield from sweep(NAMED["budget"].select(request), key="budget", title="Attackers a round", pens=pens)
    yield from sweep(NAMED["heterogeneity"].select(request), key="alpha", title="Dirichlet alpha", pens=pens)
    names = titles(run.planned for run in request.runs)
    for run in mapped or typical_runs(compared.runs):
        yield decision_map(run, names[run.id])


def _warnings(request: Request) -> list[str]:
    """What stands at the top of the page."""
    comparison = Comparison.of(request)
    with_figures = [group for group in comparison.groups if group.counted]
    return [
        *notes.on_uncounted(request.runs),
        *notes.on_flawed(comparison, with_figures),
        *notes.on_data(request.runs),
        *request.notes,
    ]


def _provenance(runs: Sequence[FoundRun]) -> dict[str, Any]:
    """The template's variables that say how the results were produced."""
    values: dict[str, dict[Any, None]] = defaultdict(dict)
    for run in runs:
        for key, value in run.settings.items():
            values[key][value] = None
    varying = [key for key, found in values.items() if len(found) > 1 and key not in ("attack", "defense", "seed")]

    def own_settings(run: FoundRun) -> str:
        return ", ".join(f"{key} {shown(run.settings[key])}" for key in varying if key in run.settings)

    environments = Counter(json.dumps(environment) for run in runs for environment in run.environments)
    return {
        "states": Counter(run.outcome for run in runs),
        "data": Counter((run.config["dataset"], run.fingerprint) for run in runs),
        "environments": [(json.loads(text), count) for text, count in environments.items()],
        "settings": {key: ", ".join(map(shown, found)) for key, found in values.items()},
        "runs": [(run, own_settings(run)) for run in runs],
    }
