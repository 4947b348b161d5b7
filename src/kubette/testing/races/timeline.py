"""The history of one run, and the part of it that is worth reading."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kubette.api.objects import EMPTY, Obj, dig, is_terminating
from kubette.api.requests import APPLY_PATCH, Request
from kubette.cluster.api.spawning import CURRENT_PROGRAM, Program
from kubette.cluster.faults.matching import name_in, target_of
from kubette.cluster.wiring.identity import OWN_USERS
from kubette.store import Change
from kubette.tasks import Clock
from kubette.testing.simulation.network import calling_program
from kubette.testing.simulation.programs import TEST

PARTS = {user: part for part, (user, _) in OWN_USERS.items()}
LAST_LINES, LINES_AROUND_FAULT = 50, 5


class _Line(NamedTuple):
    seconds: float
    actor: str
    text: str
    change: Change | None
    is_fault: bool

    def shown(self, width: int) -> str:
        outcome = f" ({summary})" if self.change and (summary := summarize(self.change)) else ""
        return f"{'>>' if self.is_fault else '  '} {self.seconds:7g}s  {self.actor:<{width}}  {self.text}{outcome}"


class Timeline:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._start = clock, clock.now()
        self._lines: list[_Line] = []

    def __len__(self) -> int:
        return len(self._lines)

    def add(self, actor: str, text: str, change: Change | None = None, *, is_fault: bool = False) -> None:
        self._lines.append(_Line(round(self._clock.now() - self._start, 3), actor, text, change, is_fault))

    def whole(self) -> str:
        width = self._actor_width()
        return "\n".join(line.shown(width) for line in self._lines)

    def _actor_width(self) -> int:
        return max((len(line.actor) for line in self._lines), default=0)

    def excerpt(self) -> str:
        """The faults with what surrounds them, and the end."""
        count = len(self._lines)
        shown = set(range(max(count - LAST_LINES, 0), count))
        for index in [index for index, line in enumerate(self._lines) if line.is_fault][-LAST_LINES:]:
            shown.update(range(max(index - LINES_AROUND_FAULT, 0), min(index + LINES_AROUND_FAULT + 1, count)))
        rows, following, width = [], 0, self._actor_width()
        for index in sorted(shown):
            if index > following:
                rows.append(f"   ... {index - following} steps")
            rows.append(self._lines[index].shown(width))
            following = index + 1
        return "\n".join(rows)


def is_built_in(request: Request) -> bool:
    return PARTS.get(request.user.name) not in (None, "cluster")


def program_of(request: Request) -> Program | None:
    """The spawned program that made the request, or the test."""
    return CURRENT_PROGRAM.get() if request.is_local else calling_program()


def actor_of(request: Request) -> str:
    """A built-in controller goes by its own name, and so does a spawned program unless its client was given one."""
    if (part := PARTS.get(request.user.name)) is None:
        program = program_of(request)
        is_named = program and (not request.is_local or (request.user.name == "controller" and not program.is_test))
        return program.name if program and is_named else request.user.name
    return TEST if part == "cluster" else request.user_agent.partition("/")[2] or part


def call_text(request: Request, answer: object = None) -> str:
    """Such as "create pods/binding web-1". The answer gives a generated name."""
    name = request.name or (isinstance(answer, dict) and dig(answer, "metadata", "name")) or name_in(request)
    place = f"{request.namespace}/" if request.namespace not in ("", "default") else ""
    verb = "apply" if request.patch_type == APPLY_PATCH else request.verb
    return f"{verb} {target_of(request)} {place}{name}".rstrip()


MAX_FIELDS, MAX_VALUE_LENGTH = 4, 40
_BOOKKEEPING = ("resourceVersion", "managedFields", "generation", "observedGeneration")


def summarize(change: Change) -> str:
    """Says in a few words what a write changed, such as "phase=Running, Ready=True"."""
    old, new = change.previous, change.object
    if change.type == "DELETED":
        return "gone"
    if old is None or change.collection == "secrets":
        return ""
    if is_terminating(new) and not is_terminating(old):
        return "terminating"
    fields = list(_differences(old, new))
    if change.collection == "pods":  # these say more than the addresses and containers that change with them
        fields = [field for field in fields if field.startswith(("phase=", "Ready=", "nodeName="))] or fields
    return ", ".join(fields[:MAX_FIELDS]) + (", ..." if len(fields) > MAX_FIELDS else "")


def _differences(old: Obj, new: Obj) -> Iterator[str]:
    for name in dict.fromkeys((*new, *old)):
        before, after = _plain(name, old.get(name)), _plain(name, new.get(name))
        if before == after or name in _BOOKKEEPING:
            continue
        if isinstance(before or after, Mapping) and isinstance(after or before, Mapping):
            yield from _differences(before or EMPTY, after or EMPTY)
        elif after is None:
            yield f"no {name}"
        else:
            is_short = len(text := str(after)) <= MAX_VALUE_LENGTH and text.isprintable()
            yield f"{name}={text}" if is_short else name


def _plain(name: str, value: Any) -> Any:
    if name == "claimRef" and isinstance(value, Mapping):
        return value.get("name")
    if isinstance(value, list) and all(isinstance(each, Mapping) for each in value):
        if name == "conditions":
            return {str(each.get("type")): each.get("status") for each in value}
        if name == "ownerReferences":
            return [each["name"] for each in value]
    return value
