"""Passes a request on to another HTTP server, and its answer back, upgrades included."""

from __future__ import annotations

import asyncio
import contextlib
import ssl
import string
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from urllib.parse import quote

import h11
from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from kubette.api import errors
from kubette.api.requests import Reply
from kubette.api.streams import Pipe
from kubette.client.dialing import describe_failure
from kubette.server.outbound.links import ENCODINGS, MAX_PAGE_BYTES, Links
from kubette.server.wire.exchange import CONTROLS, Exchange, Stream
from kubette.streaming.directions import first_to_end, read_limited
from kubette.streaming.upgrades import BEARER_PROTOCOL, Hangup

READ_BYTES = 64 << 10
_HOP_BY_HOP = ("connection", "keep-alive", "proxy-", "te", "trailer", "transfer-encoding", "upgrade")
# The caller's credentials are for us alone, and only we may tell a backend who the caller is.
_IDENTITY = ("authorization", "sec-websocket-protocol", "impersonate-", "x-remote-", "x-forwarded-", "audit-id")
_NOT_PASSED_ON = (*_HOP_BY_HOP, *_IDENTITY, "host", "expect")


async def forward(
    exchange: Exchange,
    dial: Callable[[], Awaitable[Pipe]],
    path: str,
    headers: Iterable[tuple[str, str]],
    *,
    prefix: str = "",
    address: str = "",
) -> Reply:
    """Returns once the backend's headers are here.

    `prefix` is what the caller's path has before `path`. Links get it too, even those to the backend's own `address`.
    """
    exchange.cancel_when_abandoned()
    try:
        reader, writer = await dial()
        backend = HttpConnection(reader, writer)
        exchange.cleanups.append(backend.close)
        await backend.send(_request(exchange, path, headers), exchange)
        head = await backend.head()
    except (OSError, h11.ProtocolError) as error:
        why = "EOF" if isinstance(error, h11.RemoteProtocolError) and reader.at_eof() else describe_failure(error)
        raise errors.unavailable(f"error trying to reach service: {why}") from None
    answer = _answer_headers(exchange, head)
    if prefix:
        links = Links(prefix, exchange.http.host, address)
        if location := answer.get(hdrs.LOCATION):
            answer[hdrs.LOCATION] = links.rewrite(location)
        elif _is_whole_page(exchange, head.status_code, answer):
            page = await _rewritten_page(exchange, backend, links, answer.get(hdrs.CONTENT_ENCODING, ""))
            answer.popall(hdrs.CONTENT_LENGTH, None)

            async def send_page() -> web.StreamResponse:
                return web.Response(status=head.status_code, body=page, headers=answer)

            return Reply(head.status_code, Stream(send_page))

    async def relay() -> web.StreamResponse:
        if head.status_code == 101:
            return await _tunnel(exchange, backend, answer)
        return await exchange.stream(web.StreamResponse(status=head.status_code, headers=answer), backend.body())

    return Reply(head.status_code, Stream(relay))


def _is_whole_page(exchange: Exchange, code: int, headers: CIMultiDict[str]) -> bool:
    is_html = headers.get(hdrs.CONTENT_TYPE, "").partition(";")[0].strip() == "text/html"
    has_body = exchange.http.method != "HEAD" and code not in (101, 204, 206, 304)
    return is_html and has_body and headers.get(hdrs.CONTENT_ENCODING, "") in ENCODINGS


async def _rewritten_page(exchange: Exchange, backend: HttpConnection, links: Links, content_encoding: str) -> bytes:
    page = await read_limited(backend.body(), MAX_PAGE_BYTES)
    try:
        return await exchange.scope.compute(links.rewrite_page, page, content_encoding)
    except ValueError as error:
        raise errors.unavailable(f"error trying to reach service: {error}") from None


async def with_tls(pipe: Pipe, context: ssl.SSLContext, server_name: str | None = None) -> Pipe:
    """A slow reader then pauses the socket itself. A paused TLS transport loses what it holds if the peer closes."""
    try:
        await pipe[1].start_tls(context, server_hostname=server_name)
    except BaseException:
        pipe[1].close()
        raise
    return pipe


