"""Tables for a terminal of any width. Nothing is ever cut short.

The lines are laid out here because Rich's own tables shorten cells to fit, and take a millisecond for each.
"""

import textwrap

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from orchestrator.analysis.tables.formats.text import bands, blocks, headers, printable
from orchestrator.analysis.tables.model import Table

_GAP, _PROSE_WIDTH = 2, 110


def _pad(text: str, width: int, right: bool = False) -> str:
    filler = " " * (width - cell_len(text))
    return filler + text if right else text + filler


def _grid(table: Table, room: int) -> Text:
    labels = [list(map(printable, table.labels(row))) for row in table.rows]
    texts = [[printable(cell.text) for cell in row.cells] for row in table.rows]
    heads = headers(table)
    widths = [max(map(cell_len, [*lines, *(row[at] for row in texts)])) + _GAP for at, lines in enumerate(heads)]
    keys = list(map(printable, table.keys))
    key_widths = [max(map(cell_len, [key, *(row[at] for row in labels)])) + 1 for at, key in enumerate(keys)]
    # Where room is short, the keys before the defense become headings.
    leading = blocks(table)
    shared = len({tuple(row[:leading]) for row in labels}) < len(labels)
    lifted = leading if shared and sum(key_widths) + sum(widths) > room else 0
    indent = " " * bool(lifted)

    def stub(names: list[str]) -> str:
        return indent + "".join(map(_pad, names[lifted:], key_widths[lifted:]))

    out, margin = Text(), cell_len(stub(keys))
    for band in bands(widths, room - margin):
        for line, start in enumerate([" " * margin, stub(keys)]):
            if (text := start + "".join(_pad(heads[at][line], widths[at], True) for at in band)).strip():
                out.append(text.rstrip() + "\n", "bold")
        out.append("─" * (margin + sum(widths[at] for at in band)) + "\n", "dim")
        previous: list[str] = []
        for row, names, cells in zip(table.rows, labels, texts, strict=True):
            if lifted and names[:lifted] != previous[:lifted]:
                pairs = zip(keys[:lifted], names, strict=False)
                out.append(", ".join(f"{key} {name}" for key, name in pairs if name) + "\n", "cyan")
            out.append(stub(previous := names))
            for at in band:
                out.append(_pad(cells[at], widths[at], True), "bold green" if row.cells[at].best else None)
            out.append("\n")
        out.append("\n" * (band.stop < len(widths)))
    return out


def show(table: Table, console: Console) -> None:
    def prose(text: str, indent: str = "") -> str:
        width = min(console.width, _PROSE_WIDTH)
        lines = textwrap.wrap(
            printable(text), width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
        return "".join(f"{line}\n" for line in lines)

    whole = Text.assemble(
        (prose(f"{table.name}: {table.title}"), "bold"),
        prose(table.caption) + "\n",
        _grid(table, console.width),
        "\n" * bool(table.notes),
        ("".join(prose(note, "  ") for note in table.notes), "dim"),
    )
    for line in whole.split(allow_blank=True) if console.is_terminal else [whole.plain]:
        console.print(line, soft_wrap=True, markup=False, emoji=False, highlight=False)
