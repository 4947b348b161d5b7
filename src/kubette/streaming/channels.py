"""Numbered channels over one connection, as exec, attach and port-forward use them, on WebSocket or SPDY."""

from __future__ import annotations

import asyncio
import base64
import contextlib
from collections import deque
from collections.abc import Collection
from typing import Protocol

from aiohttp import WSMsgType, web

from kubette.streaming import spdy
from kubette.streaming.upgrades import CLOSE_SECONDS, Hangup, Upgradable

STDIN, STDOUT, STDERR, ERROR, RESIZE = range(5)
V5, V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"
WEBSOCKET_PROTOCOLS = (V5, V4, "v4.base64.channel.k8s.io", "channel.k8s.io", "base64.channel.k8s.io", "")
STREAM_CREATION_SECONDS = 30
_CLOSE_SIGNAL = 255
_STREAM_TYPES = {"stdin": STDIN, "stdout": STDOUT, "stderr": STDERR, "error": ERROR, "resize": RESIZE}
_MAX_EARLY_FRAMES = 64

Message = tuple[int, bytes | None]  # a channel, and its data or None for its end


class Channels(Protocol):
    """Making one negotiates its protocol, and so may raise `ApiError`. Nothing is sent until `open`."""

    protocol: str

    async def open(self) -> web.StreamResponse: ...

    async def receive(self) -> Message | None:
        """None when the client has gone."""

    async def send(self, channel: int, data: bytes) -> None: ...

    async def close(self) -> None: ...


class WebSocketChannels:
    """The first byte of each message is its channel."""

    def __init__(self, exchange: Upgradable) -> None:
        self._exchange = exchange
        self._socket, self.protocol = exchange.websocket(WEBSOCKET_PROTOCOLS)
        self._textual = "base64" in self.protocol

    async def open(self) -> web.StreamResponse:
        await self._exchange.start(self._socket)
        return self._socket

    async def receive(self) -> Message | None:
        async for message in self._socket:
            if message.type not in (WSMsgType.BINARY, WSMsgType.TEXT) or not message.data:
                continue
            data = message.data.encode() if isinstance(message.data, str) else bytes(message.data)
            if self._textual:
                try:
                    return data[0] - ord("0"), base64.b64decode(data[1:])
                except ValueError:
                    raise Hangup from None
            if self.protocol == V5 and data[0] == _CLOSE_SIGNAL and len(data) == 2:
                return data[1], None
            return data[0], data[1:]
        return None

    async def send(self, channel: int, data: bytes) -> None:
        if self._textual:
            await self._socket.send_str(chr(ord("0") + channel) + base64.b64encode(data).decode())
        else:
            await self._socket.send_bytes(bytes([channel]) + data)

    async def close(self) -> None:
        await self._socket.close()


class SpdyChannels:
    """The client opens one stream for each channel, and names its type in a header."""

    _connection: spdy.Spdy

    def __init__(self, exchange: Upgradable, expected: Collection[int]) -> None:
        self._exchange, self._expected = exchange, expected
        self.protocol = spdy.negotiate(exchange, (V4,))
        self._streams: dict[int, int] = {}  # by channel
        self._received: deque[Message] = deque()

    async def open(self) -> web.StreamResponse:
        self._connection, response = await spdy.upgrade(self._exchange, self.protocol)
        try:
            async with asyncio.timeout(STREAM_CREATION_SECONDS):
                while not self._streams.keys() >= set(self._expected):
                    if not await self._read_frame() or len(self._received) > _MAX_EARLY_FRAMES:
                        raise Hangup
        except TimeoutError:
            raise Hangup from None
        return response

    async def receive(self) -> Message | None:
        while not self._received:
            if not await self._read_frame():
                return None
        return self._received.popleft()

    async def _read_frame(self) -> bool:
        if (frame := await self._connection.receive()) is None:
            return False
        if frame.headers and (kind := frame.headers.get("streamtype")) in _STREAM_TYPES:
            self._streams[_STREAM_TYPES[kind]] = frame.stream
        for channel, stream in self._streams.items():
            if stream == frame.stream and frame.data:
                self._received.append((channel, frame.data))
            if stream == frame.stream and frame.last:
                self._received.append((channel, None))
        return True

    async def send(self, channel: int, data: bytes) -> None:
        if channel in self._streams:
            await self._connection.send(self._streams[channel], data)

    async def close(self) -> None:
        for stream in self._streams.values():
            await self._connection.finish(stream)
        # Closing a socket that has unread input would throw away output that the client has not read yet.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                while await self._connection.receive():
                    pass
