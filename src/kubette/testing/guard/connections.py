"""Refuses this process's connections to the user's real servers, whichever library makes them.

Python raises the audit event `socket.connect` for nearly all of them. Three ways lead around it, and are closed here
too: uvloop connects in C, a proxy connects on a client's behalf, and a pool may hold a connection from before the test.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import socket
import stat
import sys
import urllib.request
from collections.abc import Callable
from typing import Any

from kubette.testing.guard.servers import RealServers, address_of, placeholder
from kubette.testing.patching import replace, visiting

NO_CLUSTER_YET = (
    "no cluster is running for this fixture, since `cluster` lasts for one test only: "
    "let the fixture take `module_cluster` or `session_cluster`"
)
_HTTP_PROXY_REQUEST = re.compile(rb"(?:CONNECT |[A-Z]+ (?=http://))([!-~]+) HTTP/1")
_guards: list[RealServers] = []


def guard_connections(real: RealServers, undo: contextlib.ExitStack) -> None:
    _add_audit_hook()
    _guards.append(real)
    undo.callback(_guards.pop)
    if not real.addresses:
        return
    _shut_down_open_connections(real)
    undo.enter_context(visiting({"uvloop": functools.partial(_guard_uvloop, undo)}))
    for name in ("send", "sendall"):
        replace(undo, socket.socket, name, _refusing_proxy_requests(getattr(socket.socket, name)))


def _check(host: object, port: object) -> None:
    """It raises no OSError, which clients would retry."""
    host = host.decode() if isinstance(host, bytes) else host
    if not _guards or not isinstance(host, str) or not str(port).isdecimal():
        return
    if _guards[-1].include(host, int(str(port))):
        raise RuntimeError(
            f"{host}:{port} is a server of your own kubeconfig, and a kubette test reaches only kubette: "
            "make the client inside the test, from the default kubeconfig"
        )


@functools.cache
def _add_audit_hook() -> None:
    """A hook cannot be removed, so it is added once, and does nothing while there is no guard."""
    no_cluster = address_of(placeholder().url)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect" and _guards and isinstance(address := arguments[1], tuple):
            if address == no_cluster:
                raise RuntimeError(NO_CLUSTER_YET)
            _check(*address[:2])

    sys.addaudithook(audit)


def _guard_uvloop(undo: contextlib.ExitStack, uvloop: Any) -> None:
    connect = uvloop.Loop.create_connection

    async def create_connection(
        loop: Any, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any
    ) -> Any:
        _check(host, port)
        return await connect(loop, protocol_factory, host, port, **options)

    replace(undo, uvloop.Loop, "create_connection", create_connection)


def _refusing_proxy_requests(send: Callable[..., Any]) -> Callable[..., Any]:
    def checked(sock: socket.socket, data: Any, *flags: int) -> Any:
        if (request := _HTTP_PROXY_REQUEST.match(data)) and (address := address_of(request[1].decode())):
            _check(*address)
        return send(sock, data, *flags)

    return checked


def _shut_down_open_connections(real: RealServers) -> None:
    """A pool then has to connect again. A connection to a proxy may be a tunnel to anywhere, so it goes too."""
    proxies = [address_of(url) for scheme, url in urllib.request.getproxies_environment().items() if scheme != "no"]
    proxy_ports = {address[1] for address in proxies if address}
    for name in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ():
        with contextlib.suppress(OSError):
            if not stat.S_ISSOCK(os.fstat(descriptor := int(name)).st_mode):
                continue
            was_blocking, sock = os.get_blocking(descriptor), socket.socket(fileno=descriptor)
            try:
                peer = sock.getpeername()
                if isinstance(peer, tuple) and (peer[1] in proxy_ports or real.include(*peer[:2])):
                    sock.shutdown(socket.SHUT_RDWR)
            finally:
                os.set_blocking(sock.detach(), was_blocking)  # a default timeout would have changed it
