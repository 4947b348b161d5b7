"""SPDY/3, as far as Kubernetes uses it: the client opens streams, and there is no flow control."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import NamedTuple

from aiohttp import WSMsgType, hdrs, web

from kubette.api import errors
from kubette.streaming.upgrades import Hangup, Upgradable

UPGRADE = "SPDY/3.1"
PROTOCOL_HEADER = "X-Stream-Protocol-Version"
MAX_HEADER_BYTES = 64 << 10
MAX_DATA_BYTES = 1 << 20  # in a frame that we write
_SYN_STREAM, _SYN_REPLY, _RST_STREAM, _PING, _GOAWAY, _HEADERS = 1, 2, 3, 6, 7, 8
_CONTROL, _VERSION, _FIN = 1 << 31, 3, 1

# The preset dictionary for compressed headers, which the protocol fixes (its Adler-32 is e3c6a7c2).
_WORDS = (
    "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,accept-ranges,age,allow,"
    "authorization,cache-control,connection,content-base,content-encoding,content-language,content-length,"
    "content-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,if-match,"
    "if-modified-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,"
    "proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,"
    "user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,"
    "keep-alive,origin"
)
DICTIONARY = b"".join(len(word).to_bytes(4) + word.encode() for word in _WORDS.split(",")) + (
    b"100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    b"203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized"
    b"403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented503 Service Unavailable"
    b"Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMT"
    b"chunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,"
    b"text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)


class Frame(NamedTuple):
    stream: int
    headers: Mapping[str, str] | None = None  # only for a new stream, which has been accepted
    data: bytes = b""
    last: bool = False
    reset: bool = False


class Spdy:
    def __init__(
        self, read: Callable[[], Awaitable[bytes]], write: Callable[[bytes], Awaitable[None]], received: bytes = b""
    ) -> None:
        self._read, self._write = read, write
        self._buffer = bytearray(received)
        self._last_opened = -1
        self._inflater, self._deflater = zlib.decompressobj(zdict=DICTIONARY), zlib.compressobj(zdict=DICTIONARY)

    async def receive(self) -> Frame | None:
        """None when the peer has gone. Raises `Hangup` for what is not SPDY."""
        try:
            while await self._fill(8) and await self._fill(end := 8 + int.from_bytes(self._buffer[5:8])):
                first, last = int.from_bytes(self._buffer[:4]), bool(self._buffer[4] & _FIN)
                payload = bytes(self._buffer[8:end])
                del self._buffer[:end]
                if not first & _CONTROL:
                    return Frame(first, data=payload, last=last)
                kind, stream = first & 0xFFFF, int.from_bytes(payload[:4]) & ~_CONTROL
                if kind == _SYN_STREAM:
                    headers = self._headers(payload[10:])
                    await self._control(_SYN_REPLY, payload[:4] + self._compressed({}))
                    return Frame(stream, headers, last=last)
                if kind == _SYN_REPLY:
                    self._headers(payload[4:])
                    return Frame(stream, last=last)
                if kind == _RST_STREAM:
                    return Frame(stream, last=True, reset=True)
                if kind == _GOAWAY:
                    break
                if kind == _PING:
                    await self._control(_PING, payload)
                elif kind == _HEADERS:
                    self._headers(payload[4:])  # unused, but later ones are compressed against them
        except (zlib.error, struct.error):
            raise Hangup from None
        return None

    async def open(self, headers: Mapping[str, str]) -> int:
        """As the client. The new stream's first frame is the server's reply."""
        stream = self._last_opened = self._last_opened + 2
        await self._control(_SYN_STREAM, struct.pack(">IIH", stream, 0, 0) + self._compressed(headers))
        return stream

    async def send(self, stream: int, data: bytes) -> None:
        for start in range(0, len(data), MAX_DATA_BYTES):
            piece = data[start : start + MAX_DATA_BYTES]
            await self._write(struct.pack(">II", stream, len(piece)) + piece)

    async def finish(self, stream: int) -> None:
        await self._write(struct.pack(">II", stream, _FIN << 24))

    async def _fill(self, size: int) -> bool:
        while len(self._buffer) < size:
            if not (data := await self._read()):
                return False
            self._buffer += data
        return True

    async def _control(self, kind: int, payload: bytes) -> None:
        await self._write(struct.pack(">II", _CONTROL | _VERSION << 16 | kind, len(payload)) + payload)

    def _compressed(self, headers: Mapping[str, str]) -> bytes:
        texts = (text.encode() for pair in headers.items() for text in pair)
        block = len(headers).to_bytes(4) + b"".join(len(text).to_bytes(4) + text for text in texts)
        return self._deflater.compress(block) + self._deflater.flush(zlib.Z_SYNC_FLUSH)

    def _headers(self, compressed: bytes) -> dict[str, str]:
        block = self._inflater.decompress(compressed, MAX_HEADER_BYTES)
        if self._inflater.unconsumed_tail:
            raise Hangup
        texts, position = [], 4
        for _ in range(2 * struct.unpack_from(">I", block)[0]):
            (size,) = struct.unpack_from(">I", block, position)
            texts.append(block[position + 4 : (position := position + 4 + size)].decode(errors="replace"))
        return {name.lower(): value for name, value in zip(texts[::2], texts[1::2], strict=True)}


def negotiate(exchange: Upgradable, protocols: Collection[str]) -> str:
    """The first of the client's stream protocols that is one of ours."""
    headers = exchange.http.headers
    if headers.get(hdrs.UPGRADE, "").upper() != UPGRADE:
        raise errors.bad_request("Upgrade request required")
    offered = [name.strip() for line in headers.getall(PROTOCOL_HEADER, ()) for name in line.split(",")]
    for name in offered:
        if name in protocols:
            return name
    message = f"unable to upgrade: unable to negotiate protocol: client supports {offered}, server accepts {protocols}"
    raise errors.ApiError(403, "Forbidden", message)


async def upgrade(exchange: Upgradable, protocol: str) -> tuple[Spdy, web.StreamResponse]:
    headers = exchange.headers()
    headers.update({"Connection": "Upgrade", "Upgrade": UPGRADE, PROTOCOL_HEADER: protocol})
    reader, response = await exchange.switch_protocols(headers)
    return Spdy(lambda: reader.read(MAX_DATA_BYTES), response.write), response


def over_websocket(socket: web.WebSocketResponse) -> Spdy:
    async def read() -> bytes:
        async for message in socket:
            if message.type == WSMsgType.BINARY and message.data:
                return bytes(message.data)
        return b""

    return Spdy(read, socket.send_bytes)
