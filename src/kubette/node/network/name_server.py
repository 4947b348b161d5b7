"""The cluster's DNS on the wire, over UDP and TCP, and the kube-dns Service by which programs know it."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import socket
from typing import TYPE_CHECKING

from kubette.api.objects import Obj
from kubette.node.network.endpoints import Target
from kubette.node.network.hub import CLUSTER_DNS, GATEWAY, NetworkNamespace, bound_socket
from kubette.node.network.records import Records
from kubette.tasks import Scope

if TYPE_CHECKING:
    from kubette.node.network.resolver import Resolver

PORT = 53
MAX_QUERIES = 512  # under way at once; further datagrams are dropped
IDLE_SECONDS = 10.0
NAMESPACE, LABELS = "kube-system", {"k8s-app": "kube-dns"}
PORTS = [{"name": "dns", "protocol": "UDP", "port": PORT}, {"name": "dns-tcp", "protocol": "TCP", "port": PORT}]


def service_objects() -> tuple[Obj, Obj]:
    """A Service and its EndpointSlice. Charts name it as the resolver of their proxies."""
    metadata = {"name": "kube-dns", "namespace": NAMESPACE}
    service = {"metadata": {**metadata, "labels": LABELS}, "spec": {"clusterIP": CLUSTER_DNS, "ports": PORTS}}
    labels = {"kubernetes.io/service-name": "kube-dns", "endpointslice.kubernetes.io/managed-by": "kubette.dev"}
    endpoint_slice = {
        "metadata": {**metadata, "labels": labels},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [GATEWAY], "conditions": {"ready": True}}],
        "ports": PORTS,
    }
    return service, endpoint_slice


class NameServer:
    def __init__(self, scope: Scope, records: Records, *, forwards: bool) -> None:
        self._scope, self._records, self._forwards = scope, records, forwards
        self._queries = 0

    @functools.cached_property
    def _resolver(self) -> Resolver:
        from kubette.node.network.resolver import Resolver  # dnspython is slow to import

        return Resolver(self._records, forwards=self._forwards)

    async def listen(
        self, namespace: NetworkNamespace, address: str, stack: contextlib.ExitStack, *, in_cluster: bool
    ) -> None:
        loop = asyncio.get_running_loop()
        datagrams = stack.enter_context(await bound_socket(namespace, socket.SOCK_DGRAM, address, PORT))
        loop.add_reader(datagrams, self._datagram_arrived, datagrams, in_cluster)
        stack.callback(loop.remove_reader, datagrams)

        def accepted(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = self._scope.spawn_outside(self._answer_stream(reader, writer, in_cluster), "answering DNS")
            task.add_done_callback(lambda _: writer.close())

        listener = await bound_socket(namespace, socket.SOCK_STREAM, address, PORT)
        stack.callback((await asyncio.start_server(accepted, sock=listener)).close)

    def _datagram_arrived(self, sock: socket.socket, in_cluster: bool) -> None:
        try:
            query, client = sock.recvfrom(1 << 16)
        except BlockingIOError:
            return
        if self._queries < MAX_QUERIES:
            self._queries += 1
            self._scope.spawn_outside(self._answer_datagram(sock, query, client, in_cluster), "answering DNS")

    async def _answer_datagram(self, sock: socket.socket, query: bytes, client: Target, in_cluster: bool) -> None:
        try:
            if answer := await self._resolver.answer(query, over_tcp=False, in_cluster=in_cluster):
                with contextlib.suppress(OSError):  # the client will ask again
                    sock.sendto(answer, client)
        finally:
            self._queries -= 1

    async def _answer_stream(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, in_cluster: bool
    ) -> None:
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while True:
                async with asyncio.timeout(IDLE_SECONDS):
                    query = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
                    answer = await self._resolver.answer(query, over_tcp=True, in_cluster=in_cluster)
                    if answer is None or writer.is_closing():
                        return
                    writer.write(len(answer).to_bytes(2) + answer)
                    await writer.drain()
