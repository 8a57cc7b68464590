"""`table` environments that need only booktabs, and compile with pdfLaTeX whatever the labels hold."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from orchestrator.analysis.tables.formats.text import bands, blocks, headers, printable
from orchestrator.analysis.tables.model import DASH, FAILED_MARK, Row, Table

_SPECIAL = {character: f"\\{character}" for character in "&%$#_{}"} | {
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "±": r"$\pm$",
    FAILED_MARK: r"\dag{}",
    DASH: r"\textendash{}",
    **{
        letter: f"\\{macro}{{}}"
        for letter, macro in zip("ßøØæÆłŁ", ("ss", "o", "O", "ae", "AE", "l", "L"), strict=True)
    },
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_PAGE_LINES, _PAGE_CHARACTERS, _FLOATS_IN_A_ROW = 62, 116, 8
"""What a page holds in footnote size, with margins of 2 cm; and how many floats LaTeX can safely keep waiting."""


def _character(character: str) -> str:
    if character in _SPECIAL or character.isascii():
        return _SPECIAL.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    greek = re.fullmatch(r"GREEK SMALL LETTER (?!OMICRON)(\w+)", unicodedata.name(character, ""))
    if greek and "\u03b1" <= character <= "\u03c9":
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    return f"(U+{ord(character):04X})"


def escape(text: str) -> str:
    """A character that LaTeX's base fonts lack stands as its code point."""
    return re.sub("-(?=-)", "-{}", "".join(map(_character, printable(text))))


def _body(table: Table, rows: Sequence[Row], band: range) -> Iterator[str]:
    leading = blocks(table)
    ruled = len({tuple(row.keys[:leading]) for row in rows}) < len(rows)
    for position, row in enumerate(rows):
        labels = list(map(escape, table.labels(row)))
        if position and row.keys[:leading] == rows[position - 1].keys[:leading]:
            labels[:leading] = [""] * leading
        elif position and ruled:
            yield r"\midrule"
        cells = ((escape(row.cells[at].text), row.cells[at].best) for at in band)
        # The braces keep a leading parenthesis from being read as an argument of the rule above.
        line = " & ".join([*labels, *(rf"\textbf{{{text}}}" if best else text for text, best in cells)])
        yield "{}" * line.startswith("(") + line + r" \\"


def _tabular(table: Table, heads: Sequence[list[str]], rows: Sequence[Row], band: range) -> Iterator[str]:
    yield rf"\begin{{tabular}}{{{'l' * len(table.keys)}{'r' * len(band)}}}"
    yield r"\toprule"
    upper, lower = zip(*(heads[at] for at in band), strict=True)
    if any(upper):
        yield " & ".join([""] * len(table.keys) + list(map(escape, upper))) + r" \\"
    yield " & ".join(map(escape, [*table.keys, *lower])) + r" \\"
    yield r"\midrule"
    yield from _body(table, rows, band)
    yield from (r"\bottomrule", r"\end{tabular}")


def _width(text: str) -> float:
    """In digits, roughly."""
    return sum(0.65 if character in " .,:()-fijlrt" else 1.4 if character in "±%mwMW" else 1 for character in text)


def _pages(table: Table, length: int) -> Iterator[list[Row]]:
    """Rivals stay on one page if they fit. The rule above them takes most of a line."""
    page: list[Row] = []
    used, leading = 0.0, blocks(table)
    for _, block in groupby(table.rows, lambda row: row.keys[:leading]):
        rivals = list(block)
        for part in (rivals[at : at + length] for at in range(0, len(rivals), length)):
            if page and used + len(part) > length:
                yield page
                page, used = [], 0
            page += part
            used += len(part) + 0.6
    yield page


def _floats(table: Table) -> Iterator[str]:
    """A table that is too wide or too long for a page is continued."""
    columns = zip(*([*table.labels(row), *(cell.text for cell in row.cells)] for row in table.rows), strict=True)
    heads = headers(table)
    titles = [[key] for key in table.keys] + heads
    widths = [max(map(_width, (*lines, *texts))) + 3 for lines, texts in zip(titles, columns, strict=True)]
    across = bands(widths[len(table.keys) :], _PAGE_CHARACTERS - sum(widths[: len(table.keys)]))
    notes = " ".join(table.notes)
    pages = list(_pages(table, max(20, _PAGE_LINES - int(_width(notes) // _PAGE_CHARACTERS))))
    parts = [(rows, band) for band in across for rows in pages]
    for number, (rows, band) in enumerate(parts):
        caption = escape(f"{table.title}, continued." if number else f"{table.title}. {table.caption}")
        lines = [r"\begin{table}[tbp]", r"\centering\footnotesize", rf"\caption{{{caption}}}"]
        lines += [rf"\label{{tab:{table.name}}}"] * (not number) + [r"\smallskip", *_tabular(table, heads, rows, band)]
        if notes and number == len(parts) - 1:
            lines += [r"\par\smallskip\raggedright", escape(notes)]
        yield "\n".join([*lines, r"\end{table}", ""])


def render(tables: Iterable[Table]) -> str:
    floats = enumerate((text for table in tables for text in _floats(table)), 1)
    texts = (text + "\\clearpage\n" * (number % _FLOATS_IN_A_ROW == 0) for number, text in floats)
    return "% Needs \\usepackage{booktabs}.\n" + "\n".join(texts)


def document(tables: Iterable[Table]) -> str:
    return (
        "\\documentclass{article}\n\\usepackage[margin=2cm]{geometry}\n\\usepackage{booktabs}\n"
        f"\\begin{{document}}\n{render(tables)}\\end{{document}}\n"
    )
