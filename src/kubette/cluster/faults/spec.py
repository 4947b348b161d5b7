"""A fault as users describe it, in `cluster.inject(...)` or in a file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from kubette.api.errors import InputError
from kubette.api.requests import Request
from kubette.api.resource import STORED_VERBS
from kubette.cluster.faults.matching import Match
from kubette.formats.files import FilePath, read_documents

WRITES = ("create", "update", "patch", "delete", "deletecollection")
WatchFault = Literal["drop", "expire", "coalesce"]


class FaultSpec(Match, frozen=True, kw_only=True):
    status: Literal[401, 403, 409, 429, 500, 503, 504] | None = None
    retry_after: Annotated[int, msgspec.Meta(ge=1, le=3600)] = 1
    delay: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 0
    hold: bool = False
    lose_reply: bool = False
    stale: bool = False
    watch: WatchFault | None = None
    chaos: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0  # the probability of some fault, for each request
    times: Annotated[int, msgspec.Meta(ge=1)] | None = None

    def __str__(self) -> str:
        chosen = (field.name for field in msgspec.structs.fields(self) if getattr(self, field.name) != field.default)
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in chosen)

    @property
    def acts_on_events(self) -> bool:
        """Whether it affects the events of a watch, and not the request that opens it."""
        return self.watch is not None or (self.verb == "watch" and self.status is None and not self.chaos)

    def applies_to(self, request: Request) -> bool:
        if self.acts_on_events:
            return False
        if self.stale:  # any other read is linearizable
            return request.verb in ("get", "list") and request.options.get("resourceVersion") == "0"
        return request.verb in WRITES or not (self.status == 409 or self.lose_reply)


def fault_spec(rule: Mapping[str, Any]) -> FaultSpec:
    try:
        spec = msgspec.convert(rule, FaultSpec)
    except msgspec.ValidationError as error:
        raise InputError(f"cannot inject this fault: {error}") from None
    if problem := _problem_with(spec):
        raise InputError(f"cannot inject this fault: {problem}")
    return spec


def _problem_with(spec: FaultSpec) -> str | None:
    effects = [name for name in ("status", "lose_reply", "stale", "watch", "chaos") if getattr(spec, name)]
    if not effects and not spec.delay and not spec.hold:
        return "say what goes wrong, with status, delay, hold, lose_reply, stale, watch or chaos"
    if len(effects) > 1 or (spec.chaos and (spec.delay or spec.hold)):
        mixed = effects if len(effects) > 1 else [*effects, "delay or hold"]
        return "give each of these a fault of its own: " + ", ".join(mixed)
    if spec.verb not in (None, *STORED_VERBS):
        return f"the verb {spec.verb!r} is not one of {', '.join(STORED_VERBS)}"
    if (spec.status == 409 or spec.lose_reply) and spec.verb not in (None, *WRITES):
        return "only a write can conflict or lose its reply"
    if spec.stale and spec.verb not in (None, "get", "list"):
        return "only a get or a list can be stale"
    if spec.watch and spec.verb not in (None, "watch"):
        return "only a watch can be dropped, expired or coalesced"
    if spec.watch == "coalesce" and not (spec.delay or spec.hold):
        return "events are coalesced while they wait, so add delay or hold"
    return None


def read_faults(path: FilePath) -> list[FaultSpec]:
    """Each document is one fault, or a list of them."""
    specs = []
    for document in read_documents(path):
        for rule in document.value if isinstance(document.value, list) else [document.value]:
            try:
                specs.append(fault_spec(rule))
            except InputError as error:
                raise document.error(error) from None
            if specs[-1].hold:
                raise document.error("only a test can release a held call: use delay in a file")
    return specs
