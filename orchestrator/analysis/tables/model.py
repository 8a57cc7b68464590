"""A finished table, before it takes a format. All of its text is plain."""

import math
from dataclasses import dataclass, field

from orchestrator.analysis.characters import DASH, FAILED_MARK
from orchestrator.analysis.study.groups import owner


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
        """The value as this cell prints it."""
        if self.digits is not None:
            return f"{value:.{self.digits}f}"
        return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"

    @property
    def finite(self) -> bool:
        return self.value is not None and math.isfinite(self.value)

    @property
    def text(self) -> str:
        """As in `12.50 ± 0.25 (n=2)`."""
        if self.value is None:
            return self.remark or DASH
        text = self.number(self.value)
        if self.spread is not None:
            text += f" ± {self.number(self.spread)}"
        if self.remark:
            text += f" ({self.remark})"
        return text

    def add_remark(self, remark: str) -> None:
        self.remark = ", ".join(filter(None, [self.remark, remark]))


@dataclass
class Row:
    keys: list[str]
    cells: list[Cell]
    settings: dict[str, str] = field(default_factory=dict)
    """What the notes say of this row, for a format that has no notes."""
    attack_fails: bool = False


@dataclass(kw_only=True)
class Table:
    name: str
    title: str
    caption: str
    """Says which statistic the cells are, and over which rounds."""
    keys: list[str]
    """The headers of the columns that say what a row is."""
    columns: list[str]
    """The headers of the cells."""
    rows: list[Row]
    notes: list[str] = field(default_factory=list)

    def labels(self, row: Row) -> list[str]:
        """The row's keys, with a mark on an attack that fails against FedAvg."""
        pairs = zip(self.keys, row.keys, strict=True)
        return [marked(value, row.attack_fails and key == "attack") for key, value in pairs]

    @property
    def leading_keys(self) -> int:
        """How many keys come before the defense. Rows that agree in them are rivals, and make a block."""
        return next((place for place, key in enumerate(self.keys) if owner(key) == "defense"), 0)


def marked(attack: str, fails: bool) -> str:
    """The attack's name, with a mark if it fails against FedAvg."""
    return f"{attack} {FAILED_MARK}" if fails else attack
