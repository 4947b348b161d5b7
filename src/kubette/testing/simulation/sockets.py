"""Leads a connection to the cluster's address into the network in memory, and refuses any other.

A call that would block on a socket gives up the thread's turn instead, and its timeout is in the cluster's time. The
exception is a socket that was connected before the run, such as a debugger's: its peer lives in real time.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import functools
import ipaddress
import select
import selectors
import socket
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from kubette.cluster.api.spawning import CURRENT_PROGRAM
from kubette.testing.patching import replace
from kubette.testing.simulation.network import CLIENT_ADDRESS, Network
from kubette.testing.simulation.threads import SimulatedThread, current

T = TypeVar("T")
_INTERNET = (socket.AF_INET, socket.AF_INET6)
_real_peer, _real_poll = socket.socket.getpeername, select.poll


class Refused(ConnectionRefusedError, RuntimeError):
    def __init__(self, target: object) -> None:
        why = f"cannot reach {target}: a simulated test reaches only its own cluster, which KUBECONFIG names"
        super().__init__(errno.ECONNREFUSED, why)


def simulate_sockets(network: Network, on_refused: Callable[[str], None], undo: contextlib.ExitStack) -> None:
    calls = _Calls(network, on_refused)

    def divert(owner: object, name: str, simulated: Callable[..., Any]) -> None:
        real = getattr(owner, name)

        def diverted(*arguments: Any, **keywords: Any) -> Any:
            if thread := current():
                return simulated(thread, real, *arguments, **keywords)
            return real(*arguments, **keywords)

        replace(undo, owner, name, diverted)

    for name in ("recv", "recv_into", "accept"):
        divert(socket.socket, name, _receive)
    for name in ("connect", "connect_ex", "send", "sendall", "sendmsg", "getpeername", "getsockname", "setsockopt"):
        divert(socket.socket, name, getattr(calls, name))
    for name in ("getaddrinfo", "gethostbyname", "gethostbyaddr"):
        divert(socket, name, getattr(calls, name))
    for selector in dict.fromkeys((selectors.SelectSelector, selectors.PollSelector, selectors.DefaultSelector)):
        divert(selector, "select", _select_registered)
    divert(select, "select", _select)
    divert(select, "poll", lambda thread, real: _Poll())


class _Calls:
    def __init__(self, network: Network, on_refused: Callable[[str], None]) -> None:
        self._network, self._on_refused = network, on_refused

    def _refusal(self, target: str) -> Refused:
        self._on_refused(target)
        return Refused(target)

    def connect(self, thread: SimulatedThread, real: Any, sock: socket.socket, address: Any) -> None:
        _stop_if_crashed()
        if not isinstance(address, tuple):
            raise self._refusal(str(address))
        if (_address_of(address[0]), address[1]) != self._network.address or sock.type != socket.SOCK_STREAM:
            raise self._refusal(f"{address[0]}:{address[1]}")
        self._network.connect(sock)

    def connect_ex(self, *arguments: Any) -> int:
        try:
            self.connect(*arguments)
        except Refused:
            return errno.ECONNREFUSED
        return 0

    def send(self, thread: SimulatedThread, real: Any, sock: socket.socket, data: Any, flags: int = 0) -> Any:
        _stop_if_crashed()
        self._network.note_sender(sock)
        if sock.gettimeout() != 0 and _wait_for(thread, sock, select.POLLOUT):
            flags |= socket.MSG_DONTWAIT  # or else it would block until all is sent
        return real(sock, data, flags)

    def sendall(self, thread: SimulatedThread, real: Any, sock: socket.socket, data: Any, flags: int = 0) -> None:
        rest = memoryview(data).cast("B")
        while rest:
            rest = rest[sock.send(rest, flags) :]

    def sendmsg(self, thread: SimulatedThread, real: Any, sock: socket.socket, *arguments: Any) -> Any:
        _stop_if_crashed()
        self._network.note_sender(sock)
        return real(sock, *arguments)

    def getpeername(self, thread: SimulatedThread, real: Any, sock: socket.socket) -> Any:
        return real(sock) or (self._network.address if sock.family in _INTERNET else "")

    def getsockname(self, thread: SimulatedThread, real: Any, sock: socket.socket) -> Any:
        return real(sock) or (CLIENT_ADDRESS if sock.family in _INTERNET else "")

    def setsockopt(self, thread: SimulatedThread, real: Any, sock: socket.socket, level: int, *option: Any) -> None:
        if level != socket.IPPROTO_TCP:  # a socket pair has no such options
            real(sock, level, *option)

    def getaddrinfo(self, thread: SimulatedThread, real: Any, host: Any, *arguments: Any, **keywords: Any) -> Any:
        return real(host and self.gethostbyname(thread, real, host), *arguments, **keywords)

    def gethostbyname(self, thread: SimulatedThread, real: Any, host: Any) -> str:
        if (address := _address_of(host)) is None:
            raise self._refusal(host)
        return address

    def gethostbyaddr(self, thread: SimulatedThread, real: Any, address: str) -> Any:
        raise socket.herror(1, "a simulated test has no DNS")


def _address_of(host: str | bytes) -> str | None:
    """With no DNS."""
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        return "127.0.0.1" if host in ("localhost", socket.gethostname()) else None


def _stop_if_crashed() -> None:
    """A crashed process runs no `finally` block, so nothing that one sends may arrive."""
    if (program := CURRENT_PROGRAM.get()) and program.scope.stopped:
        raise BrokenPipeError(errno.EPIPE, "the program has been stopped")


def _receive(thread: SimulatedThread, real: Any, sock: socket.socket, *arguments: Any, **keywords: Any) -> Any:
    if sock.gettimeout() != 0:
        _wait_for(thread, sock, select.POLLIN)
    return real(sock, *arguments, **keywords)


def _wait_for(thread: SimulatedThread, sock: socket.socket, event: int) -> bool:
    """False if the wait is left to the real call."""
    if sock.fileno() < 0 or _has_real_peer(sock):
        return False
    (poller := _real_poll()).register(sock, event)
    if not poller.poll(0) and not thread.wait(lambda: sock.fileno() < 0 or poller.poll(0), sock.gettimeout()):
        raise TimeoutError("timed out")
    return True


def _has_real_peer(waited: object) -> bool:
    try:
        return isinstance(waited, socket.socket) and bool(_real_peer(waited))  # the ends of a pair have no names
    except OSError:
        return False


def _selected(check: Callable[[float | None], T], waited: Iterable[object], timeout: float | None) -> T:
    """`check(seconds)` is the real call. Its result is a list, or a tuple of lists."""
    thread = current()
    if thread is None or (timeout is not None and timeout <= 0) or any(map(_has_real_peer, waited)):
        return check(timeout)

    def is_ready() -> bool:
        try:
            found: Any = check(0)
        except (OSError, ValueError):  # another thread has closed it, and the waiting one gets the error
            return True
        return any(found)

    if not is_ready():
        thread.wait(is_ready, timeout, unwinds=asyncio._get_running_loop() is not None)
    return check(0)


def _select(
    thread: SimulatedThread, real: Any, read: Any, write: Any, broken: Any, timeout: float | None = None
) -> Any:
    return _selected(functools.partial(real, read, write, broken), (*read, *write), timeout)


def _select_registered(thread: SimulatedThread, real: Any, selector: Any, timeout: float | None = None) -> Any:
    if timeout == 0:
        return real(selector, 0)
    waited = [key.fileobj for key in selector.get_map().values()]
    return _selected(functools.partial(real, selector), waited, timeout)


class _Poll:
    def __init__(self) -> None:
        self._real = _real_poll()
        self._waited: list[object] = []
        self.modify, self.unregister = self._real.modify, self._real.unregister

    def register(self, waited: Any, *events: int) -> None:
        self._real.register(waited, *events)
        self._waited.append(waited)

    def poll(self, milliseconds: float | None = None) -> list[tuple[int, int]]:
        timeout = None if milliseconds is None or milliseconds < 0 else milliseconds / 1000
        return _selected(lambda seconds: self._real.poll(seconds and seconds * 1000), self._waited, timeout)
