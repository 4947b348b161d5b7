"""`Fault`: what `inject` returns."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Self

from kubette.cluster.api.threads import Home

if TYPE_CHECKING:
    from kubette.cluster.faults.injector import Injected


class Fault:
    """In force until it has struck `times` times or is released. As a `with` block, it is released at the end."""

    def __init__(self, home: Home, injected: Injected) -> None:
        self._home, self._injected = home, injected

    @property
    def hits(self) -> int:
        """How many requests or deliveries it has struck."""
        return self._injected.hits

    def release(self) -> None:
        """End the fault, and let go of whatever it holds."""
        self._home.call(self._injected.remove)

    def wait(self, *, timeout: float = 30) -> None:
        """Block until it has struck once, as when a held call has arrived. Raises `TimeoutError`."""
        self._home.block(self._struck(timeout))

    async def wait_async(self, *, timeout: float = 30) -> None:
        await Home(self._home.loop).run(self._struck(timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    async def _struck(self, timeout: float) -> None:
        try:
            async with asyncio.timeout(timeout):
                await self._injected.struck.wait()
        except TimeoutError:
            raise TimeoutError(f"no request matched the fault within {timeout:g} s") from None
