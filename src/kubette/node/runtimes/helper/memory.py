"""Memory limits, by polling. A container that grows is looked at often, and an idle one seldom."""

import contextlib
import math
import time
from collections.abc import Callable

from kubette.node.runtimes.helper import procfs

SHORTEST_SECONDS, LONGEST_SECONDS = 1 / 64, 1.0  # powers of two, so that many containers are due at one wake-up


class Limit:
    def __init__(self, limit: int, processes: Callable[[], list[int]], kill: Callable[[], object]) -> None:
        self._limit, self._processes, self._kill = limit, processes, kill
        self._resident, self._interval, self.due = 0, SHORTEST_SECONDS, time.monotonic() + SHORTEST_SECONDS

    def check(self, now: float) -> None:
        processes = self._processes()
        resident = sum(map(procfs.resident_bytes, processes))
        # The resident size is cheap to read, but counts files, and counts again what processes have in common.
        suspect = resident > self._limit and resident != self._resident
        if suspect and sum(map(procfs.unreclaimable_bytes, processes)) > self._limit:
            self._kill()
        growing = resident > self._resident + self._limit // 100
        self._interval = SHORTEST_SECONDS if growing else min(self._interval * 2, LONGEST_SECONDS)
        self._resident, self.due = resident, (math.floor(now / self._interval) + 1) * self._interval


class Limits(dict[str, Limit]):
    def tick(self) -> float | None:
        """Checks those that are due, and returns the seconds until the next is."""
        now = time.monotonic()
        for limit in self.values():
            if limit.due <= now:
                with contextlib.suppress(OSError):  # out of descriptors, say
                    limit.check(now)
        return max(min(limit.due for limit in self.values()) - now, 0.001) if self else None
