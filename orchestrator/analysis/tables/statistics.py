"""Which rounds a figure covers, and how seeds become one figure."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from fl.errors import InputError, canonical
from orchestrator.analysis.results.entry import Entry

FINAL_ROUNDS = 100
NAMED_WINDOWS = {"final": "final rounds", "all": "whole run", "last": "last round", "attack": "attack window"}


@dataclass(frozen=True)
class Window:
    name: str = "final"
    span: tuple[int, int] | None = None

    @classmethod
    def parse(cls, text: str) -> "Window":
        if canonical(text) in NAMED_WINDOWS:
            return cls(canonical(text))
        if found := re.fullmatch(r"(\d{1,6})(?:[-:](\d{1,6}))?", text.strip()):
            first, last = int(found[1]), int(found[2] or found[1])
            if first <= last:
                return cls(f"rounds {first}-{last}", (first, last))
        raise InputError(f"unknown window {text!r}; give {', '.join(NAMED_WINDOWS)}, or rounds as in 20-50")

    @property
    def title(self) -> str:
        return NAMED_WINDOWS.get(self.name, self.name)

    def rounds(self, entry: Entry) -> tuple[int, int]:
        """First and last, both included. First is the larger if the run ends before the window begins."""
        length = entry.run.config["rounds"]
        if self.span:
            return self.span[0], min(self.span[1], length)
        if self.name == "attack":
            return entry.attack_window
        return {"final": max(length - FINAL_ROUNDS, length // 2) + 1, "all": 1, "last": length}[self.name], length

    def decisions(self, entry: Entry) -> tuple[int, int]:
        """Decisions are counted over the attack window, or the part of it that is asked for by number."""
        first, last = entry.attack_window
        return (max(first, self.span[0]), min(last, self.span[1])) if self.span else (first, last)


def _within(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) tan(angle)), by the finite series of Student's distribution."""
    odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total


@cache
def t_quantile(freedom: int) -> float:
    """The 97.5th percentile. SciPy has it, but importing that would take a third of `fedmast tables`' second."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _within(middle, freedom) < 0.95 else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def over_seeds(values: Sequence[float]) -> tuple[float, float]:
    """The mean of two or more runs' figures, and half the width of its 95% t-interval."""
    count = len(values)
    mean = math.fsum(values) / count
    variance = math.fsum((value - mean) ** 2 for value in values) / (count - 1)
    return mean, t_quantile(count - 1) * math.sqrt(variance / count)
