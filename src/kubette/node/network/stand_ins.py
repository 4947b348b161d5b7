"""Addresses on the machine's loopback that stand in for Services, for the API server's calls to webhooks and APIs."""

from __future__ import annotations

import asyncio
import functools
import socket
from collections.abc import Awaitable, Callable

from kubette.api.objects import Key, key_of
from kubette.api.resources import SERVICES
from kubette.api.streams import Pipe
from kubette.api.types import Service
from kubette.client.informer import Informers
from kubette.node.network.endpoints import Target
from kubette.node.network.proxy import ServiceProxy
from kubette.node.network.relay import forward_from
from kubette.node.runtimes.cri import LOOPBACK
from kubette.tasks import Scope


class StandIns:
    """Each is made when it is first asked for, and lasts as long as its Service."""

    def __init__(
        self, scope: Scope, informers: Informers, proxy: ServiceProxy, dial: Callable[[str, int], Awaitable[Pipe]]
    ) -> None:
        self._scope, self._proxy, self._dial = scope, proxy, dial
        self._by_service: dict[Key, dict[int, tuple[int, asyncio.Task[object]]]] = {}  # by the Service's port
        informers[SERVICES].subscribe(self._service_changed)

    def resolve(self, key: Key, port: int) -> Target | None:
        """None if no endpoint would answer."""
        if self._proxy.destination(key, port) is None:
            return None
        ports = self._by_service.setdefault(key, {})
        if port not in ports:
            listener, dial = socket.create_server((LOOPBACK, 0)), functools.partial(self._connect, key, port)
            ports[port] = listener.getsockname()[1], forward_from(self._scope, listener, dial)
        return LOOPBACK, ports[port][0]

    async def _connect(self, key: Key, port: int) -> Pipe:
        if (target := self._proxy.destination(key, port)) is None:
            raise ConnectionRefusedError
        return await self._dial(*target)

    def _service_changed(self, old: Service | None, new: Service | None) -> None:
        if old and not new:
            for _, task in self._by_service.pop(key_of(old), {}).values():
                task.cancel()
