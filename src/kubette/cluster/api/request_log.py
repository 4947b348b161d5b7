"""Records the requests of users' code, for tests to assert on and for the report of a failed one."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any

from kubette.api.errors import ApiError
from kubette.api.requests import Reply, Request
from kubette.cluster.faults.matching import Match, name_in, target_of
from kubette.cluster.wiring.identity import OWN_USER_NAMES
from kubette.cluster.wiring.parts import Parts
from kubette.registry.registry import Dispatch

KEPT = 10_000


@dataclass(slots=True)
class _Entry:
    request: Request
    code: int | None = None  # until it is answered


class RequestLog:
    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque(maxlen=KEPT)

    def attach(self, parts: Parts) -> None:
        """Ahead of the injector, so that it records injected answers too."""
        self._catalog = parts.registry.catalog
        parts.registry.interceptors.insert(0, self)
        parts.allow_faults()

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply:
        if request.user.name in OWN_USER_NAMES or not request.plural:
            return await proceed(request)
        self._entries.append(entry := _Entry(request))
        try:
            reply = await proceed(request)
        except ApiError as error:
            entry.code = error.code
            raise
        entry.code = reply.code
        return reply

    def entries(self, match: Match) -> list[dict[str, Any]]:
        return [_described(entry) for entry in self._entries if match.matches(entry.request, self._catalog)]


def _described(entry: _Entry) -> dict[str, Any]:
    request = entry.request
    return {
        "verb": request.verb,
        "resource": target_of(request),
        "namespace": request.namespace,
        "name": name_in(request),
        "user": request.user.name,
        "body": request.body,
        "code": entry.code,
    }
