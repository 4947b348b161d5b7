"""Finds who answers a request that is not for stored objects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from kubette.api import errors
from kubette.api.interfaces import ServiceResolver
from kubette.api.requests import AUTHENTICATED, Reply
from kubette.api.streams import NodeStreams
from kubette.registry.registry import Registry
from kubette.server.discovery import about
from kubette.server.discovery.groups import Discovery
from kubette.server.handler import Route
from kubette.server.outbound.aggregation import Aggregator
from kubette.server.wire.encoding import encode, pretty
from kubette.server.wire.exchange import Document, Exchange, page_not_found, text_reply
from kubette.server.wire.negotiation import choose_form, not_acceptable
from kubette.store import Store
from kubette.telemetry.health import Checks
from kubette.telemetry.metrics import CONTENT_TYPE

if TYPE_CHECKING:
    from kubette.server.discovery.openapi_v3 import OpenApi
    from kubette.server.streams.routes import StreamRoutes

_STREAMED = {("pods", name) for name in ("log", "exec", "attach", "portforward", "proxy")}
_STREAMED |= {("services", "proxy"), ("nodes", "proxy")}


class Health(Checks):
    """The API server's health checks."""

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


class Routes:
    def __init__(
        self,
        registry: Registry,
        aggregator: Aggregator,
        health: Health,
        resolver: ServiceResolver,
        streams: NodeStreams | None,
        *,
        url: str,
        signing_key: str,
    ) -> None:
        self._registry, self._aggregator, self._health = registry, aggregator, health
        self._resolver, self._node_streams = resolver, streams
        self._discovery = Discovery(registry.catalog, aggregator, url.removeprefix("https://"))
        self._documents: dict[str, Callable[[], Document]] = {
            "/version": about.version,
            "/metrics": lambda: Document(registry.scope.metrics.exposition(), CONTENT_TYPE),
            about.OPENID_PATH: lambda: about.openid_configuration(url),
            about.JWKS_PATH: lambda: about.key_set(signing_key),
        }
        self.extra: dict[str, Route] = {}  # by exact path, for what other parts of the cluster serve

    def find(self, exchange: Exchange) -> Route | None:
        request = exchange.request
        if not request.plural:
            return self._non_resource
        if request.group and (route := self._aggregator.route(request.group, request.version)):
            return route
        if not request.group and request.version == "v1" and (request.plural, request.subresource) in _STREAMED:
            return self._streams.serve
        if exchange.rest or not self._registry.catalog.find(request.group, request.version, request.plural):
            return self._unknown_resource
        return None

    async def _unknown_resource(self, exchange: Exchange) -> Reply:
        return self._discovery.unknown_resource(exchange.request.group)

    async def _non_resource(self, exchange: Exchange) -> Reply:
        parts = exchange.request.path.removeprefix("/").removesuffix("/").split("/")
        path = "/" + "/".join(parts)
        if route := self.extra.get(path):
            return await route(exchange)
        if parts[0] in self._health.endpoints:
            return self._health.serve(exchange, parts)
        if len(parts) == 3 and parts[0] == "apis" and (route := self._aggregator.route(parts[1], parts[2])):
            return await route(exchange)
        if parts[0] not in ("", "api", "apis", "openapi") and path not in self._documents:
            return page_not_found()
        if exchange.request.verb not in ("get", "head"):
            raise errors.method_not_allowed()
        if document := self._documents.get(path):
            return Reply(200, document())
        if parts[0] == "openapi":
            return await self._openapi.serve(exchange, parts[1:])
        if not parts[0]:
            return Reply(200, Document(pretty(encode({"paths": self._paths()})))) if path == "/" else page_not_found()
        if len(parts) > 1 and choose_form(exchange.accept, tables=False) is None:
            raise not_acceptable()
        return self._discovery.serve(exchange, parts)

    def _paths(self) -> list[str]:
        fixed = ("/apis", "/apis/", "/openapi/v2", "/openapi/v3", "/openapi/v3/")
        return sorted((*fixed, *self._documents, *self.extra, *self._health.paths(), *self._discovery.paths()))

    @functools.cached_property
    def _openapi(self) -> OpenApi:
        from kubette.server.discovery.openapi_v3 import OpenApi

        return OpenApi(self._registry.catalog, self._aggregator, self._registry.scope)

    @functools.cached_property
    def _streams(self) -> StreamRoutes:
        from kubette.server.streams.routes import StreamRoutes

        return StreamRoutes(self._registry, self._resolver, self._node_streams)
