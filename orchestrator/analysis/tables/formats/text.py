"""What the formats share."""

from collections.abc import Sequence

from orchestrator.analysis.tables.layout import owner
from orchestrator.analysis.tables.model import Table


def printable(text: str) -> str:
    """On one line, with control characters spelt out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def bands(widths: Sequence[float], room: float) -> list[range]:
    """The columns in runs that each fit the room; one that is too wide stands alone."""
    starts, used = [0], 0.0
    for position, width in enumerate(widths):
        if used and used + width > room:
            starts.append(position)
            used = 0
        used += width
    return [range(start, stop) for start, stop in zip(starts, [*starts[1:], len(widths)], strict=True)]


def headers(table: Table) -> list[list[str]]:
    """Two lines for each column, so that it is hardly wider than its figures. The first may be empty."""
    widths = (max(len(row.cells[at].text) for row in table.rows) for at in range(len(table.columns)))
    return list(map(_lines, map(printable, table.columns), widths))


def blocks(table: Table) -> int:
    """How many keys come before the defense. Rows that agree in them are rivals."""
    return next((at for at, key in enumerate(table.keys) if owner(key) == "defense"), 0)


def _lines(header: str, width: int) -> list[str]:
    if ": " in header:
        return header.rsplit(": ", 1)
    breaks = [at for at, character in enumerate(header) if character == " "]
    if len(header) <= max(width, 9) or not breaks:
        return ["", header]
    at = min(breaks, key=lambda at: max(at, len(header) - at - 1))
    return [header[:at], header[at + 1 :]]
