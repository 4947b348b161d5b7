"""What a server said to one request, with all that may rightly vary masked, and how two such answers differ."""

import itertools
import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from kubette.api.client import Client
from kubette.api.errors import ApiError
from kubette.api.objects import Obj, with_metadata
from kubette.api.requests import Request
from kubette.registry.strategy import Strategy

NO_REPLY, CRASHED = 598, 599  # in place of an HTTP code
_MASKS = [
    (re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"), "<uid>"),
    (re.compile(r"kube-api-access-\w{5}"), "kube-api-access-<suffix>"),
    (re.compile(r"20(2[5-9]|[3-9]\d)-\d\d-\d\dT[\d:.]+Z"), "<now>"),  # seeds and mutations use earlier years
    (re.compile(r"\b10\.96\.\d+\.\d+\b"), "<cluster IP>"),
    (re.compile(r'("(?:nodePort|healthCheckNodePort)": )3[0-2]\d{3}\b'), r'\1"<port>"'),
    (re.compile(r'("resourceVersion": )"\d+"'), r'\1"<version>"'),
]
_ENTRY_KEYS = ("manager", "operation", "subresource", "apiVersion")
_RECENT = re.compile(r"(\d+m)?(\d+s)?")
_STRUCTURED_VALUE = re.compile(r"(?<=value): ([\[{].*[\]}]|null)|\n.*", re.DOTALL)


@dataclass(frozen=True)
class Answer:
    code: int
    body: Any
    warnings: list[str]

    def causes(self, *, messages: bool) -> set[str]:
        found = set()
        for cause in self.body.get("details", {}).get("causes", ()) if self.code >= 400 else ():
            text = f"{cause.get('reason')} {cause.get('field')}"
            found.add(f"{text} | {_STRUCTURED_VALUE.sub('', cause['message'])}" if messages else text)
        return found

    @property
    def reason(self) -> str:
        return self.body.get("reason", "") if self.code >= 400 else ""

    @property
    def lines(self) -> list[str]:
        """Of the message. Upstream's order is that of a Go map, which also decides the unknown field that it names."""
        return sorted(re.sub(r"\w+(?=: field not declared)", "", self.body.get("message", "")).splitlines())

    def wording(self, cause: str) -> str:
        return next(each for each in self.causes(messages=True) if each.startswith(f"{cause} |"))[:400]

    @property
    def summary(self) -> str:
        return f"{self.code} {self.body.get('message', '') if self.code >= 400 else ''}"[:400]


async def ask(client: Client, request: Request) -> Answer:
    request = replace(request, warnings=[])
    try:
        reply = await client.send(request)
        code, body = reply.code, reply.body
    except ApiError as error:
        # The client reports a dropped connection as a 503 of its own making.
        code, body = NO_REPLY if str(error).startswith("cannot reach") else error.code, error.status
    except Exception as error:
        code, body = CRASHED, {"message": f"crashed: {error!r}"}
    if body.get("metadata", {}).get("continue") == "":  # the wire adds it, and kubette is asked in this process
        body = with_metadata(body, **{"continue": None})
    if entries := body.get("metadata", {}).get("managedFields"):
        by_manager = {"/".join(entry.get(key, "") for key in _ENTRY_KEYS): entry for entry in entries}
        body = with_metadata(body, managedFields=by_manager)
    text = json.dumps([body, request.warnings], ensure_ascii=False)
    meta = (request.body.get("metadata") if type(request.body) is dict else None) or {}
    if meta.get("generateName") and not meta.get("name"):
        named = body.get("details" if code >= 400 else "metadata", {}).get("name")
        text = text.replace(named[-6:], "<generated>") if named else text
    return Answer(code, *masked(json.loads(text)))


def masked(value: Any) -> Any:
    text = json.dumps(value, ensure_ascii=False)
    for pattern, replacement in _MASKS:
        text = pattern.sub(replacement, text)
    return json.loads(text)


def row_differences(theirs: Answer, strategy: Strategy, obj: Obj) -> Iterator[tuple[str, str]]:
    """Between upstream's Table of one object and our row for the same. Ages are left out, since time passes."""
    if "rows" not in theirs.body:  # some subresources print no table
        return
    row, now = theirs.body["rows"][0], time.time()
    cells = masked(strategy.cells(obj, now))
    for index, (left, right) in enumerate(itertools.zip_longest(row["cells"], cells, fillvalue="<absent>")):
        if left != right and not all(_RECENT.fullmatch(str(cell)) for cell in (left, right)):
            yield f"{strategy.resource.kind} column {index}", f"upstream: {left!r}\n    kubette:  {right!r}"
    if row.get("conditions", []) != list(strategy.row_conditions(obj)):
        yield f"{strategy.resource.kind} row conditions", f"upstream: {row.get('conditions')}"


def differences(theirs: Answer, ours: Answer, *, messages: bool = False) -> Iterator[tuple[str, str]]:
    """Each difference as its kind, which leaves out indexes and values, and its details."""
    both = f"upstream: {theirs.summary}\n    kubette:  {ours.summary}"
    their_causes, our_causes = theirs.causes(messages=messages), ours.causes(messages=messages)
    if theirs.code == NO_REPLY and 400 <= ours.code < 500:
        return  # a few objects make upstream's validation panic and drop the connection, and we refuse those
    if theirs.code != ours.code:
        yield f"code {ours.code} for {theirs.code}", both
    elif theirs.reason != ours.reason:
        yield f"reason {ours.reason} for {theirs.reason}", both
    if their_causes != our_causes:
        for side, causes in (("missing", their_causes - our_causes), ("extra", our_causes - their_causes)):
            for cause in sorted(causes):
                yield (
                    f"{side} cause {_general(cause.partition(' | ')[0])}",
                    cause[:400] if messages else (theirs if side == "missing" else ours).wording(cause),
                )
    elif messages and theirs.code == ours.code >= 400 and not their_causes and theirs.lines != ours.lines:
        yield f"message {_general(theirs.summary)[:50]}", both
    elif theirs.code == ours.code < 400:
        for path, left, right in _unequal(theirs.body, ours.body, ""):
            kind = f"value of {_general(path.partition('.fieldsV1')[0])}"
            yield kind, f"{path}\n    upstream: {left!r:.300}\n    kubette:  {right!r:.300}"
        for side, one, other in (("missing", theirs, ours), ("extra", ours, theirs)):
            for warning in sorted(set(one.warnings) - set(other.warnings)):
                yield f"{side} warning {_general(warning)[:80]}", warning


def _general(text: str) -> str:
    return re.sub(r'\[[^\]]*\]|"[^"]*"', "[]", text).replace("spec.jobTemplate.", "").replace("spec.template.", "")


def _unequal(left: Any, right: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    if type(left) is dict and type(right) is dict:
        for key in {**left, **right}:
            yield from _unequal(left.get(key, "<absent>"), right.get(key, "<absent>"), f"{path}.{key}")
    elif type(left) is list and type(right) is list and len(left) == len(right):
        for index, pair in enumerate(zip(left, right, strict=True)):
            yield from _unequal(*pair, f"{path}[{index}]")
    elif left != right:
        yield path, left, right
