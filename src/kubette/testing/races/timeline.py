"""The history of one run, and the part of it that is worth reading."""

from __future__ import annotations

from typing import NamedTuple

from kubette.api.objects import dig
from kubette.api.requests import APPLY_PATCH, Request
from kubette.cluster.faults.matching import name_in, target_of
from kubette.cluster.users import OWN_USERS
from kubette.store import Change
from kubette.tasks import Clock
from kubette.testing.races.summaries import summarize

TEST = "test"
PARTS = {user: part for part, (user, _) in OWN_USERS.items()}
LAST_LINES, LINES_AROUND_FAULT = 50, 5


class _Line(NamedTuple):
    seconds: float
    actor: str
    text: str
    change: Change | None
    is_fault: bool

    def __str__(self) -> str:
        outcome = f" ({summary})" if self.change and (summary := summarize(self.change)) else ""
        return f"{'>>' if self.is_fault else '  '} {self.seconds:7g}s  {self.actor:<18} {self.text}{outcome}"


class Timeline:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._start = clock, clock.now()
        self._lines: list[_Line] = []

    def __len__(self) -> int:
        return len(self._lines)

    def add(self, actor: str, text: str, change: Change | None = None, *, is_fault: bool = False) -> None:
        self._lines.append(_Line(round(self._clock.now() - self._start, 3), actor, text, change, is_fault))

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


def is_built_in(request: Request) -> bool:
    return PARTS.get(request.user.name) not in (None, "cluster")


def actor_of(request: Request) -> str:
    """A built-in controller goes by its own name."""
    if (part := PARTS.get(request.user.name)) is None:
        return request.user.name
    return TEST if part == "cluster" else request.user_agent.partition("/")[2] or part


def call_text(request: Request, answer: object = None) -> str:
    """Such as "create pods/binding web-1". The answer gives a generated name."""
    name = request.name or (isinstance(answer, dict) and dig(answer, "metadata", "name")) or name_in(request)
    place = f"{request.namespace}/" if request.namespace not in ("", "default") else ""
    verb = "apply" if request.patch_type == APPLY_PATCH else request.verb
    return f"{verb} {target_of(request)} {place}{name}".rstrip()
