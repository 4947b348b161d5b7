"""The listening socket and its TLS connections. aiohttp parses all but the plainest HTTP; there is no router."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from kubette.api.errors import InputError
from kubette.api.requests import AUTHENTICATED, User
from kubette.client.tls import load_identity
from kubette.server.auth.credentials import KeyPair, issue
from kubette.server.shortcut import on_the_wire, whole_request

MAX_LINE_BYTES = 64 << 10  # the request line, and each header
BACKLOG = 1024
CLOSING_TURNS = 10  # of the loop, in which aborted connections report that they are lost
NEVER_SECONDS = 10**8  # aiohttp would take a connection that only the shortcut uses for an idle one

Answer = Coroutine[Any, Any, web.StreamResponse]
# Answers a request with a whole `web.Response`, or gives None to leave it to aiohttp.
Shortcut = Callable[[web.BaseRequest], Answer | None]


class Connection(web.RequestHandler):
    """Losing one does not cancel its request, which may be a write. A stream asks to be told through `on_lost`."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(
            listener.http,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            keepalive_timeout=NEVER_SECONDS,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
        )
        self._listener = listener
        self.on_lost: Callable[[], object] | None = None
        self.certified_user: User | None = None
        self._upgraded_input: asyncio.StreamReader | None = None
        self._between_requests = listener.shortcut is not None  # the next byte is known to begin a request
        self._ends_between_requests = False  # aiohttp has been given one whole request, and nothing since
        self._short_answer: asyncio.Task[None] | None = None
        self._sent_ahead = b""  # what arrived before that answer had gone out

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._listener.open[self] = cast(asyncio.Transport, transport)
        self._socket: socket.socket = transport.get_extra_info("socket")
        self.peer_address: str = (transport.get_extra_info("peername") or [""])[0]
        self.certified_user = _user_of(transport.get_extra_info("peercert"))
        if self._listener.closed:
            self.abort()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._listener.open.pop(self, None)
        if self._upgraded_input:
            self._upgraded_input.feed_eof()
        if self.on_lost:
            self.on_lost()

    def data_received(self, data: bytes) -> None:
        if self._upgraded_input:
            self._upgraded_input.feed_data(data)
        elif self._short_answer:
            if data and self.transport:
                self._sent_ahead += data
                self.transport.pause_reading()
        elif not data or not self._take_shortcut(data):
            super().data_received(data)

    def _take_shortcut(self, data: bytes) -> bool:
        request = whole_request(self, data) if self._between_requests else None
        shortcut = None if self.writing_paused or self.is_closing else self._listener.shortcut
        if request is not None and shortcut and (answer := shortcut(request)):
            self._short_answer = self._loop.create_task(self._send_short(answer))
            return True
        self._between_requests, self._ends_between_requests = False, request is not None
        return False

    async def _send_short(self, answer: Answer) -> None:
        try:
            response = await answer
            if self.transport and not self.transport.is_closing():
                self.transport.write(on_the_wire(cast(web.Response, response)))
        except BaseException:
            self.force_close()
            raise
        finally:
            self._short_answer = None
        if self._sent_ahead and self.transport:
            data, self._sent_ahead = self._sent_ahead, b""
            self.transport.resume_reading()
            self.data_received(data)

    async def finish_response(self, *args: Any, **kwargs: Any) -> tuple[web.StreamResponse, bool]:
        response, reset = await super().finish_response(*args, **kwargs)
        self._between_requests = self._ends_between_requests and bool(response.keep_alive) and not reset
        return response, reset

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
        if transport := self._listener.open.get(self):
            # asyncio forgets how to abort a TLS transport that was closed twice. uvloop's socket has no shutdown.
            with contextlib.suppress(OSError, TypeError):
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


class Listener:
    def __init__(self, host: str, port: int) -> None:
        """Binds the port. Connections wait until `serve`."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=BACKLOG)
        except (OSError, OverflowError) as error:
            code = getattr(error, "errno", None) or 0
            why = os.strerror(code).lower() if code > 0 else str(error)
            raise InputError(f"cannot listen on port {port} of {host}: {why}") from None
        self.port: int = self._socket.getsockname()[1]
        self.open: dict[Connection, asyncio.Transport] = {}
        self.closed = False
        self.shortcut: Shortcut | None = None
        self._server: asyncio.Server | None = None

    async def serve(
        self,
        handler: Callable[[Any], Awaitable[web.StreamResponse]],
        tls: ssl.SSLContext,
        shortcut: Shortcut | None = None,
    ) -> None:
        self.http, self.shortcut = web.Server(handler), shortcut
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: Connection(self), sock=self._socket, ssl=tls, backlog=BACKLOG)

    def stop_accepting(self) -> None:
        self.closed = True
        (self._server or self._socket).close()

    async def abort_connections(self) -> None:
        for connection in list(self.open):
            connection.abort()
        for _ in range(CLOSING_TURNS):
            if self.open:
                await asyncio.sleep(0)


@functools.lru_cache(maxsize=16)
def server_context(authority: KeyPair, hosts: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols(["http/1.1"])
    context.num_tickets = 0  # Kubernetes clients do not resume sessions
    context.verify_mode = ssl.CERT_OPTIONAL
    context.load_verify_locations(cadata=authority.certificate)
    pair = issue(authority, "kube-apiserver", hosts=hosts)
    load_identity(context, pair.certificate + pair.key)
    return context