class HttpConnection:
    """For one request."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self.http = h11.Connection(h11.CLIENT)

    async def send(self, request: h11.Request, exchange: Exchange) -> None:
        self.writer.write(self.http.send(request))
        try:
            async for data in exchange.body():
                self.writer.write(self.http.send(h11.Data(data)))
                await self.writer.drain()
        except (web.RequestPayloadError, HttpProcessingError):
            raise Hangup from None
        self.writer.write(self.http.send(h11.EndOfMessage()))

    async def head(self) -> h11.Response | h11.InformationalResponse:
        while True:
            event = await self._next_event()
            if not isinstance(event, h11.Response | h11.InformationalResponse):
                raise ConnectionResetError("EOF")
            if event.status_code >= 200 or event.status_code == 101:
                return event

    async def body(self) -> AsyncIterator[bytes]:
        """A backend that hangs up half-way is no bug of ours, and its client must not take the half for a whole."""
        try:
            while isinstance(event := await self._next_event(), h11.Data):
                yield bytes(event.data)
        except (OSError, h11.ProtocolError):
            raise Hangup from None

    def upgraded(self) -> tuple[Pipe, bytes]:
        """After a 101: the connection, and what has been read from it already."""
        return (self.reader, self.writer), self.http.trailing_data[0]

    def close(self) -> None:
        self.writer.transport.abort()

    async def _next_event(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(READ_BYTES))
        return event


def _is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or (pattern.endswith("-") and name.startswith(pattern)) for pattern in patterns)


def _request(exchange: Exchange, path: str, own_headers: Iterable[tuple[str, str]]) -> h11.Request:
    http = exchange.http
    headers = [(name, value) for name, value in http.headers.items() if not _is_among(name.lower(), _NOT_PASSED_ON)]
    headers += [*own_headers, ("Audit-Id", exchange.audit_id), ("X-Forwarded-For", http.remote or "")]
    if upgrade := http.headers.get(hdrs.UPGRADE):
        headers += [("Connection", "Upgrade"), ("Upgrade", upgrade)]
    if protocols := [name for name in exchange.websocket_protocols if not name.startswith(BEARER_PROTOCOL)]:
        headers.append(("Sec-WebSocket-Protocol", ", ".join(protocols)))
    if hdrs.TRANSFER_ENCODING in http.headers:
        headers.append(("Transfer-Encoding", "chunked"))
    _, mark, query = http.raw_path.partition("?")
    target = quote(path, safe="/:@!$&'()*+,;=") + mark + quote(query, string.punctuation, errors="surrogateescape")
    encoded = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in headers]
    return h11.Request(method=http.method, target=target, headers=encoded)


def _answer_headers(exchange: Exchange, head: h11.Response | h11.InformationalResponse) -> CIMultiDict[str]:
    headers = CIMultiDict(
        (name.decode(), CONTROLS.sub(" ", value.decode(errors="replace")))
        for name, value in head.headers.raw_items()
        if head.status_code == 101 or not _is_among(name.decode().lower(), _HOP_BY_HOP)
    )
    if any(name == b"transfer-encoding" for name, _ in head.headers):
        headers.popall(hdrs.CONTENT_LENGTH, None)
    headers.extend([(name, value) for name, value in exchange.headers().items() if name not in headers])
    return headers


async def _tunnel(exchange: Exchange, backend: HttpConnection, headers: CIMultiDict[str]) -> web.StreamResponse:
    incoming, response = await exchange.switch_protocols(headers)

    async def inwards() -> None:
        while data := await incoming.read(READ_BYTES):
            backend.writer.write(data)
            await backend.writer.drain()

    async def outwards() -> None:
        await response.write(backend.http.trailing_data[0])
        while data := await backend.reader.read(READ_BYTES):
            await response.write(data)

    with contextlib.suppress(OSError):
        await first_to_end(inwards(), outwards())
    return response
