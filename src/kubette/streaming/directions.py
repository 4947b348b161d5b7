"""Moves a stream's data: runs its two directions side by side, or reads one up to a limit."""

import asyncio
from collections.abc import AsyncIterable, Coroutine
from typing import Any

from aiohttp import web


async def first_to_end(*directions: Coroutine[Any, Any, None]) -> None:
    """Run them until one ends, then cancel the others. Raises what any of them raised."""
    tasks = [asyncio.create_task(direction) for direction in directions]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        outcomes = await stop_all(tasks)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome


async def stop_all(tasks: list[asyncio.Task[None]]) -> list[BaseException | None]:
    for task in tasks:
        task.cancel()
    return await asyncio.gather(*tasks, return_exceptions=True)


async def discard_input(socket: web.WebSocketResponse) -> None:
    """Until the client closes. Only a socket that is read answers pings."""
    async for _ in socket:
        pass


async def read_limited(pieces: AsyncIterable[bytes], limit: int) -> bytes:
    """Stops once it has more than `limit` bytes, by which the caller can tell that the stream is too long."""
    data = bytearray()
    async for piece in pieces:
        data += piece
        if len(data) > limit:
            break
    return bytes(data)
