"""Follows one HTTP request for the trace and the audit log. With both off there is none."""

from __future__ import annotations

import ipaddress
from typing import TYPE_CHECKING

from kubette.api.requests import User
from kubette.registry.audit.log import AuditLog, Origin, Record
from kubette.registry.tracing import begin_trace
from kubette.telemetry.masking import mask_query
from kubette.telemetry.traces import Tracer

if TYPE_CHECKING:
    from aiohttp.web import BaseRequest

    from kubette.server.wire.exchange import Exchange

MAX_FORWARDED = 32


class RequestTelemetry:
    def __init__(self, exchange: Exchange, now: float, tracer: Tracer | None, audit: AuditLog | None) -> None:
        self._request, self._audit = exchange.request, audit
        http = exchange.http
        self._origin = Origin(exchange.audit_id, http.raw_path, now, None, _addresses(http) if audit else ())
        fields = {"url": mask_query(http.raw_path), "audit-id": exchange.audit_id, "client": http.remote or ""}
        self._trace = tracer and begin_trace(tracer, self._request, http.headers, **fields)
        self._record: Record | None = None
        self._user: User | None = None
        self.answer: object = None  # the body of the reply, or the Status of the error
        self.crashed = False

    def authenticated(self, user: User | None) -> None:
        """Before any impersonation. None if it failed."""
        if self._trace:
            self._trace.step("Authenticate")
        if user:
            self._user = self._request.user = user
        if self._audit:
            self._record = self._audit.begin(self._request, self._origin._replace(user=user))

    def started(self, code: int) -> None:
        if self._record and self._request.is_long_running:
            self._record.write("ResponseStarted", code)

    def ended(self, code: int) -> None:
        if self._trace:
            self._trace.step("Write the response")
            self._trace.end(failed=code >= 500, user=self._user.name if self._user else "", code=code)
        if self._record and self._user:
            self._record.write("Panic" if self.crashed else "ResponseComplete", code, self.answer)
        elif self._record:
            self._record.write("ResponseStarted", code, self.answer)  # upstream's only stage for a 401


def _addresses(http: BaseRequest) -> list[str]:
    """What proxies claim, and last the one that is certain."""
    claimed = [*http.headers.get("X-Forwarded-For", "").split(",")[:MAX_FORWARDED], http.headers.get("X-Real-Ip", "")]
    addresses = list(dict.fromkeys(filter(None, map(_address, claimed))))
    return addresses if not http.remote or addresses[-1:] == [http.remote] else [*addresses, http.remote]


def _address(text: str) -> str:
    try:
        return text and str(ipaddress.ip_address(text.strip()))
    except ValueError:
        return ""
