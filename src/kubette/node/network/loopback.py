"""Services over process pods: a ready pod for each connection, and listeners for LoadBalancers and node ports."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import os
import socket
from collections.abc import Iterator, Mapping
from typing import Protocol

from kubette.api.objects import EMPTY, Key, Obj, dig, key_of, labels_of, namespace_of
from kubette.api.resources import ENDPOINT_SLICES, SERVICES
from kubette.client.events import EventRecorder
from kubette.client.workqueue import WorkQueue
from kubette.node.network.relay import relay
from kubette.node.runtimes.cri import LOOPBACK, RuntimeContext

Listener = tuple[str, int, int]  # the address and port to listen on, and the Service's port that they stand for


class Backend(Protocol):
    """A pod on this machine's network. Both methods raise OSError if nothing of it listens on the port."""

    def listener(self, port: int) -> str: ...

    async def dial(self, port: int) -> socket.socket: ...


def _service_key(endpoint_slice: Obj) -> tuple[Key]:
    return ((namespace_of(endpoint_slice), labels_of(endpoint_slice).get("kubernetes.io/service-name", "")),)


class Services:
    def __init__(self, context: RuntimeContext, pods: Mapping[str, Backend]) -> None:
        scope, informers = context.scope, context.informers
        self._scope, self._pods = scope, pods
        self._events = EventRecorder(context.client, scope, "kube-proxy")
        self._services, self._slices = informers[SERVICES], informers[ENDPOINT_SLICES].index(_service_key)
        self._servers: dict[Key, dict[Listener, asyncio.Server]] = {}
        self._turns: dict[tuple[Key, int], Iterator[int]] = {}
        self._queue: WorkQueue[Key] = WorkQueue(scope, "service forwarding", self._sync, workers=1)
        self._services.subscribe(lambda old, new: self._queue.add(key_of(new or old or EMPTY)))
        self._queue.start()

    def resolve(self, key: Key, port: int) -> tuple[str, int] | None:
        for sandbox, target in self._backends(key, port):
            with contextlib.suppress(OSError):
                return sandbox.listener(target), target
        return None

    def _backends(self, key: Key, port: int) -> list[tuple[Backend, int]]:
        """The ready pods, starting with another one each time."""
        ports = dig(self._services.get(*key), "spec", "ports") or ()
        names = [each.get("name", "") for each in ports if each["port"] == port and _is_tcp(each)]
        backends = [
            (sandbox, target["port"])
            for endpoint_slice in self._slices[key]
            for target in endpoint_slice.get("ports") or ()
            if target.get("name", "") in names and target.get("port")
            for endpoint in endpoint_slice.get("endpoints") or ()
            if dig(endpoint, "conditions", "ready") is not False
            and (sandbox := self._pods.get(dig(endpoint, "targetRef", "uid")))
        ]
        turn = next(self._turns.setdefault((key, port), itertools.count())) % len(backends) if backends else 0
        return backends[turn:] + backends[:turn]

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

    async def _listen(self, service: Obj, listener: Listener, servers: dict[Listener, asyncio.Server]) -> None:
        address, port, service_port = listener
        accept = functools.partial(self._accept, key_of(service), service_port)
        try:
            servers[listener] = await asyncio.start_server(accept, address, port)
        except OSError as error:
            why = os.strerror(error.errno) if error.errno else error
            self._events.warning(service, "ListenFailed", f"cannot listen on {address}:{port}: {why}")

    def _accept(self, key: Key, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def forward() -> None:
            with contextlib.closing(writer):
                for sandbox, target in self._backends(key, port):
                    with contextlib.suppress(OSError):
                        backend = await asyncio.open_connection(sock=await sandbox.dial(target))
                        return await relay((reader, writer), backend)

        self._scope.spawn_outside(forward(), "forwarding a connection")

    def close(self) -> None:
        for servers in self._servers.values():
            for server in servers.values():
                server.close()


def _is_tcp(port: Obj) -> bool:
    return bool(port.get("protocol", "TCP") == "TCP")


def _listeners(service: Obj) -> list[Listener]:
    """On loopback only, whatever address a load balancer was given."""
    ingress = dig(service, "status", "loadBalancer", "ingress") or ()
    addresses = [each["ip"] for each in ingress if each.get("ip", "").startswith("127.")]
    ports = [port for port in service["spec"].get("ports", ()) if _is_tcp(port)]
    return [(address, port["port"], port["port"]) for address in addresses for port in ports] + [
        (LOOPBACK, port["nodePort"], port["port"]) for port in ports if port.get("nodePort")
    ]
