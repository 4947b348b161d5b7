"""Gets a caller's work onto the cluster's loop, from whichever thread or loop the caller is on."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class LoopBridge:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        return await (work if self.is_here() else asyncio.wrap_future(self._submit(work)))

    def call(self, function: Callable[[], T]) -> T:
        """Calls the function on the loop. It must be quick, since even an async caller blocks on it."""

        async def work() -> T:
            return function()

        return function() if self.is_here() else self.block(work())

    def block(self, work: Coroutine[Any, Any, T]) -> T:
        if self.is_here():
            work.close()
            raise RuntimeError("a blocking call would never return on the cluster's own loop: use `cluster.aio`")
        future = self._submit(work)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C or a test's timeout

    def is_here(self) -> bool:
        try:
            return asyncio.get_running_loop() is self.loop
        except RuntimeError:
            return False

    def _submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        if self.loop.is_closed():
            work.close()
            raise RuntimeError("the cluster has stopped")
        return asyncio.run_coroutine_threadsafe(work, self.loop)


class BlockingBridge(LoopBridge):
    """Never suspends, so a coroutine that awaits only this finishes in one step, on the caller's thread."""

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        return self.block(work)
