"""The client's side of a kubelet's SPDY streams: a command's session, and one forwarded connection."""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Mapping

import msgspec

from kubette.api.errors import ApiError, internal, unavailable
from kubette.api.objects import dig
from kubette.api.streams import STDERR, STDOUT, Pipe, StreamOptions
from kubette.streaming.spdy import Frame, Spdy
from kubette.streaming.upgrades import Hangup

READ_BYTES = 64 << 10
MAX_ERROR_BYTES = 64 << 10


class _Streams:
    """Streams by their type. What comes on the error stream is kept, and ends the others."""

    def __init__(self, pipe: Pipe, received: bytes) -> None:
        self._reader, self._writer = pipe
        self._spdy = Spdy(lambda: self._reader.read(READ_BYTES), self._write, received)
        self._ids: dict[str, int] = {}
        self._early: deque[Frame] = deque()
        self.error = b""

    async def _write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # reading tells of the loss
            if not self._writer.is_closing():
                self._writer.write(data)
                await self._writer.drain()

    async def _receive(self) -> Frame | None:
        with contextlib.suppress(OSError, Hangup):
            return await self._spdy.receive()
        return None

    async def open(self, kind: str, headers: Mapping[str, str]) -> None:
        """Waits for the reply, since the other side drops what comes before it."""
        stream = self._ids[kind] = await self._spdy.open({"streamtype": kind, **headers})
        while (frame := await self._receive()) and frame.stream != stream:
            self._early.append(frame)
        if frame is None or frame.reset:
            raise unavailable(f"error dialing backend: the kubelet refused the {kind} stream")
        self._early.append(frame)

    async def receive(self) -> tuple[str, Frame] | None:
        while frame := self._early.popleft() if self._early else await self._receive():
            kind = next((kind for kind, stream in self._ids.items() if stream == frame.stream), "")
            if kind == "error":
                self.error = (self.error + frame.data)[:MAX_ERROR_BYTES]
            if frame.data or frame.last:
                return kind, frame
        return None

    async def send(self, kind: str, data: bytes) -> None:
        if kind in self._ids:
            await self._spdy.send(self._ids[kind], data)

    async def finish(self, kind: str) -> None:
        if kind in self._ids:
            await self._spdy.finish(self._ids[kind])

    def close(self) -> None:
        self._writer.transport.abort()


class RemoteSession:
    def __init__(self, pipe: Pipe, received: bytes) -> None:
        self._streams = _Streams(pipe, received)
        self._unfinished = {"error"}

    async def open(self, options: StreamOptions) -> None:
        wanted = {"stdin": options.stdin, "stdout": options.stdout, "stderr": options.stderr and not options.tty}
        for kind, is_wanted in {"error": True, **wanted, "resize": options.tty}.items():
            if is_wanted:
                await self._streams.open(kind, {})
                self._unfinished |= {kind} & {"stdout", "stderr"}

    async def read(self) -> tuple[int, bytes] | None:
        while self._unfinished and (received := await self._streams.receive()):
            kind, frame = received
            if frame.last:
                self._unfinished.discard(kind)
            if frame.data and kind in ("stdout", "stderr"):
                return STDOUT if kind == "stdout" else STDERR, frame.data
        return None

    async def write(self, data: bytes) -> None:
        await self._streams.send("stdin", data)

    async def close_stdin(self) -> None:
        await self._streams.finish("stdin")

    async def resize(self, width: int, height: int) -> None:
        await self._streams.send("resize", msgspec.json.encode({"Width": width, "Height": height}) + b"\n")

    async def wait(self) -> int:
        try:
            status = msgspec.json.decode(self._streams.error, type=dict)
        except msgspec.DecodeError:
            raise unavailable("the connection to the node was lost") from None
        if status.get("status") == "Success":
            return 0
        for cause in dig(status, "details", "causes") or ():
            if cause.get("reason") == "ExitCode" and cause.get("message", "").isdecimal():
                return int(cause["message"])
        if "message" not in status:
            raise internal("the kubelet ended the command with no status")
        raise ApiError(status.get("code", 500), status.get("reason", ""), status["message"])

    async def close(self) -> None:
        self._streams.close()


class Tunnel:
    """One connection to a pod's port, through the kubelet's port-forward."""

    def __init__(self, pipe: Pipe, received: bytes) -> None:
        self._streams = _Streams(pipe, received)

    async def open(self, port: int) -> None:
        headers = {"port": str(port), "requestid": "0"}
        await self._streams.open("error", headers)
        await self._streams.finish("error")
        await self._streams.open("data", headers)

    async def carry(self, local: Pipe, on_refusal: Callable[[ApiError], None] | None) -> None:
        """Until the pod's side has ended, which is also when kubectl ends such a connection."""
        reader, writer = local

        async def outwards() -> None:
            with contextlib.suppress(OSError):
                while data := await reader.read(READ_BYTES):
                    await self._streams.send("data", data)
            await self._streams.finish("data")

        sender = asyncio.create_task(outwards())
        try:
            with contextlib.suppress(OSError):
                if not await self._inwards(writer) and self._streams.error and on_refusal:
                    on_refusal(unavailable(self._streams.error.decode(errors="replace")))
        finally:
            sender.cancel()
            writer.close()

    async def _inwards(self, writer: asyncio.StreamWriter) -> bool:
        """Whether the pod sent anything."""
        unfinished, carried = {"error", "data"}, False
        while unfinished and not writer.is_closing() and (received := await self._streams.receive()):
            kind, frame = received
            if kind == "data" and frame.data:
                carried = True
                writer.write(frame.data)
                await writer.drain()
            if frame.last:
                unfinished.discard(kind)
            if frame.last and kind == "data" and carried:
                break
        return carried
