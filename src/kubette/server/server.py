"""`Server`: a registry, served over TLS as the Kubernetes API."""

from __future__ import annotations

from collections.abc import Sequence

from kubette.api.errors import InputError
from kubette.api.interfaces import ServiceResolver
from kubette.api.streams import NodeStreams
from kubette.registry.registry import Registry
from kubette.server.auth.credentials import Credentials, server_context
from kubette.server.handler import Handler
from kubette.server.outbound.aggregation import Aggregator
from kubette.server.routes import Health, Routes
from kubette.streaming.connection import Connections, bind
from kubette.tasks import Scope

_STANDARD_NAMES = (
    *("127.0.0.1", "::1", "localhost"),
    *("kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"),
)
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}


class Server:
    port: int
    url: str
    routes: Routes

    def __init__(
        self,
        registry: Registry,
        scope: Scope,
        credentials: Credentials,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        names: Sequence[str] = (),
        resolver: ServiceResolver,
        streams: NodeStreams | None,
    ) -> None:
        """`names` are further host names and addresses for the certificate. Port 0 is any free one."""
        self._registry, self._scope, self._credentials = registry, scope.child("server"), credentials
        self._host, self.port, self._names = host, port, names
        self._resolver, self._streams = resolver, streams
        self._running: tuple[Connections, Handler, Aggregator] | None = None

    async def start(self) -> None:
        """Raises `InputError` if the address cannot be used."""
        address = _LOOPBACK_FOR.get(self._host, self._host)
        hosts = tuple(dict.fromkeys((*_STANDARD_NAMES, address, *self._names)))
        try:
            tls = server_context(self._credentials.ca, hosts)
        except ValueError as error:
            raise InputError(f"cannot make a certificate for {', '.join((address, *self._names))}: {error}") from None
        listening = bind(self._host, self.port)
        self.port = listening.getsockname()[1]
        url = f"https://[{address}]:{self.port}" if ":" in address else f"https://{address}:{self.port}"
        await self.start_without_socket(url).accept_from(listening, tls)

    def start_without_socket(self, url: str) -> Connections:
        """The result's `new()` gives the protocol for one connection, which speaks HTTP over any transport."""
        registry, credentials, self.url = self._registry, self._credentials, url
        aggregator = Aggregator(registry, self._scope, credentials, self._resolver, self._streams)
        health = Health(registry.store, lambda: self._running is None)
        self.routes = Routes(
            registry, aggregator, health, self._resolver, self._streams, url=url, signing_key=credentials.signing_key
        )
        handler = Handler(registry, self._scope, self.routes.find)
        connections = Connections(handler)
        self._running = connections, handler, aggregator
        aggregator.start()
        return connections

    async def stop(self) -> None:
        if self._running is None:
            return
        (connections, handler, aggregator), self._running = self._running, None
        connections.stop_accepting()
        await handler.stop()
        await connections.abort_all()
        await handler.stop()  # for a request that came in meanwhile, on a connection that was still open
        await self._scope.stop()
        await aggregator.close()
