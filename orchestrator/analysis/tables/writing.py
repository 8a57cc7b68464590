"""Tables as files."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from fl.files import write_bytes
from orchestrator.analysis.tables.formats import csv, latex, markdown
from orchestrator.analysis.tables.model import Table

FORMATS: dict[str, tuple[str, Callable[[Sequence[Table]], str]]] = {
    "markdown": (".md", markdown.render),
    "csv": (".csv", csv.render),
    "latex": (".tex", latex.render),
}
DOCUMENT = "all.tex"


def write(tables: Sequence[Table], out: Path, formats: Iterable[str] = FORMATS) -> list[Path]:
    """A file for each table and format and, with LaTeX, a whole document of them."""
    files: dict[Path, str] = {}
    for name in formats:
        suffix, render = FORMATS[name]
        files |= {out / f"{table.name}{suffix}": render([table]) for table in tables}
        if name == "latex":
            files[out / DOCUMENT] = latex.document(tables)
    out.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        write_bytes(path, text.encode())
    return list(files)
