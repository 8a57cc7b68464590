"""What an import did with each file and row that it was given."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

_NAMES_SHOWN = 3


def some_of(names: Sequence[str], shown: int = _NAMES_SHOWN) -> str:
    """The first few names, and how many more there are."""
    text = ", ".join(names[:shown])
    if len(names) > shown:
        text += f" and {len(names) - shown:,} more"
    return text


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "2,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


class Account:
    """Readers say what they used and what they left out. `close` lists the rest, so that no file goes unmentioned."""

    def __init__(self) -> None:
        self._mentioned: set[str] = set()
        self._left_out: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._left_out_parts: list[str] = []
        self._notes: list[str] = []

    def use(self, names: Iterable[str]) -> None:
        """These files were read, or another line tells of them."""
        self._mentioned.update(names)

    def has_mentioned(self, name: str) -> bool:
        return name in self._mentioned

    def leave_out(self, name: str, reason: str, unit: str = "file") -> None:
        """Of one file, folder or row. Those with the same reason share a line."""
        self._mentioned.add(name)
        self._left_out[unit, reason].append(name)

    def leave_out_part(self, name: str, size: int, reason: str) -> None:
        self._left_out_parts.append(f"{name}, {counted(size, 'sample')} ({reason})")

    def note(self, text: str) -> None:
        """Of a choice that the import made, or of something in the data that its user should know."""
        if text not in self._notes:
            self._notes.append(text)

    def close(self, names: Iterable[str]) -> None:
        """Record as left out each of the input's files that nobody has mentioned."""
        for name in names:
            if name not in self._mentioned:
                kind = PurePosixPath(name).suffix.lower() or "no extension"
                self.leave_out(name, f"{kind}, not used")

    def lines(self) -> list[str]:
        """A line of text for each thing left out, then for each note."""
        left_out = list(self._left_out_parts)
        for (unit, reason), names in self._left_out.items():
            left_out.append(f"{counted(len(names), unit)} ({reason}): {some_of(names)}")
        return [f"Left out: {text}" for text in left_out or ["nothing"]] + [f"Note: {text}" for text in self._notes]
