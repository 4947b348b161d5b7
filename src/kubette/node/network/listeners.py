"""Listeners on the machine's loopback for LoadBalancers and node ports, whichever runtime is behind them."""

from __future__ import annotations

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from kubette.api.objects import EMPTY, Key, dig, key_of
from kubette.api.resources import SERVICES
from kubette.api.streams import Pipe
from kubette.api.types import Service
from kubette.client.events import EventRecorder
from kubette.client.workqueue import WorkQueue
from kubette.node.network.relay import forwarder
from kubette.node.runtimes.cri import LOOPBACK, RuntimeContext


class Listener(NamedTuple):
    address: str
    port: int
    service_port: int


class Listeners:
    def __init__(self, context: RuntimeContext, dial: Callable[[Key, Listener], Awaitable[Pipe]]) -> None:
        """`dial` connects to an endpoint of the Service, or raises OSError."""
        self._scope, self._services, self._dial = context.scope, context.informers[SERVICES], dial
        self._events = EventRecorder(context.client, context.scope, "kube-proxy")
        self._servers: dict[Key, dict[Listener, asyncio.Server]] = {}
        self._queue: WorkQueue[Key] = WorkQueue(context.scope, "service forwarding", self._sync, workers=1)
        self._services.subscribe(lambda old, new: self._queue.add(key_of(new or old or EMPTY)))
        self._queue.start()

    async def _sync(self, key: Key) -> None:
        service, servers = self._services.get(*key), self._servers.setdefault(key, {})
        wanted = _listeners(service) if service else []
        for listener in [each for each in servers if each not in wanted]:
            servers.pop(listener).close()
        for listener in wanted:
            if service and listener not in servers:
                await self._listen(service, listener, servers)
        if not servers:
            del self._servers[key]

    async def _listen(self, service: Service, listener: Listener, servers: dict[Listener, asyncio.Server]) -> None:
        address, port, _ = listener
        dial = functools.partial(self._dial, key_of(service), listener)
        try:
            servers[listener] = await asyncio.start_server(forwarder(self._scope, dial), address, port)
        except OSError as error:
            why = os.strerror(error.errno) if error.errno else error
            self._events.warning(service, "ListenFailed", f"cannot listen on {address}:{port}: {why}")

    def close(self) -> None:
        for servers in self._servers.values():
            for server in servers.values():
                server.close()


def _listeners(service: Service) -> list[Listener]:
    """On loopback only, whatever address a load balancer was given."""
    ingress = dig(service, "status", "loadBalancer", "ingress") or ()
    addresses = [each["ip"] for each in ingress if each.get("ip", "").startswith("127.")]
    ports = [port for port in service["spec"].get("ports", ()) if port.get("protocol", "TCP") == "TCP"]
    balancers = [Listener(address, port["port"], port["port"]) for address in addresses for port in ports]
    return balancers + [Listener(LOOPBACK, port["nodePort"], port["port"]) for port in ports if port.get("nodePort")]
