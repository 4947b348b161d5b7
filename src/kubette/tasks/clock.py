"""The cluster's time: real time plus an offset, or frozen. It has its own timer heap, so it can jump."""

from __future__ import annotations

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable
from typing import Literal

# A retry may be fired early by `settle()`, with the clock unmoved, so its callback must act whatever the time.
# A deadline or a periodic timer fires only when its time has come.
TimerKind = Literal["retry", "deadline", "periodic"]


class Timer:
    __slots__ = ("_callback", "_clock", "kind", "label", "when")

    def __init__(self, clock: Clock, when: float, callback: Callable[[], object], kind: TimerKind, label: object):
        self._clock, self.when, self.kind, self.label = clock, when, kind, label
        self._callback: Callable[[], object] | None = callback

    @property
    def pending(self) -> bool:
        return self._callback is not None

    def cancel(self) -> None:
        if self._callback is not None:
            self._callback = None
            self._clock._forget(self)

    def fire(self) -> None:
        if (callback := self._callback) is not None:
            self.cancel()
            callback()


class Clock:
    def __init__(self, frozen_at: float | None = None) -> None:
        """Runs with real time, unless it is frozen at some seconds since the epoch."""
        self.frozen = frozen_at is not None
        self._offset = time.time() - time.monotonic() if frozen_at is None else frozen_at
        self._heap: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._pending = 0
        self._retries: dict[Timer, None] = {}
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_for = 0.0

    def now(self) -> float:
        return self._offset if self.frozen else self._offset + time.monotonic()

    def call_at(self, when: float, callback: Callable[[], object], kind: TimerKind, label: object = "") -> Timer:
        timer = Timer(self, when, callback, kind, label)
        heapq.heappush(self._heap, (when, next(self._order), timer))
        self._pending += 1
        if kind == "retry":
            self._retries[timer] = None
        if self._alarm is None or when < self._alarm_for:
            self._arm()
        return timer

    def next_due(self) -> float | None:
        while self._heap and not self._heap[0][2].pending:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def awaits_more_than_routine(self) -> bool:
        """Whether a deadline or a retry is pending."""
        return any(timer.pending and timer.kind != "periodic" for _, _, timer in self._heap)

    def retries_within(self, seconds: float) -> list[Timer]:
        horizon = self.now() + seconds
        return sorted((timer for timer in self._retries if timer.when <= horizon), key=lambda timer: timer.when)

    def jump_to(self, when: float) -> None:
        """Move forward, never back, and fire what is due."""
        if when > self.now():
            self._offset = when if self.frozen else when - time.monotonic()
        self._fire_due(max(when, self.now()))

    def stop(self) -> None:
        for _, _, timer in list(self._heap):
            timer.cancel()
        self._arm()

    def _fire_due(self, now: float) -> None:
        try:
            while (due := self.next_due()) is not None and due <= now:
                heapq.heappop(self._heap)[2].fire()
        finally:
            self._arm()

    def _arm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None
        if not self.frozen and (due := self.next_due()) is not None:
            # Loops round delays to a millisecond, and a shorter one would spin.
            delay = max(due - self.now(), 0.001)
            self._alarm = asyncio.get_running_loop().call_later(delay, lambda: self._fire_due(self.now()))
            self._alarm_for = due

    def _forget(self, timer: Timer) -> None:
        self._pending -= 1
        self._retries.pop(timer, None)
        if len(self._heap) > 2 * self._pending + 1024:
            self._heap = [entry for entry in self._heap if entry[2].pending]
            heapq.heapify(self._heap)
