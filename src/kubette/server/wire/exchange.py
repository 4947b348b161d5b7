"""`Exchange`: one HTTP request with its answer, and the kinds of answer that a route can give."""

from __future__ import annotations

import asyncio
import hashlib
import re
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from aiohttp import hdrs, web
from multidict import CIMultiDict, istr

from kubette.api.errors import ApiError
from kubette.api.requests import Reply
from kubette.server.wire import encoding
from kubette.server.wire.negotiation import JSON, PLAIN, PROTOBUF, YAML, choose_form
from kubette.server.wire.paths import parse_target
from kubette.streaming.upgrades import Upgradable
from kubette.tasks import Scope

if TYPE_CHECKING:
    from kubette.server.request_telemetry import RequestTelemetry

GZIP_FROM_BYTES = 128 << 10
MAX_GZIPPED_ON_LOOP = 512 << 10
MAX_SENT_AT_ONCE = 4 << 20  # only a refusal with very many causes is longer
MAX_WARNING_CHARACTERS, SHORTENED_WARNING_CHARACTERS = 4096, 256
TEXT = "text/plain; charset=utf-8"
AUDIT_ID = istr("Audit-Id")
CONTROLS = re.compile(r"[\x00-\x1f\x7f]")
_AGENTS_THAT_PEOPLE_READ = ("curl", "Wget", "Mozilla")


@dataclass
class Document:
    """The body of a reply that is already encoded."""

    data: bytes
    content_type: str = JSON
    headers: Mapping[str, str] = field(default_factory=dict)
    etag: str = ""

    @classmethod
    def tagged(cls, data: bytes, content_type: str, headers: Mapping[str, str]) -> Document:
        return cls(data, content_type, headers, f'"{hashlib.sha256(data).hexdigest().upper()}"')

    async def chunks(self) -> AsyncIterator[bytes]:
        for start in range(0, len(self.data), encoding.CHUNK_BYTES):
            if start:
                await asyncio.sleep(0)
            yield self.data[start : start + encoding.CHUNK_BYTES]


@dataclass(frozen=True)
class Stream:
    """The body of a reply that goes on after the request has passed the registry, and so is not outstanding work."""

    send: Callable[[], Awaitable[web.StreamResponse]]


def text_reply(code: int, text: str) -> Reply:
    return Reply(code, Document(text.encode(), TEXT, {"X-Content-Type-Options": "nosniff"}))


def page_not_found() -> Reply:
    return text_reply(404, "404 page not found\n")


