"""How the API server talks to a standalone agent: one call for each TLS connection, as frames of kind, length and data.

The agent proves itself with the certificate that it published on its Node, and the API server with a client
certificate from the cluster's authority.
"""

from __future__ import annotations

import asyncio
import hashlib
import struct
from typing import Any, Literal

import msgspec

from kubette.api.streams import LogOptions, StreamOptions

VERSION = 1
CALLER_NAME = "kubette:apiserver"  # the common name of the client certificate, whose group is system:masters
SERVER_NAME = "kubette-node"
STDIN, END, RESIZE, CLOSE_STDIN, CALL, ACCEPTED, REFUSED = 0, 3, 4, 5, 6, 7, 8  # 1 and 2 are stdout and stderr
MAX_FRAME_BYTES = 64 << 20
_HEADER = struct.Struct(">BI")


class Registration(msgspec.Struct, frozen=True):
    """The value of the annotation by which an agent claims its Node."""

    version: int
    address: str
    port: int
    certificate: str
    cluster: str  # the fingerprint of the authority that the agent trusts


class Call(msgspec.Struct):
    operation: Literal["logs", "exec", "attach", "connect", "node_metrics", "pod_metrics"]
    objects: list[Any]  # the pod, or whatever metrics are wanted of
    container: str = ""
    command: list[str] = []
    port: int = 0
    logs: LogOptions = LogOptions()
    streams: StreamOptions = StreamOptions()


def fingerprint(authority: str) -> str:
    return hashlib.sha256("".join(authority.split()).encode()).hexdigest()


class Frames:
    """Both methods raise OSError once the connection is lost."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def send(self, kind: int, data: bytes = b"") -> None:
        if self._writer.is_closing():
            raise ConnectionResetError("the connection is closed")
        self._writer.write(_HEADER.pack(kind, len(data)) + data)
        await self._writer.drain()

    async def receive(self) -> tuple[int, bytes]:
        try:
            kind, length = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
            if length > MAX_FRAME_BYTES:
                raise ConnectionError(f"a frame is larger than {MAX_FRAME_BYTES >> 20} MiB")
            return kind, await self._reader.readexactly(length)
        except EOFError:
            raise ConnectionResetError("the connection was closed") from None

    def close(self) -> None:
        """At once: each call has its own end, so nothing is in flight that anyone waits for."""
        self._writer.transport.abort()
