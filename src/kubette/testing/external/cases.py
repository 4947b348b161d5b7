"""What the user asks for: the steps, and the cases, each of which is one fault in one run of those steps."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubette.api.errors import InputError
from kubette.formats.files import Document, read_objects

FAULTS_AT_A_WRITE = {
    "kill": "the program is killed just after {}, and restarted",
    "lose-reply": "{} is carried out, but its reply is lost",
    "stale-cache": "the program's watches of that resource fall behind at {}",
}
_CASE = re.compile(rf"merge:([1-9]\d*)|({'|'.join(FAULTS_AT_A_WRITE)}):([a-z]+):([^:]+):([1-9]\d*)")


@dataclass(frozen=True)
class Step:
    verb: str  # apply or delete
    path: str
    documents: Sequence[Document]

    @classmethod
    def parse(cls, text: str) -> Step:
        verb, _, path = text.partition(":")
        if verb not in ("apply", "delete") or not path:
            raise InputError(f"cannot read --step {text!r}: expected apply:FILE or delete:FILE")
        if not (documents := read_objects([path])):
            raise InputError(f"the step {text} has no objects")
        return cls(verb, path, documents)

    def __str__(self) -> str:
        return f"{self.verb}:{self.path}"


class Write(NamedTuple):
    """Counted among writes of its own verb and resource, since unrelated writes may swap places between runs."""

    verb: str
    resource: str  # such as "pods" or "reports/status"
    number: int

    def __str__(self) -> str:
        return f"`{self.verb} {self.resource}` number {self.number}"


class WriteCounter:
    def __init__(self) -> None:
        self.writes: list[Write] = []
        self._counts = Counter[tuple[str, str]]()

    def add(self, verb: str, resource: str) -> Write:
        self._counts[verb, resource] += 1
        self.writes.append(write := Write(verb, resource, self._counts[verb, resource]))
        return write


@dataclass(frozen=True)
class Case:
    fault: str  # "merge", or one of FAULTS_AT_A_WRITE
    write: Write | None = None
    step: int = 0  # the first of the two merged steps, from 1

    @classmethod
    def parse(cls, text: str, steps: int) -> Case:
        if not (match := _CASE.fullmatch(text)):
            raise InputError(f"cannot read --case {text!r}: expected a name such as kill:create:pods:1 or merge:1")
        if not match[1]:
            return cls(match[2], Write(match[3], match[4], int(match[5])))
        if int(match[1]) >= steps:
            raise InputError(f"--case {text} needs a step after step {match[1]}")
        return cls("merge", step=int(match[1]))

    @property
    def name(self) -> str:
        return ":".join(map(str, (self.fault, *self.write))) if self.write else f"merge:{self.step}"

    def __str__(self) -> str:
        if self.write:
            return FAULTS_AT_A_WRITE[self.fault].format(self.write)
        return f"the program's watches expire, and it lists again only after steps {self.step} and {self.step + 1}"


def all_cases(writes: Sequence[Write], steps: int) -> list[Case]:
    """Lost replies go last, since a finding among them takes longest to confirm."""
    at_writes = [Case(fault, write) for fault in ("kill", "stale-cache", "lose-reply") for write in writes]
    return [*(Case("merge", step=step) for step in range(1, steps)), *at_writes]