class Exchange(Upgradable):
    __slots__ = (
        "audit_id",
        "flow_headers",
        "form",
        "request",
        "rest",
        "scope",
        "telemetry",
    )

    def __init__(self, http: web.BaseRequest, audit_id: str, scope: Scope) -> None:
        super().__init__(http)
        self.audit_id, self.scope = audit_id, scope
        self.request, self.rest = parse_target(http.method, http.raw_path)
        agent = http.headers.get(hdrs.USER_AGENT, "")
        self.request.user_agent = agent if agent.isprintable() else "".join(filter(str.isprintable, agent))
        self.form = PLAIN
        self.flow_headers: tuple[tuple[istr, str], ...] = ()
        self.telemetry: RequestTelemetry | None = None

    @property
    def accept(self) -> str:
        return self.http.headers.get(hdrs.ACCEPT, "")

    @property
    def accepts_gzip(self) -> bool:
        return "gzip" in self.http.headers.get(hdrs.ACCEPT_ENCODING, "")

    @property
    def wants_pretty(self) -> bool:
        if option := self.request.options.get("pretty"):
            return option.lower() in ("1", "t", "true")
        return self.request.user_agent.startswith(_AGENTS_THAT_PEOPLE_READ)

    def headers(self, content_type: str = "") -> CIMultiDict[str]:
        headers = CIMultiDict(
            ((AUDIT_ID, self.audit_id), (hdrs.CACHE_CONTROL, "no-cache, private"), *self.flow_headers)
        )
        if content_type:
            headers[hdrs.CONTENT_TYPE] = content_type
        if self.request.warnings:
            headers.extend([(hdrs.WARNING, value) for value in _warning_values(self.request.warnings)])
        return headers

    async def body(self) -> AsyncIterator[bytes]:
        """As it arrives."""
        if self.http.headers.get(hdrs.EXPECT, "").lower() == "100-continue" and self.http.transport:
            self.http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while data := await self.http.content.readany():
            yield data

    async def respond(self, code: int, data: bytes, headers: CIMultiDict[str]) -> web.Response:
        if len(data) >= GZIP_FROM_BYTES and self.accepts_gzip:
            data = await self.scope.compute(_gzipped, data) if len(data) > MAX_GZIPPED_ON_LOOP else _gzipped(data)
            _mark_gzipped(headers)
        body = Document(data).chunks() if len(data) > MAX_SENT_AT_ONCE else data
        return web.Response(status=code, body=body, headers=headers)

    async def respond_object(self, code: int, obj: Any) -> web.Response:
        if (media := self.form.media) == YAML:
            data = await self.scope.compute(encoding.to_yaml, obj)
        elif media == PROTOBUF:
            data = await self.scope.compute_if_costly(encoding.to_protobuf, obj)
        else:
            data = encoding.pretty(encoding.encode(obj)) if self.wants_pretty else encoding.encode(obj) + b"\n"
        return await self.respond(code, data, self.headers(media))

    async def respond_in_chunks(
        self, code: int, chunks: AsyncIterator[bytes], headers: CIMultiDict[str]
    ) -> web.StreamResponse:
        """Others get a turn after each chunk. A first chunk that is short must be the only one."""
        chunk = await anext(chunks, b"")
        if len(chunk) < encoding.CHUNK_BYTES:
            return await self.respond(code, chunk, headers)
        compressor = zlib.compressobj(1, wbits=31) if self.accepts_gzip else None
        if compressor:
            _mark_gzipped(headers)
        await self.start(response := web.StreamResponse(status=code, headers=headers))
        while chunk:
            await response.write(compressor.compress(chunk) if compressor else chunk)
            await asyncio.sleep(0)
            chunk = await anext(chunks, b"")
        await response.write_eof(compressor.flush() if compressor else b"")
        return response

    async def respond_document(self, code: int, document: Document) -> web.StreamResponse:
        headers = self.headers(document.content_type)
        headers.update(document.headers)
        if document.etag:
            headers[hdrs.ETAG] = document.etag
            if self.http.headers.get(hdrs.IF_NONE_MATCH) == document.etag:
                return web.Response(status=304, headers=headers)
        return await self.respond_in_chunks(code, document.chunks(), headers)

    async def respond_error(self, error: ApiError) -> web.StreamResponse:
        if self.telemetry:
            self.telemetry.answer = error.status
        if self.started:
            return self.hang_up()
        self.form = choose_form(self.accept) or PLAIN
        response = await self.respond_object(error.code, error.status)
        if seconds := (error.details or {}).get("retryAfterSeconds"):
            response.headers[hdrs.RETRY_AFTER] = str(seconds)
        return response

    async def start(self, response: web.StreamResponse) -> None:
        await super().start(response)
        if self.telemetry:
            self.telemetry.started(response.status)


def _gzipped(data: bytes) -> bytes:
    return zlib.compress(data, 1, wbits=31)


def _mark_gzipped(headers: CIMultiDict[str]) -> None:
    headers[hdrs.CONTENT_ENCODING] = "gzip"
    headers.add(hdrs.VARY, "Accept-Encoding")


def _warning_values(warnings: list[str]) -> list[str]:
    """As upstream, drops any with a control character. Past a total length, shortens each and drops the rest."""
    texts = list(dict.fromkeys(text for text in warnings if text and not CONTROLS.search(text)))
    if sum(map(len, texts)) > MAX_WARNING_CHARACTERS:
        room, shortened = MAX_WARNING_CHARACTERS, []
        for text in texts:
            if room > 0:
                shortened.append(text[:SHORTENED_WARNING_CHARACTERS])
                room -= len(shortened[-1])
        texts = shortened
    escaped = (text.replace("\\", "\\\\").replace('"', '\\"') for text in texts)
    return [f'299 - "{text}"' for text in escaped]
