"""What was assumed, ignored or out of sight, in a few lines however large the cluster is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

NAMED = 5


class Gap(NamedTuple):
    """Something that an answer rests on, and that the planner cannot see."""

    text: str
    remedy: str
    is_in_dump: bool = True  # so that --assume-complete closes it


class Notes:
    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}
        self.gaps: dict[Gap, dict[str, None]] = {}  # with their subjects

    def add(self, text: str, *subjects: str) -> None:
        """Notes with the same text become one line that lists their subjects."""
        self._subjects.setdefault(text, {}).update(dict.fromkeys(subjects))

    def add_gap(self, gap: Gap, *subjects: str) -> None:
        self.gaps.setdefault(gap, {}).update(dict.fromkeys(subjects))

    def copy(self) -> Notes:
        twin = Notes()
        twin._subjects = {text: dict(names) for text, names in self._subjects.items()}
        twin.gaps = {gap: dict(names) for gap, names in self.gaps.items()}
        return twin

    def lines(self) -> list[str]:
        return [about(text, list(names)) for text, names in self._subjects.items()]


def about(text: str, subjects: Sequence[str]) -> str:
    return f"{text}: {some(subjects)}" if subjects else text


def some(names: Sequence[str], limit: int = NAMED) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
