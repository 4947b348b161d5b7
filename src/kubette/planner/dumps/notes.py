"""What was assumed or ignored, in a few lines however large the cluster is."""

from __future__ import annotations

from collections.abc import Sequence

NAMED = 5


class Notes:
    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, text: str, *subjects: str) -> None:
        """Notes with the same text become one line that lists their subjects."""
        self._subjects.setdefault(text, {}).update(dict.fromkeys(subjects))

    def copy(self) -> Notes:
        twin = Notes()
        twin._subjects = {text: dict(names) for text, names in self._subjects.items()}
        return twin

    def lines(self) -> list[str]:
        return [f"{text}: {some(list(names))}" if names else text for text, names in self._subjects.items()]


def some(names: Sequence[str], limit: int = NAMED) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
