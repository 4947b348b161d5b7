"""`Upgradable`: an HTTP request whose answer may be a stream, a WebSocket or another protocol."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterable, Callable, Collection
from typing import cast

from aiohttp import hdrs, web
from multidict import CIMultiDict

from kubette.api.errors import bad_request
from kubette.streaming.connection import Connection

MAX_MESSAGE_BYTES = 32 << 20  # on a WebSocket
CLOSE_SECONDS = 5  # for a client to answer the end of an upgraded stream
# A browser cannot set headers on a WebSocket, so it sends its token as a subprotocol.
BEARER_PROTOCOL = "base64url.bearer.authorization.k8s.io."


class Hangup(Exception):
    """End the connection with no further word, so that the client sees a broken stream. It is not a bug."""


class Upgradable:
    __slots__ = ("cleanups", "connection", "http", "started")

    def __init__(self, http: web.BaseRequest) -> None:
        self.http, self.connection = http, cast(Connection, http.protocol)
        self.started: web.StreamResponse | None = None  # once its headers are on the wire
        self.cleanups: list[Callable[[], object]] = []  # for `clean_up`

    @property
    def wants_websocket(self) -> bool:
        return self.http.headers.get(hdrs.UPGRADE, "").lower() == "websocket"

    @property
    def websocket_protocols(self) -> list[str]:
        lines = self.http.headers.getall(hdrs.SEC_WEBSOCKET_PROTOCOL, ()) if self.wants_websocket else ()
        return [protocol.strip() for line in lines for protocol in line.split(",") if protocol.strip()]

    def headers(self, content_type: str = "") -> CIMultiDict[str]:
        """Those of the response."""
        return CIMultiDict({hdrs.CONTENT_TYPE: content_type} if content_type else {})

    def hang_up(self) -> web.StreamResponse:
        """What was written still arrives. The returned response never does."""
        self.connection.force_close()
        return self.started or web.Response(status=503)

    async def start(self, response: web.StreamResponse) -> None:
        """Send the headers of a response whose body will follow."""
        await response.prepare(self.http)
        self.started = response

    async def stream(self, response: web.StreamResponse, pieces: AsyncIterable[bytes]) -> web.StreamResponse:
        """Send the headers, and then each piece of the body as it comes."""
        await self.start(response)
        async for piece in pieces:
            await response.write(piece)
        await response.write_eof()
        return response

    async def switch_protocols(self, headers: CIMultiDict[str]) -> tuple[asyncio.StreamReader, web.StreamResponse]:
        """Answer 101. The reader and the response then carry raw bytes."""
        response, reader = web.StreamResponse(status=101, headers=headers), self.connection.leave_http()
        response.force_close()
        await self.start(response)
        return reader, response

    def websocket(self, protocols: Collection[str] | None = None) -> tuple[web.WebSocketResponse, str]:
        """A socket to `start`, and the first of the client's subprotocols that is one of ours. None allows any."""
        offered = [name for name in self.websocket_protocols if not name.startswith(BEARER_PROTOCOL)] or [""]
        chosen = next((name for name in offered if protocols is None or name in protocols), None)
        if chosen is None:
            raise bad_request(f"requested protocol(s) are not supported: {offered}; supports {list(protocols or ())}")
        socket = web.WebSocketResponse(
            protocols=(chosen,), compress=False, timeout=CLOSE_SECONDS, max_msg_size=MAX_MESSAGE_BYTES + 1
        )
        if not socket.can_prepare(self.http):
            raise bad_request("the WebSocket handshake is malformed")
        socket.headers.extend(self.headers())
        return socket, chosen

    def cancel_when_abandoned(self) -> None:
        """For a request that changes nothing and may last long."""
        task = asyncio.current_task()
        if task is None or self.connection.is_closing:
            raise Hangup
        self.connection.on_lost = task.cancel

    async def clean_up(self) -> None:
        """Call it at the end, whatever the outcome."""
        self.connection.on_lost = None
        for cleanup in self.cleanups:
            if (closing := cleanup()) is not None and inspect.isawaitable(closing):
                await closing
