"""The network in memory between users' clients and the API server.

A connection is a socket pair, so the client has a real descriptor, and any library works with it. Nothing crosses it
until every thread and loop waits. Then one request or answer is delivered at a time, and requests that were sent
together go in the order of their text. A client that starts its requests in the order of a set therefore still gives
one history.

A request and its answer take no time. The later parts of a stream, such as watch events, let a few other messages go
first. A real client too gets the answer to its write, and sends its next request, before it has handled the event.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import heapq
import itertools
import os
import select
import socket
import weakref
from collections.abc import Callable
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kubette.cluster.api.spawning import CURRENT_PROGRAM, Program
from kubette.testing.simulation.threads import outside

if TYPE_CHECKING:
    from kubette.streaming.connection import Connection

BUFFER_BYTES = 64 << 10  # fixed, so that a large message is split alike on every machine
STREAM_LAG = 4  # messages
CLIENT_ADDRESS = ("127.0.0.1", 49152)
_poll = select.poll  # as it is before `sockets` changes it


@dataclass
class _Caller:
    program: Program | None


_CALLER: ContextVar[_Caller | None] = ContextVar("caller", default=None)


def calling_program() -> Program | None:
    """In the server, the program whose request this is. The server's tasks are not that program's, and outlive it."""
    return caller.program if (caller := _CALLER.get()) else None


class Network:
    def __init__(self, address: tuple[str, int], new_protocol: Callable[[], Connection]) -> None:
        self.address, self.new_protocol = address, new_protocol
        self._deliveries: list[tuple[int, int, Callable[[], None]]] = []
        self._delivered, self.order = 0, itertools.count(1)
        self._ends: dict[int, _ServerEnd] = {}  # by descriptor
        self._by_client: weakref.WeakKeyDictionary[socket.socket, _ServerEnd] = weakref.WeakKeyDictionary()
        self.poller = _poll()

    def connect(self, client: socket.socket) -> None:
        """Puts one end of a new pair in the place of the client's own descriptor."""
        with outside():
            near, far = socket.socketpair()
            for end in (near, far):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
        with near:
            os.dup2(near.fileno(), client.fileno(), inheritable=False)
        client.settimeout(client.gettimeout())
        if type(client) is socket.socket:
            client.__class__ = _ClientEnd
        far.setblocking(False)
        self._ends[far.fileno()] = self._by_client[client] = _ServerEnd(self, far)
        self.poller.register(far, select.POLLIN)
        self.note_sender(client)

    def note_sender(self, client: socket.socket) -> None:
        """Programs may share a pool of connections, so each request belongs to the one that sent it."""
        if (end := self._by_client.get(client)) and (program := CURRENT_PROGRAM.get()):
            end.caller.program = program

    def deliver_one(self) -> bool:
        """False if nothing is under way."""
        if self._ends:
            with outside():
                ready = [(self._ends[descriptor], events) for descriptor, events in self.poller.poll(0)]
                arrived = [(end.read(), end) for end, events in ready if events & ~select.POLLOUT]
            arrived.sort(key=lambda each: (each[0], each[1].number))
            for data, end in arrived:
                self.enqueue(functools.partial(end.receive, data))
            for end in sorted((end for end, events in ready if events & select.POLLOUT), key=lambda end: end.number):
                self.enqueue(end.flush)
        if not self._deliveries:
            return False
        self._delivered += 1
        with outside():
            heapq.heappop(self._deliveries)[2]()
        return True

    def enqueue(self, delivery: Callable[[], None], lag: int = 0) -> None:
        heapq.heappush(self._deliveries, (self._delivered + lag, next(self.order), delivery))

    def disconnect(self, program: Program | None = None) -> None:
        """Ends the connections of one program, or all. What the server has not yet received is lost."""
        for end in sorted(self._ends.values(), key=lambda each: each.number):
            if program in (None, end.caller.program):
                end.cut()

    def forget(self, descriptor: int) -> None:
        del self._ends[descriptor]
        with contextlib.suppress(KeyError):
            self.poller.unregister(descriptor)


class _ClientEnd(socket.socket):
    """It does not warn if it is left open, since a stopped program had no chance to close it."""

    __slots__ = ()

    def __del__(self) -> None:
        self._real_close()  # type: ignore[attr-defined]


class _ServerEnd(asyncio.Transport):
    def __init__(self, network: Network, sock: socket.socket) -> None:
        super().__init__({"peername": CLIENT_ADDRESS, "sockname": network.address})
        self._network, self._sock = network, sock
        self.caller, self._context = _Caller(None), Context()
        self._context.run(_CALLER.set, self.caller)
        self.number = 0  # in the order of first requests, which unlike that of connections is the same in every run
        self._protocol: Connection | None = None
        self._unsent = bytearray()
        self._is_closing = self._is_flush_due = False

    def read(self) -> bytes:
        """Empty once the client has closed its end."""
        try:
            data = self._sock.recv(4 * BUFFER_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            self._network.poller.unregister(self._sock)
        return data

    def receive(self, data: bytes) -> None:
        if not data:
            self.cut()
        elif not self._is_closing:
            self._context.run(self._feed, data)

    def _feed(self, data: bytes) -> None:
        if self._protocol is None:
            self._protocol = self._network.new_protocol()
            self._protocol.connection_made(self)
            self.number = next(self._network.order)
        if program := self.caller.program:
            program.has_connected = True
            self._protocol.certified_user = program.user
        self._protocol.data_received(data)

    def write(self, data: Any) -> None:
        if self._is_closing:
            return
        is_answer = data[:9] == b"HTTP/1.1 "
        if is_answer and (program := self.caller.program):
            program.is_refused_login = data[9:12] == b"401"
        self._unsent += data
        self._flush_later(0 if is_answer else STREAM_LAG)

    def _flush_later(self, lag: int = 0) -> None:
        if not self._is_flush_due:
            self._is_flush_due = True
            self._network.enqueue(self.flush, lag)

    def flush(self) -> None:
        if self._sock.fileno() < 0:
            return
        try:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: self._sock.send(self._unsent)]
        except ConnectionError:
            return self.cut()
        self._is_flush_due = bool(self._unsent)
        if self._is_closing and not self._unsent:
            return self.cut()
        with contextlib.suppress(OSError):  # the client has closed its end, and `receive` is about to learn of it
            self._network.poller.modify(self._sock, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        return None

    def cut(self) -> None:
        self.close()
        if self._sock.fileno() >= 0:
            self._network.forget(self._sock.fileno())
            self._sock.close()

    def close(self) -> None:
        """What was written still arrives."""
        if not self._is_closing:
            self._is_closing = True
            self._flush_later()
            if protocol := self._protocol:
                protocol._loop.call_soon(protocol.connection_lost, None, context=self._context)

    abort = close

    def is_closing(self) -> bool:
        return self._is_closing

    def get_write_buffer_size(self) -> int:
        return 0

    def pause_reading(self) -> None:
        """The server limits a body's size itself, so there is no need to hold a client back."""

    def resume_reading(self) -> None:
        pass
