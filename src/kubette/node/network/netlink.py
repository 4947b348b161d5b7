"""Netlink, the kernel's socket interface to links, routes, nftables and connection tracking.

A message is a header, a fixed part that depends on its type, and attributes, which may nest. The kernel does the work
inside `send`, so an answer or an error can be read at once and nothing here waits.
"""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterator

ROUTE, NETFILTER = 0, 12  # protocols
REPLACE, CREATE, APPEND = 0x100, 0x400, 0x800  # flags of a request that makes something
_REQUEST, _DUMP = 0x1, 0x300
_ERROR, _DONE = 2, 3
_NESTED, _TYPE_MASK = 0x8000, 0x3FFF
_HEADER, _ATTRIBUTE = struct.Struct("IHHII"), struct.Struct("HH")
_KERNEL = 0, 0
_READ_BYTES = 64 << 10
_SEND_BUFFER_BYTES = 1 << 20  # the kernel grants no more than net.core.wmem_max


def attribute(kind: int, *parts: bytes) -> bytes:
    data = b"".join(parts)
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(data), kind) + data + bytes(-len(data) % 4)


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | _NESTED, *attributes)


def text(kind: int, value: str) -> bytes:
    return attribute(kind, value.encode(), b"\0")


def native(kind: int, value: int) -> bytes:
    """A 32-bit number in the machine's byte order."""
    return attribute(kind, struct.pack("I", value))


def big_endian(kind: int, value: int) -> bytes:
    """A 32-bit number as netfilter wants it."""
    return attribute(kind, struct.pack("!I", value & 0xFFFFFFFF))


def message(kind: int, flags: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return _HEADER.pack(_HEADER.size + len(body), kind, flags | _REQUEST, 0, 0) + body


def dump_request(kind: int, *parts: bytes) -> bytes:
    return message(kind, _DUMP, *parts)


def parse_attributes(data: bytes) -> dict[int, bytes]:
    found, offset = {}, 0
    while offset < len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        found[kind & _TYPE_MASK] = data[offset + _ATTRIBUTE.size : offset + length]
        offset += length + -length % 4
    return found


class Netlink:
    """Acts on the network namespace in which its socket was made."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        sock.setblocking(False)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self.max_request_bytes = sock.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) - 1024

    def request(self, purpose: str, *messages: bytes) -> None:
        """Raises OSError for the first message that is refused. Success is not acknowledged."""
        for _ in self.dump(purpose, b"".join(messages)):
            pass

    def dump(self, purpose: str, request: bytes) -> list[bytes]:
        """The bodies of the answers."""
        # With an address the kernel checks only the sender's rights, and not those of the socket's maker too.
        self._socket.sendto(request, _KERNEL)
        answers = list(self._receive())
        for kind, body in answers:
            if kind in (_ERROR, _DONE) and (code := -struct.unpack_from("i", body)[0]):
                raise OSError(code, f"cannot {purpose}: {os.strerror(code)}")
        return [body for kind, body in answers if kind not in (_ERROR, _DONE)]

    def _receive(self) -> Iterator[tuple[int, bytes]]:
        while True:
            try:
                data = self._socket.recv(_READ_BYTES)
            except BlockingIOError:
                return
            offset = 0
            while offset < len(data):
                length, kind, *_ = _HEADER.unpack_from(data, offset)
                yield kind, data[offset + _HEADER.size : offset + length]
                offset += length + -length % 4

    def close(self) -> None:
        self._socket.close()
