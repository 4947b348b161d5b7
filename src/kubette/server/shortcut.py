"""The plainest HTTP requests, read and answered without aiohttp, whose tasks and streams cost a fifth of a write.

Only bytes that are exactly one well-formed, keep-alive request are taken. Anything else, valid or not, is aiohttp's.
"""

from __future__ import annotations

import functools
import re
import time
from email.utils import formatdate
from typing import TYPE_CHECKING, cast

from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy

if TYPE_CHECKING:
    from kubette.server.wire.connection import Connection

MAX_HEAD_BYTES, MAX_HEADERS = 8 << 10, 32
_REQUEST_LINE = re.compile(rb"(GET|POST|PUT|PATCH|DELETE) (/[\x21\x22\x24-\x7e]*) HTTP/1\.1\r\n")
_HEADER = re.compile(r"([A-Za-z0-9-]+): ([\x21-\x7e](?:[\x20-\x7e]*[\x21-\x7e])?)")
_NOT_PLAIN = (hdrs.TRANSFER_ENCODING, hdrs.CONTENT_ENCODING, hdrs.EXPECT, hdrs.UPGRADE)


class WholeRequest:
    """Has what the handler reads of aiohttp's request, unless it streams or proxies."""

    __slots__ = ("body_exists", "content", "content_length", "headers", "method", "protocol", "raw_path")

    def __init__(
        self, protocol: Connection, method: str, target: str, headers: CIMultiDictProxy[str], body: bytes
    ) -> None:
        self.protocol, self.method, self.raw_path, self.headers = protocol, method, target, headers
        self.content, self.content_length, self.body_exists = _WholeBody(body), len(body), bool(body)

    @property
    def remote(self) -> str:
        return self.protocol.peer_address


class _WholeBody:
    __slots__ = ("_data",)

    def __init__(self, data: bytes) -> None:
        self._data = data

    def is_eof(self) -> bool:
        return True

    def read_nowait(self) -> bytes:
        return self._data


def whole_request(connection: Connection, data: bytes) -> web.BaseRequest | None:
    end = data.find(b"\r\n\r\n", 0, MAX_HEAD_BYTES)
    if end < 0 or (line := _REQUEST_LINE.match(data, 0, end)) is None:
        return None
    headers, length = _plain_headers(data[line.end() : end])
    if headers is None or end + 4 + length != len(data):
        return None
    return cast(web.BaseRequest, WholeRequest(connection, line[1].decode(), line[2].decode(), headers, data[end + 4 :]))


@functools.lru_cache(maxsize=256)
def _plain_headers(block: bytes) -> tuple[CIMultiDictProxy[str] | None, int]:
    """With the length of the body. A client sends much the same ones each time."""
    headers: CIMultiDict[str] = CIMultiDict()
    for text in block.decode("latin-1").split("\r\n"):
        if (header := _HEADER.fullmatch(text)) is None or header[1] in headers or len(headers) == MAX_HEADERS:
            return None, 0
        headers[header[1]] = header[2]
    length = headers.get(hdrs.CONTENT_LENGTH, "0")
    is_plain = (
        hdrs.HOST in headers
        and length.isdigit()
        and len(length) < 10
        and headers.get(hdrs.CONNECTION, "keep-alive").lower() == "keep-alive"
        and not any(name in headers for name in _NOT_PLAIN)
    )
    return (CIMultiDictProxy(headers), int(length)) if is_plain else (None, 0)


def on_the_wire(response: web.Response) -> bytes:
    """No value of its headers may hold a control character."""
    body = cast(bytes, response.body)
    headers = "\r\n".join(map(": ".join, response.headers.items()))
    status, date = f"{response.status} {response.reason}", _date(int(time.time()))
    return f"HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {len(body)}\r\nDate: {date}\r\n\r\n".encode() + body


@functools.lru_cache(maxsize=1)
def _date(seconds: int) -> str:
    return formatdate(seconds, usegmt=True)
