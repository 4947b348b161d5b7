"""Services over process pods: a ready pod for each connection, and listeners for LoadBalancers and node ports."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import socket
from collections.abc import Iterator, Mapping
from typing import Protocol

from kubette.api.objects import Key, dig
from kubette.api.resources import ENDPOINT_SLICES, SERVICES
from kubette.api.streams import Pipe
from kubette.node.network.endpoints import is_ready, service_key, tcp_port_of
from kubette.node.network.listeners import Listener, Listeners
from kubette.node.runtimes.cri import RuntimeContext


class Backend(Protocol):
    """A pod on this machine's network. Both methods raise OSError if nothing of it listens on the port."""

    def listener(self, port: int) -> str: ...

    async def dial(self, port: int) -> socket.socket: ...


class Services:
    def __init__(self, context: RuntimeContext, pods: Mapping[str, Backend]) -> None:
        self._pods, self._services = pods, context.informers[SERVICES]
        self._slices = context.informers[ENDPOINT_SLICES].index(service_key)
        self._turns: dict[tuple[Key, int], Iterator[int]] = {}
        self._listeners = Listeners(context, self._dial)

    def resolve(self, key: Key, port: int) -> tuple[str, int] | None:
        for sandbox, target in self._backends(key, port):
            with contextlib.suppress(OSError):
                return sandbox.listener(target), target
        return None

    def _backends(self, key: Key, port: int) -> list[tuple[Backend, int]]:
        """The ready pods, starting with another one each time."""
        if (served := tcp_port_of(self._services.get(*key), port)) is None:
            return []
        backends = [
            (sandbox, target["port"])
            for endpoint_slice in self._slices[key]
            for target in endpoint_slice.get("ports") or ()
            if target.get("name", "") == served.get("name", "") and target.get("port")
            for endpoint in endpoint_slice.get("endpoints") or ()
            if is_ready(endpoint) and (sandbox := self._pods.get(dig(endpoint, "targetRef", "uid")))
        ]
        turn = next(self._turns.setdefault((key, port), itertools.count())) % len(backends) if backends else 0
        return backends[turn:] + backends[:turn]

    async def _dial(self, key: Key, listener: Listener) -> Pipe:
        for sandbox, target in self._backends(key, listener.service_port):
            with contextlib.suppress(OSError):
                return await asyncio.open_connection(sock=await sandbox.dial(target))
        raise ConnectionRefusedError

    def close(self) -> None:
        self._listeners.close()
