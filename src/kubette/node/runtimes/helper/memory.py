"""Memory limits by polling, for machines that delegate no cgroup.

A container that grows is looked at often. Idle ones share a fixed number of looks each second, so the cost is bounded,
and yet a small cluster misses no burst.
"""

import contextlib
import math
import time
from collections.abc import Callable

from kubette.node.runtimes.helper import procfs

# Intervals are powers of two, so that many containers are due at one wake-up.
SHORTEST_SECONDS, SHORTEST_IDLE_SECONDS = 1 / 64, 1 / 32
IDLE_LOOKS_PER_SECOND = 128


class Limit:
    def __init__(self, limit: int, processes: Callable[[], list[int]], kill: Callable[[], object]) -> None:
        self._limit, self._processes, self._kill = limit, processes, kill
        self._resident, self._interval, self.due = 0, SHORTEST_SECONDS, time.monotonic() + SHORTEST_SECONDS

    def check(self, now: float, longest: float) -> None:
        processes = self._processes()
        resident = sum(map(procfs.resident_bytes, processes))
        # The resident size is cheap to read, but counts files, and counts again what processes have in common.
        suspect = resident > self._limit and resident != self._resident
        if suspect and sum(map(procfs.unreclaimable_bytes, processes)) > self._limit:
            self._kill()
        growing = resident > self._resident + self._limit // 100
        self._interval = SHORTEST_SECONDS if growing else min(self._interval * 2, longest)
        self._resident, self.due = resident, (math.floor(now / self._interval) + 1) * self._interval


class Limits(dict[str, Limit]):
    def tick(self) -> float | None:
        """Checks those that are due, and returns the seconds until the next is."""
        if not self:
            return None
        now = time.monotonic()
        longest = max(SHORTEST_IDLE_SECONDS, 2 ** math.ceil(math.log2(len(self) / IDLE_LOOKS_PER_SECOND)))
        for limit in self.values():
            if limit.due <= now:
                with contextlib.suppress(OSError):  # out of descriptors, say
                    limit.check(now, longest)
        return max(min(limit.due for limit in self.values()) - now, 0.001)
