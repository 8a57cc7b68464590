"""A finished table, before it takes a format. All of its text is plain."""

import math
from dataclasses import dataclass, field

DASH = "\N{EN DASH}"
FAILED_MARK = "†"


@dataclass
class Cell:
    value: float | None = None
    """In the unit of its column."""
    spread: float | None = None
    remark: str = ""
    """Stands beside the value, or in its place."""
    digits: int | None = 2
    """Decimals; None for three significant figures."""
    best: bool = False

    def number(self, value: float) -> str:
        if self.digits is not None:
            return f"{value:.{self.digits}f}"
        return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"

    @property
    def finite(self) -> bool:
        return self.value is not None and math.isfinite(self.value)

    @property
    def text(self) -> str:
        if self.value is None:
            return self.remark or DASH
        spread = "" if self.spread is None else f" ± {self.number(self.spread)}"
        return self.number(self.value) + spread + (f" ({self.remark})" if self.remark else "")


@dataclass
class Row:
    keys: list[str]
    cells: list[Cell]
    settings: dict[str, str] = field(default_factory=dict)
    """What the notes say of this row, for a format that has no notes."""
    attack_fails: bool = False


@dataclass
class Table:
    name: str
    title: str
    caption: str
    """Says which statistic the cells are, and over which rounds."""
    keys: list[str]
    columns: list[str]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)

    def labels(self, row: Row) -> list[str]:
        """The row's keys, with a mark on an attack that fails against FedAvg."""
        pairs = zip(self.keys, row.keys, strict=True)
        return [f"{value} {FAILED_MARK}" if row.attack_fails and key == "attack" else value for key, value in pairs]
