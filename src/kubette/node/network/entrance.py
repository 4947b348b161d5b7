"""The cluster's side of `kubette enter`, which `entering` describes."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import ipaddress
import itertools
import json
import os
import socket
from collections.abc import Iterator

from kubette.node.kubelet.kuberuntime.dns import resolv_conf
from kubette.node.network import entering
from kubette.node.network.balancing import Balancer
from kubette.node.network.hub import CLUSTER_DNS, ENTERED, OUTSIDE, Hub
from kubette.node.network.netlink import Netlink
from kubette.node.network.relay import forward_from
from kubette.node.runtimes.helper.server import close_all, receive_descriptors
from kubette.node.runtimes.launcher.helper import readable
from kubette.tasks import Scope

_RESOLV_CONF = resolv_conf({"metadata": {"namespace": "default"}, "spec": {"containers": []}}, CLUSTER_DNS, OUTSIDE)


class Entrance:
    def __init__(self, scope: Scope, hub: Hub, balancer: Balancer, api_url: str) -> None:
        """Listens until the scope stops. Raises OSError."""
        self._scope, self._hub, self._balancer, self._api_url = scope, hub, balancer, api_url
        self._in_use: set[str] = set()
        self._addresses = _addresses()
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            listener.setblocking(False)
            listener.bind(entering.socket_name(api_url))
            listener.listen()
        except OSError:
            listener.close()
            raise
        task = scope.spawn_outside(self._accept(listener), "waiting for programs to enter")
        task.add_done_callback(lambda _: listener.close())

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            await readable(listener.fileno())
            with contextlib.suppress(BlockingIOError, ConnectionError):
                self._spawn(listener.accept()[0])

    def _spawn(self, program: socket.socket) -> None:
        task = self._scope.spawn_outside(self._serve(program), "connecting a program that has entered")
        task.add_done_callback(lambda _: program.close())

    async def _serve(self, program: socket.socket) -> None:
        if not entering.is_own_user(program):
            return
        await readable(program.fileno())
        with contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError):
            try:
                greeting, fds = receive_descriptors(program, entering.MESSAGE_BYTES)
                stack.callback(close_all, fds)
                if greeting != entering.GREETING or len(fds) < 3:
                    raise OSError("the cluster was started by another version of kubette")
                namespace, netlink, process, *listeners = fds
                address = self._connect(namespace, netlink, listeners, stack)
            except OSError as error:
                program.send(json.dumps({"error": error.strerror or str(error)}).encode())
                return
            program.send(json.dumps({"address": address, "resolv.conf": _RESOLV_CONF}).encode())
            await readable(process)  # which it is once the process has ended

    def _connect(self, namespace: int, netlink: int, listeners: list[int], stack: contextlib.ExitStack) -> str:
        """The stack undoes it."""
        address = next(each for each in self._addresses if each not in self._in_use)
        with contextlib.closing(Netlink(socket.socket(fileno=os.dup(netlink)))) as inside:
            stack.callback(self._hub.disconnect, self._hub.add_link(namespace, inside, address))
        self._in_use.add(address)
        stack.callback(self._in_use.remove, address)
        self._balancer.set_client(address, present=True)
        stack.callback(self._balancer.set_client, address, present=False)
        self._hub.table.commit()
        dial = functools.partial(asyncio.open_connection, *entering.address_in(self._api_url))
        for listener in listeners:
            stack.callback(forward_from(self._scope, socket.socket(fileno=os.dup(listener)), dial).cancel)
        return address


def _addresses() -> Iterator[str]:
    """Round and round, so that a freed address is the last to be used again."""
    for _ in itertools.count():
        yield from map(str, ipaddress.IPv4Network(ENTERED).hosts())
