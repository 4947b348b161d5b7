"""The history of one run, and the part of it that is worth reading."""

from __future__ import annotations

from typing import NamedTuple

from kubette.api.objects import dig
from kubette.api.requests import Request
from kubette.cluster.matching import name_in, target_of
from kubette.runtime import Clock

LAST_LINES, LINES_AROUND_FAULT = 50, 5


class _Line(NamedTuple):
    seconds: float
    actor: str
    text: str
    is_fault: bool

    def __str__(self) -> str:
        return f"{'>>' if self.is_fault else '  '} {self.seconds:7g}s  {self.actor:<18} {self.text}"


class Timeline:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._start = clock, clock.now()
        self._lines: list[_Line] = []

    def add(self, actor: str, text: str, *, is_fault: bool = False) -> None:
        self._lines.append(_Line(round(self._clock.now() - self._start, 3), actor, text, is_fault))

    def whole(self) -> str:
        return "\n".join(map(str, self._lines))

    def excerpt(self) -> str:
        """The faults with what surrounds them, and the end."""
        count = len(self._lines)
        shown = set(range(max(count - LAST_LINES, 0), count))
        for index in [index for index, line in enumerate(self._lines) if line.is_fault][-LAST_LINES:]:
            shown.update(range(max(index - LINES_AROUND_FAULT, 0), min(index + LINES_AROUND_FAULT + 1, count)))
        rows, following = [], 0
        for index in sorted(shown):
            rows += [f"   ... {index - following} steps"] * (index > following) + [str(self._lines[index])]
            following = index + 1
        return "\n".join(rows)


def call_text(request: Request, answer: object = None) -> str:
    """Such as "create pods/binding web-1 to node-2". The answer gives a generated name."""
    name = request.name or (isinstance(answer, dict) and dig(answer, "metadata", "name")) or name_in(request)
    place = f"{request.namespace}/" if request.namespace not in ("", "default") else ""
    node = f" to {dig(request.body, 'target', 'name')}" if request.subresource == "binding" else ""
    return f"{request.verb} {target_of(request)} {place}{name}".rstrip() + node
