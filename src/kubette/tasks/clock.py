"""The cluster's time: the machine's plus an offset, or frozen. It has its own timer heap, so it can jump.

The machine's wall clock can step, as it does after a suspend. The cluster's time follows it, since others judge tokens
and timestamps by it. After a step forward the timers that were passed fire. After a step back each timer keeps the time
that it had left, so that nothing stalls.
"""

from __future__ import annotations

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Callable
from typing import Literal

# A retry may be fired early by `settle()`, with the clock unmoved, so its callback must act whatever the time.
# A deadline or a periodic timer fires only when its time has come.
TimerKind = Literal["retry", "deadline", "periodic"]
MIN_STEP_SECONDS = 1  # a smaller difference from the wall clock is not followed
STEP_CHECK_SECONDS = 5  # the loop's timers stand still during a suspend, so none is set for longer


class Timer:
    __slots__ = ("_callback", "_clock", "_due", "kind", "label", "when")

    def __init__(self, clock: Clock, when: float, callback: Callable[[], object], kind: TimerKind, label: object):
        self._clock, self.when, self.kind, self.label = clock, when, kind, label
        self._callback: Callable[[], object] | None = callback
        self._due = when + clock._set_back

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
        self._wall_offset = time.time() - time.monotonic()
        self._offset = self._wall_offset if frozen_at is None else frozen_at
        self._stepped = self._set_back = 0.0  # the sum of the wall clock's steps, and that of its steps back
        self._heap: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._pending = 0
        self._retries: dict[Timer, None] = {}
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_for = 0.0

    def now(self) -> float:
        if self.frozen:
            return self._offset
        monotonic = time.monotonic()
        if not -MIN_STEP_SECONDS < time.time() - monotonic - self._wall_offset < MIN_STEP_SECONDS:
            self._follow_wall_clock()
        return self._offset + monotonic

    def steady(self) -> float:
        """Like `now`, but without the wall clock's steps. For measuring how long another process has been silent."""
        return self.now() - self._stepped

    def _follow_wall_clock(self) -> None:
        step = time.time() - time.monotonic() - self._wall_offset
        if abs(step) >= MIN_STEP_SECONDS:  # or else the process was only paused between two readings
            self._wall_offset += step
            self._offset += step
            self._stepped += step
            self._set_back += max(-step, 0)

    def call_at(self, when: float, callback: Callable[[], object], kind: TimerKind, label: object = "") -> Timer:
        timer = Timer(self, when, callback, kind, label)
        heapq.heappush(self._heap, (timer._due, next(self._order), timer))
        self._pending += 1
        if kind == "retry":
            self._retries[timer] = None
        if self._alarm is None or timer._due < self._alarm_for:
            self._arm()
        return timer

    def next_due(self) -> float | None:
        while self._heap and not self._heap[0][2].pending:
            heapq.heappop(self._heap)
        return self._heap[0][0] - self._set_back if self._heap else None

    def awaits_more_than_routine(self, within: float = math.inf) -> bool:
        """Whether a deadline or a retry is due within so many seconds."""
        horizon = self.now() + within
        return any(timer.pending and timer.kind != "periodic" and when <= horizon for when, _, timer in self._heap)

    def retries_within(self, seconds: float) -> list[Timer]:
        horizon = self.now() + seconds + self._set_back
        return sorted((timer for timer in self._retries if timer._due <= horizon), key=lambda timer: timer._due)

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
        if not self.frozen and self.next_due() is not None:
            self._alarm_for = self._heap[0][0]
            # Loops round delays to a millisecond, and a shorter one would spin.
            delay = min(max(self._alarm_for - self.now() - self._set_back, 0.001), STEP_CHECK_SECONDS)
            self._alarm = asyncio.get_running_loop().call_later(delay, lambda: self._fire_due(self.now()))

    def _forget(self, timer: Timer) -> None:
        self._pending -= 1
        self._retries.pop(timer, None)
        if len(self._heap) > 2 * self._pending + 1024:
            self._heap = [entry for entry in self._heap if entry[2].pending]
            heapq.heapify(self._heap)
