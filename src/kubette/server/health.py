"""The API server's health checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kubette.api.requests import AUTHENTICATED, Reply
from kubette.server.wire.exchange import Exchange, text_reply
from kubette.store import Store
from kubette.telemetry.health import Checks


class Health(Checks):
    def __init__(self, store: Store, stopping: Callable[[], bool]) -> None:
        # Whatever the store is, its check has the name that probes and scripts know.
        ready = {
            "etcd-readiness": store.readiness,
            "shutdown": lambda: "process is shutting down" if stopping() else None,
        }
        super().__init__({"etcd": lambda: store.health()}, ready)

    def serve(self, exchange: Exchange, parts: Sequence[str]) -> Reply:
        """Anyone may ask, but a reason, which may name files and hosts, is only for those with credentials."""
        request, excluded = exchange.request, exchange.http.query.getall("exclude", ())
        verbose, reasons = "verbose" in request.options, AUTHENTICATED in request.user.groups
        return text_reply(*self.answer(parts, excluded, verbose=verbose, reasons=reasons))
