"""Root traces of API requests."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kubette.api.errors import ApiError
from kubette.api.requests import Reply, Request
from kubette.telemetry.traces import Trace, Tracer

if TYPE_CHECKING:
    from kubette.registry.registry import Dispatch


def begin_trace(tracer: Tracer, request: Request, headers: Mapping[str, str], **fields: object) -> Trace | None:
    """It is the task's current one until it ends. A long-running request has none."""
    if request.is_long_running:
        return None
    target = {
        "verb": request.verb,
        "api-group": request.group,
        "resource": request.plural,
        "subresource": request.subresource,
        "namespace": request.namespace,
        "name": request.name,
        "user-agent": request.user_agent,
    }
    return tracer.root("Request", headers, outgoing=False, **target, **fields).enter()


@dataclass(frozen=True)
class LocalTracing:
    """An interceptor. The server opens the traces of its own requests, since they begin before authentication."""

    tracer: Tracer

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply:
        if not request.is_local or not (trace := begin_trace(self.tracer, request, {})):
            return await proceed(request)
        code = 500
        try:
            code = (reply := await proceed(request)).code
            return reply
        except ApiError as error:
            code = error.code
            raise
        finally:
            trace.end(failed=code >= 500, user=request.user.name, code=code)
