"""The listening socket and its connections. aiohttp parses the HTTP; there is no router.

A connection that is not being answered has a deadline, so that idle and half-open clients cannot use up the process's
descriptors. The limits are kube-apiserver's.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from kubette.api.errors import InputError
from kubette.api.requests import AUTHENTICATED, User

MAX_LINE_BYTES = 64 << 10  # the request line, and each header
BACKLOG = 1024
CLOSING_TURNS = 10  # of the loop, in which aborted connections report that they are lost
HEADER_SECONDS = 32  # for a TLS handshake, and for a request's line and headers
IDLE_SECONDS = 90  # between requests


class Connection(web.RequestHandler):
    """Losing one does not cancel its request, which may be a write. A stream asks to be told through `on_lost`."""

    def __init__(self, owner: Connections) -> None:
        super().__init__(
            owner.http,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
        )
        self._owner = owner
        self.on_lost: Callable[[], object] | None = None
        self.certified_user: User | None = None
        self._upgraded_input: asyncio.StreamReader | None = None
        self.has_deadlines = True
        self._is_idle = False
        self._deadline: float | None = None
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._owner.open[self] = cast(asyncio.Transport, transport)
        self._socket: socket.socket | None = transport.get_extra_info("socket")
        self.certified_user = _user_of(transport.get_extra_info("peercert"))
        self._abort_after(HEADER_SECONDS)
        if self._owner.closed:
            self.abort()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._owner.open.pop(self, None)
        if self._timer:
            self._timer.cancel()
        if self._upgraded_input:
            self._upgraded_input.feed_eof()
        if self.on_lost:
            self.on_lost()

    def data_received(self, data: bytes) -> None:
        if self._upgraded_input:
            self._upgraded_input.feed_data(data)
            return
        if self._is_idle and data:
            self._is_idle = False
            self._abort_after(HEADER_SECONDS)
        super().data_received(data)

    def request_began(self) -> None:
        self._is_idle, self._deadline = False, None

    def request_ended(self) -> None:
        """The deadline also covers a client that does not read its response."""
        self._is_idle = True
        if self in self._owner.open:
            self._abort_after(IDLE_SECONDS)

    def _abort_after(self, seconds: float) -> None:
        # One timer serves many requests. It never sleeps past the shortest limit, so it need not be set again here.
        self._deadline = self._loop.time() + seconds
        if self._timer is None and self.has_deadlines:
            self._timer = self._loop.call_later(HEADER_SECONDS, self._check_deadline)

    def _check_deadline(self) -> None:
        self._timer = None
        if self._deadline is None:
            return
        if (left := self._deadline - self._loop.time()) > 0.001:
            self._timer = self._loop.call_later(min(left, HEADER_SECONDS), self._check_deadline)
        else:
            self.abort()

    @property
    def is_closing(self) -> bool:
        return self.transport is None or self.transport.is_closing()

    def leave_http(self) -> asyncio.StreamReader:
        """All that arrives from now on, unparsed."""
        if self.transport is None:
            raise ConnectionResetError
        self._upgraded_input = asyncio.StreamReader()
        self._upgraded_input.set_transport(self.transport)
        return self._upgraded_input

    def abort(self) -> None:
        """Close at once, even if the peer has not read what was sent."""
        if transport := self._owner.open.get(self):
            # asyncio forgets how to abort a TLS transport that was closed twice. uvloop's socket has no shutdown.
            with contextlib.suppress(OSError, TypeError):
                if self._socket:
                    self._socket.shutdown(socket.SHUT_RDWR)
            transport.abort()
            self.transport = None
        self.force_close()

    def log_exception(self, *args: Any, **kw: Any) -> None:
        if not isinstance(kw.get("exc_info"), HttpProcessingError):  # bad HTTP gets its 400, and is no bug of ours
            super().log_exception(*args, **kw)


def _user_of(certificate: Any) -> User | None:
    if not certificate:
        return None
    subject = [pair for part in certificate["subject"] for pair in part]
    names = [value for key, value in subject if key == "commonName"]
    groups = (value for key, value in subject if key == "organizationName")
    return User(names[-1], tuple(dict.fromkeys((*groups, AUTHENTICATED)))) if names else None


def bind(host: str, port: int) -> socket.socket:
    """Port 0 is any free one. Raises `InputError`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        code = getattr(error, "errno", None) or 0
        why = os.strerror(code).lower() if code > 0 else str(error)
        raise InputError(f"cannot listen on port {port} of {host}: {why}") from None


class Connections:
    """All the connections whose requests go to one handler."""

    def __init__(self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        self._handler, self.http = handler, web.Server(self._handle)
        self.open: dict[Connection, asyncio.Transport] = {}
        self.closed = False
        self._server: asyncio.Server | None = None

    def new(self) -> Connection:
        return Connection(self)

    async def accept_from(self, listening: socket.socket, tls: ssl.SSLContext) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            self.new, sock=listening, ssl=tls, backlog=BACKLOG, ssl_handshake_timeout=HEADER_SECONDS
        )

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        connection = cast(Connection, http.protocol)
        connection.request_began()
        try:
            return await self._handler(http)
        finally:
            connection.request_ended()

    def stop_accepting(self) -> None:
        self.closed = True
        if self._server:
            self._server.close()

    async def abort_all(self) -> None:
        for connection in list(self.open):
            connection.abort()
        for _ in range(CLOSING_TURNS):
            if self.open:
                await asyncio.sleep(0)
