"""Logs a client's requests: each response from verbosity 6, headers from 7, and the time of each phase from 9."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import aiohttp

from kubette.client.dialing import describe_failure
from kubette.telemetry.logs import Logger
from kubette.telemetry.masking import MASK, mask_query

RESPONSES, HEADERS, PHASES = 6, 7, 9
_SECRET_HEADERS = ("authorization", "proxy-authorization", "cookie")
log = Logger("client")


class Timings:
    """Of one request."""

    def __init__(self, now: Callable[[], float], method: str, url: str, headers: Iterable[tuple[str, str]]) -> None:
        self._now, self._method, self._url = now, method, mask_query(url)
        self._marks = {"start": now()}
        shown = [f"{name}: {MASK if name.lower() in _SECRET_HEADERS else value}" for name, value in headers]
        log.info(HEADERS, "Request", verb=method, url=self._url, headers=shown)

    def mark(self, moment: str) -> None:
        self._marks[moment] = self._now()

    def responded(self, status: int) -> None:
        self.mark("end")
        values = {"milliseconds": self._between("start", "end")} | (self._phases() if log.enabled(PHASES) else {})
        log.info(RESPONSES, "Response", verb=self._method, url=self._url, status=status, **values)

    def failed(self, error: BaseException) -> None:
        if isinstance(error, aiohttp.ClientConnectorError) and "handshake" not in self._marks:
            log.info(PHASES, "Dial failed", address=f"{error.host}:{error.port}", err=str(error.os_error))
        log.info(RESPONSES, "Request failed", verb=self._method, url=self._url, err=describe_failure(error))

    def _between(self, first: str, last: str) -> int:
        return round(1000 * (self._marks[last] - self._marks[first]))

    def _phases(self) -> dict[str, int]:
        marks = self._marks
        if "reused" in marks and "connected" not in marks:
            waited, processing = self._between("start", "reused"), self._between("reused", "end")
            return {"getConnectionMilliseconds": waited, "serverProcessingMilliseconds": processing}
        if "connected" not in marks:
            return {}  # the verbosity was raised while this request ran
        # An address needs no lookup, and plain HTTP no handshake.
        marks = self._marks = {"resolving": marks["connecting"], "resolved": marks["connecting"]} | marks
        marks.setdefault("handshake", marks["connected"])
        return {
            "dnsLookupMilliseconds": self._between("resolving", "resolved"),
            "dialMilliseconds": self._between("resolved", "handshake"),
            "tlsHandshakeMilliseconds": self._between("handshake", "connected"),
            "serverProcessingMilliseconds": self._between("connected", "end"),
        }


def trace_config() -> aiohttp.TraceConfig:
    def marking(moment: str) -> Callable[..., Awaitable[None]]:
        async def mark(session: object, context: Any, parameters: object) -> None:
            if context.trace_request_ctx:
                context.trace_request_ctx["timings"].mark(moment)

        return mark

    config = aiohttp.TraceConfig()
    config.on_connection_create_start.append(marking("connecting"))
    config.on_dns_resolvehost_start.append(marking("resolving"))
    config.on_dns_resolvehost_end.append(marking("resolved"))
    config.on_connection_create_end.append(marking("connected"))
    config.on_connection_reuseconn.append(marking("reused"))
    return config
