"""One sheet, whatever the number of tables. Figures are not rounded, and each has a column to itself."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.analysis.tables.formats.text import printable
from orchestrator.analysis.tables.model import Table

Record = dict[str, str | float | None]


def escape(text: str) -> str:
    """A spreadsheet takes what follows an apostrophe as text, not as a formula."""
    text = printable(text)
    is_number = text.removeprefix("-").replace(".", "", 1).isdigit()
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number else text


def _records(table: Table) -> Iterator[Record]:
    for position, row in enumerate(table.rows):
        record: Record = {"table": table.name, **dict(zip(table.keys, row.keys, strict=True))}
        for header, cell in zip(table.columns, row.cells, strict=True):
            if cell.digits == 0 or cell.value is None:
                record[header] = cell.value
            else:
                record[header] = float(f"{cell.value:.12g}")
            record[f"{header} spread"] = None if cell.spread is None else float(f"{cell.spread:.12g}")
            record[f"{header} remark"] = cell.remark or None
        fails = "true" if row.attack_fails else None
        notes = None if position else " ".join(table.notes)
        yield record | row.settings | {"attack fails": fails, "statistic": table.caption, "notes": notes}


def render(tables: Sequence[Table]) -> str:
    records = [record for table in tables for record in _records(table)]
    always = {name for table in tables for name in table.columns}
    used = {name for record in records for name, value in record.items() if value is not None} | always
    first = ["table", *(key for table in tables for key in table.keys)]
    last = ["attack fails", "statistic", "notes"]
    middle = (name for record in records for name in record if name not in last)
    names = [name for name in dict.fromkeys([*first, *middle, *last]) if name in used]
    out = io.StringIO()
    rows: Iterable[Iterable[str | float | None]] = [names, *(map(record.get, names) for record in records)]
    csv.writer(out, lineterminator="\n").writerows(
        [escape(v) if isinstance(v, str) else v for v in row] for row in rows
    )
    return out.getvalue()
