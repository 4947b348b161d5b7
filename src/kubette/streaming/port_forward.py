"""Port-forward: kubectl's SPDY streams, bare or inside a WebSocket, and the Python clients' channels."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web

from kubette.api import errors
from kubette.api.errors import ApiError, quote
from kubette.api.objects import name_of, uid_of
from kubette.api.streams import Pipe
from kubette.api.types import Pod
from kubette.streaming import spdy
from kubette.streaming.channels import WebSocketChannels
from kubette.streaming.directions import first_to_end, stop_all
from kubette.streaming.upgrades import Upgradable

PROTOCOL = "portforward.k8s.io"
TUNNEL_PROTOCOL = f"{spdy.UPGRADE}+{PROTOCOL}"
MAX_CHANNEL_PORTS = 127  # two channels each, numbered in one byte
MAX_UNPAIRED_STREAMS = 1024
READ_BYTES = 64 << 10
_QUEUED_FRAMES = 64
_HEADERS = ("streamtype", "port", "requestid")
Send = Callable[[bytes], Awaitable[None]]
Connect = Callable[[int], Awaitable[Pipe]]  # to a port of the pod


def parse_port(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 5 and 0 < int(text) < 1 << 16 else None


def requested_ports(exchange: Upgradable, parameter: str) -> list[int]:
    texts = [text for value in exchange.http.query.getall(parameter, ()) for text in value.split(",") if text]
    for text in texts:
        if not parse_port(text):
            raise errors.bad_request(f"cannot convert to []int32: {quote(text)} is not a port")
    return [int(text) for text in texts]


class _Forward:
    """One connection to a pod's port."""

    def __init__(self, connect: Connect, pod: Pod, port: int) -> None:
        self._connect, self._pod, self._port = connect, pod, port
        self._input: asyncio.Queue[bytes | None] = asyncio.Queue(_QUEUED_FRAMES)
        self._open = True

    async def feed(self, data: bytes | None) -> None:
        """None is the end of the input. Waits while the pod is not reading."""
        if self._open:
            await self._input.put(data)

    async def run(self, send: Send, send_error: Send) -> None:
        try:
            reader, writer = await self._connect(self._port)
        except (ApiError, OSError) as error:
            self._refuse_input()
            where = f"port {self._port} to pod {name_of(self._pod)}, uid {uid_of(self._pod)}"
            return await send_error(f"error forwarding {where}: {error}".encode())
        inwards = asyncio.create_task(self._pass_input(writer))
        try:
            with contextlib.suppress(OSError):  # to the client, a reset is one more way for the connection to end
                while data := await reader.read(READ_BYTES):
                    await send(data)
        except ApiError as error:  # a kubelet tells only now, and in these same words, that it could not connect
            await send_error(error.message.encode())
        finally:
            self._refuse_input()
            writer.close()
            await stop_all([inwards])

    async def _pass_input(self, writer: asyncio.StreamWriter) -> None:
        try:
            while (data := await self._input.get()) is not None:
                writer.write(data)
                await writer.drain()
            if writer.can_write_eof():
                writer.write_eof()
        finally:
            self._refuse_input()

    def _refuse_input(self) -> None:
        self._open = False
        while not self._input.empty():
            self._input.get_nowait()  # also frees a `feed` that is waiting


def negotiate(
    exchange: Upgradable, connect: Connect, pod: Pod, ports: Sequence[int]
) -> Callable[[], Awaitable[web.StreamResponse]]:
    """The result upgrades the connection and serves it."""
    if TUNNEL_PROTOCOL in exchange.websocket_protocols:
        socket, _ = exchange.websocket([TUNNEL_PROTOCOL])

        async def tunnelled() -> web.StreamResponse:
            await exchange.start(socket)
            await _SpdyForwards(spdy.over_websocket(socket), connect, pod).serve()
            return socket

        return tunnelled
    if exchange.wants_websocket:
        if not 0 < len(ports) <= MAX_CHANNEL_PORTS:
            raise errors.bad_request(f'query parameter "ports" is required, with at most {MAX_CHANNEL_PORTS} ports')
        return functools.partial(_over_channels, WebSocketChannels(exchange), connect, pod, ports)
    spdy.negotiate(exchange, (PROTOCOL,))

    async def bare() -> web.StreamResponse:
        connection, response = await spdy.upgrade(exchange, PROTOCOL)
        await _SpdyForwards(connection, connect, pod).serve()
        return response

    return bare


async def _over_channels(
    channels: WebSocketChannels, connect: Connect, pod: Pod, ports: Sequence[int]
) -> web.StreamResponse:
    """Each port has a data channel and an error channel, which both begin with its number."""
    response = await channels.open()
    forwards = {2 * index: _Forward(connect, pod, port) for index, port in enumerate(ports)}
    for channel in range(2 * len(ports)):
        await channels.send(channel, ports[channel // 2].to_bytes(2, "little"))

    async def inwards() -> None:
        while message := await channels.receive():
            if forward := forwards.get(message[0]):
                await forward.feed(message[1])

    async def outwards() -> None:
        sender = functools.partial(functools.partial, channels.send)
        await asyncio.gather(*(each.run(sender(channel), sender(channel + 1)) for channel, each in forwards.items()))

    await first_to_end(inwards(), outwards())
    await channels.close()
    return response


class _SpdyForwards:
    """For each connection, the client opens an error stream and then a data stream, with one request id."""

    def __init__(self, connection: spdy.Spdy, connect: Connect, pod: Pod) -> None:
        self._connection, self._connect, self._pod = connection, connect, pod
        self._error_streams: dict[str, int] = {}
        self._running: dict[int, tuple[_Forward, asyncio.Task[None]]] = {}  # by data stream

    async def serve(self) -> None:
        try:
            while (frame := await self._connection.receive()) and len(self._error_streams) < MAX_UNPAIRED_STREAMS:
                if frame.headers is not None:
                    await self._open(frame.stream, **{key: frame.headers.get(key, "") for key in _HEADERS})
                if running := self._running.get(frame.stream):
                    await self._deliver(frame, *running)
        finally:
            await stop_all([task for _, task in self._running.values()])

    async def _open(self, stream: int, streamtype: str, port: str, requestid: str) -> None:
        if streamtype == "error":
            self._error_streams[requestid] = stream
            return
        error_stream, number = self._error_streams.pop(requestid, None), parse_port(port)
        if error_stream is None or number is None or stream in self._running:
            return await self._connection.finish(stream)
        forward = _Forward(self._connect, self._pod, number)
        task = asyncio.create_task(self._run(forward, stream, error_stream))
        task.add_done_callback(lambda _: self._running.pop(stream))
        self._running[stream] = forward, task

    async def _deliver(self, frame: spdy.Frame, forward: _Forward, task: asyncio.Task[None]) -> None:
        if frame.data:
            await forward.feed(frame.data)
        if frame.reset:
            task.cancel()
        elif frame.last:
            await forward.feed(None)

    async def _run(self, forward: _Forward, stream: int, error_stream: int) -> None:
        connection = self._connection
        with contextlib.suppress(ConnectionError):
            try:
                await forward.run(*(functools.partial(connection.send, each) for each in (stream, error_stream)))
                await connection.finish(stream)
            finally:
                await connection.finish(error_stream)  # the client waits for this, even after it reset the data
