"""How every figure looks. Lines differ in dash and marker as well as colour, and so survive grey print."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from orchestrator.analysis.characters import printable

BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, "#CC79A7", "#56B4E9", "#000000")
"""Okabe and Ito's palette for colour-blind readers, less its yellow, which is faint on white."""
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "osD^vPXh"
WIDTH = 7.0
"""Inches: both columns of a paper."""
_SETTINGS = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.bbox": "tight",
    "savefig.pad_inches": 0.03,
    "svg.hashsalt": "fedmast",
    "text.parse_math": False,  # a label's $ is a dollar
}


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    pdf: bytes
    svg: bytes


@dataclass(frozen=True)
class Pages:
    """The conditions that a kind of figure shows, split over as many figures as they need, up to a limit."""

    conditions: list[str]
    per_page: int = 12
    most_pages: int = 4

    def __iter__(self) -> Iterator[tuple[str, list[str]]]:
        """For each figure, what its file's name ends in, and its conditions."""
        drawn = self.conditions[: self.per_page * self.most_pages]
        for number, start in enumerate(range(0, len(drawn), self.per_page), 1):
            suffix = f"-{number}" if number > 1 else ""
            yield suffix, drawn[start : start + self.per_page]

    @property
    def note(self) -> list[str]:
        """A sentence for the caption, if some are not drawn."""
        most = self.per_page * self.most_pages
        if len(self.conditions) <= most:
            return []
        return [f"Only {most} of {len(self.conditions)} settings are drawn: choose with --where."]


@contextmanager
def styled() -> Iterator[None]:
    """Our style for the block, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def canvas(height: float, width: float = WIDTH) -> Figure:
    return Figure((width, height), layout="constrained")


def label(text: str, width: int = 34) -> str:
    return textwrap.fill(printable(text), width, break_on_hyphens=False)


def percent_axis(axes: Axes, least: float = 5) -> None:
    """Make the axis at least so many points high, lest one image look like a trend, and within about 0 to 100."""
    low, high = axes.get_ylim()
    missing = max(0, least - (high - low)) / 2
    low, high = low - missing, high + missing
    height = min(high - low, 100)
    low = min(max(low, 0), 100 - height)
    high = low + height
    axes.set_ylim(low - 0.04 * (high - low), high + 0.04 * (high - low))


class Pens:
    """A name keeps its look in all figures of a report."""

    def __init__(self) -> None:
        self._numbers = {"fedmast": 0, "fedavg": 1}

    def __call__(self, name: str) -> dict[str, Any]:
        number = self._numbers.setdefault(name, len(self._numbers))
        looks = {"color": COLOURS, "linestyle": _DASHES, "marker": _MARKERS}
        return {part: choices[number % len(choices)] for part, choices in looks.items()}

    def legend(self, figure: Figure, lines: dict[str, str]) -> None:
        """`lines` gives each pen's name its text. The figure grows to make room."""
        texts = [label(text, 48) for text in lines.values()]
        longest = max(len(line) for text in texts for line in text.splitlines())
        columns = max(1, min(len(lines), int(figure.get_figwidth() / (0.6 + 0.06 * longest))))
        figure.set_figheight(figure.get_figheight() + 0.18 * math.ceil(len(lines) / columns))
        handles = [Line2D([], [], **self(name)) for name in lines]
        legend = figure.legend(handles, ["."] * len(texts), loc="outside upper center", ncols=columns, handlelength=3)
        # Matplotlib would drop a label that begins with an underscore.
        for placed, text in zip(legend.get_texts(), texts, strict=True):
            placed.set_text(text)


def picture(figure: Figure, name: str, caption: str) -> Picture:
    """The figure as PDF and SVG, without dates, so that the same results give the same files."""
    pdf, svg = io.BytesIO(), io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    figure.set_layout_engine("none")
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Picture(name=name, caption=caption, pdf=pdf.getvalue(), svg=svg.getvalue())
