"""The grids that ship with the product."""

import tomllib
from importlib.resources import files

_MATRIX = "\n[[matrix]]\n"


def _written() -> dict[str, str]:
    entries = sorted((entry for entry in files(__name__).iterdir() if entry.name.endswith(".toml")), key=str)
    return {entry.name.removesuffix(".toml"): entry.read_text("utf-8") for entry in entries}


def presets() -> dict[str, str]:
    """Each preset's text. A table's preset is `paper` with only that table's matrices, so they share run ids."""
    written = _written()
    head, *matrices = written["paper"].split(_MATRIX)
    shared = head.partition("\n")[2]
    for matrix in matrices:
        for table in tomllib.loads(matrix)["tables"]:
            start = f"# The runs of `paper` that are behind its `{table}` table.\n{shared}"
            written[table] = written.get(table, start) + _MATRIX + matrix
    return written
