"""Joins two connections."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import struct
from collections.abc import Awaitable, Callable

from kubette.api.streams import Pipe
from kubette.tasks import Scope

CHUNK_BYTES = 64 << 10


async def relay(one: Pipe, other: Pipe) -> None:
    """Until both have finished sending, or either breaks. Closes both."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while (data := await reader.read(CHUNK_BYTES)) and not writer.is_closing():
                writer.write(data)
                await writer.drain()
            if not writer.is_closing():
                writer.write_eof()
        except OSError:
            _reset(one[1])
            _reset(other[1])

    with contextlib.closing(one[1]), contextlib.closing(other[1]):
        await asyncio.gather(copy(one[0], other[1]), copy(other[0], one[1]))


def _reset(writer: asyncio.StreamWriter) -> None:
    """A plain close would make a transfer that broke off look complete."""
    if not writer.is_closing():
        with contextlib.suppress(OSError):
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()


def forwarder(
    scope: Scope, dial: Callable[[], Awaitable[Pipe]]
) -> Callable[[asyncio.StreamReader, asyncio.StreamWriter], None]:
    """For `asyncio.start_server`: joins each connection to a new one, or closes it if `dial` raises OSError."""

    async def forward(client: Pipe) -> None:
        with contextlib.suppress(OSError):
            await relay(client, await dial())

    def accepted(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = scope.spawn_outside(forward((reader, writer)), "forwarding a connection")
        task.add_done_callback(lambda _: writer.close())

    return accepted


def forward_from(scope: Scope, listener: socket.socket, dial: Callable[[], Awaitable[Pipe]]) -> asyncio.Task[object]:
    """Serves a listening socket with `forwarder`, and closes it when the task is cancelled."""

    async def serve() -> None:
        # The server gets a copy, since a loop may close the descriptor without telling the socket.
        with contextlib.closing(await asyncio.start_server(forwarder(scope, dial), sock=listener.dup())):
            await asyncio.Event().wait()

    task = scope.spawn_outside(serve(), "forwarding a port")
    task.add_done_callback(lambda _: listener.close())
    return task
