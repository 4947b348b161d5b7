"""The two directions of a stream run side by side, and end together."""

import asyncio
from collections.abc import Coroutine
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
