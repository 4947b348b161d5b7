"""Holds delayed calls. A delay counts steps, not seconds, so the test's clock stays exactly where the test puts it."""

from __future__ import annotations

import asyncio
import heapq
import itertools
from dataclasses import dataclass, field

from kubette.tasks import Clock
from kubette.tasks.scope import RETRY_HORIZON
from kubette.testing.races.fault_plan import Strike


@dataclass(order=True)
class _Parked:
    due: int
    order: int
    patience: int = field(compare=False)
    future: asyncio.Future[None] = field(compare=False)


class Delays:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._steps, self._order = 0, itertools.count()
        self._parked: list[_Parked] = []

    def step(self) -> None:
        self._steps += 1
        while (first := self._first()) and first.due <= self._steps:
            first.future.set_result(None)

    async def wait(self, strike: Strike) -> None:
        future = asyncio.get_running_loop().create_future()
        heapq.heappush(self._parked, _Parked(self._steps + strike.steps, next(self._order), strike.patience, future))
        await future

    def release_one(self) -> bool:
        """For when nothing else can happen. False if nothing is delayed."""
        if not (first := self._first()):
            return False
        if first.patience and (retries := self._clock.retries_within(RETRY_HORIZON)):
            first.patience -= 1
            retries[0].fire()
        else:
            first.future.set_result(None)
        return True

    def _first(self) -> _Parked | None:
        while self._parked and self._parked[0].future.done():
            heapq.heappop(self._parked)
        return self._parked[0] if self._parked else None
