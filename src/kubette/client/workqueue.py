"""Runs `reconcile(key)` for each key that needs it: never twice at once, and again with backoff if it fails."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Hashable
from typing import Generic, TypeVar

from kubette.api.errors import ApiError
from kubette.client.metrics import QueueMetrics
from kubette.tasks import Scope, Timer, TimerKind
from kubette.telemetry.logs import Logger

K = TypeVar("K", bound=Hashable)
FIRST_BACKOFF, LAST_BACKOFF = 0.005, 1000.0
KEYS_PER_TURN = 32  # local calls need not suspend, so a worker yields on a count

log = Logger("workqueue")


class Retry(Exception):
    """Raised by `reconcile` to be run again with backoff, when no request was refused."""


class _Label:
    __slots__ = ("key", "name")

    def __init__(self, name: str, key: object) -> None:
        self.name, self.key = name, key

    def __str__(self) -> str:
        parts = self.key if isinstance(self.key, tuple) else (self.key,)
        return f"{self.name} {'/'.join(str(part) for part in parts if part)}"


class WorkQueue(Generic[K]):
    """Keys wait until `start()`. Workers exist only while there is work, so an idle queue costs nothing."""

    def __init__(
        self,
        scope: Scope,
        name: str,
        reconcile: Callable[[K], Awaitable[object]],
        *,
        workers: int = 16,
        metric_name: str = "",
    ) -> None:
        self.name = name
        self._scope, self._reconcile, self._max_workers = scope, reconcile, workers
        self._ready: deque[K] = deque()
        self._dirty: dict[K, float] = {}  # since when
        self._running: dict[K, float] = {}
        self._failures: dict[K, int] = {}
        self._timers: dict[tuple[K, bool], Timer] = {}  # apart for retries, which `settle()` fires early
        self._workers = 0
        self._worker_starting = False
        self._started = False
        self._metrics = scope.metrics.get(QueueMetrics).register(metric_name or name, self)

    def __len__(self) -> int:
        return len(self._dirty)

    def backlog(self) -> tuple[int, Collection[float]]:
        now = self._scope.now()
        return (0, ()) if self._scope.stopped else (len(self), [now - began for began in self._running.values()])

    def start(self) -> None:
        self._started = True
        self._add_worker()

    def add(self, key: K) -> None:
        if key not in self._dirty:
            self._dirty[key] = self._scope.now()
            self._metrics.adds += 1
            if key not in self._running:
                self._ready.append(key)
                self._add_worker()

    def add_after(self, key: K, seconds: float, kind: TimerKind = "deadline") -> None:
        """Of two calls for one key the earlier time wins, so `reconcile` must ask again each time it runs."""
        if seconds <= 0:
            return self.add(key)
        slot, when = (key, kind == "retry"), self._scope.now() + seconds
        if timer := self._timers.get(slot):
            if timer.when <= when:
                return None
            timer.cancel()

        def due() -> None:
            del self._timers[slot]
            self.add(key)

        self._timers[slot] = self._scope.call_at(when, due, kind, _Label(self.name, key))
        return None

    def cancel_later(self, key: K) -> None:
        """Withdraw what `add_after` asked for, as when the object is gone."""
        if timer := self._timers.pop((key, False), None):
            timer.cancel()

    def _add_worker(self) -> None:
        # One at a time: another is needed only once this one really waits.
        if self._ready and self._started and not self._worker_starting and self._workers < self._max_workers:
            self._workers += 1
            self._worker_starting = True
            self._scope.spawn(self._work(), self.name)

    async def _work(self) -> None:
        self._worker_starting = False
        turn = 0
        try:
            while self._ready:
                key = self._ready.popleft()
                began = self._running[key] = self._scope.now()
                self._metrics.waiting.observe(began - self._dirty.pop(key))
                self._add_worker()
                await self._process(key)
                self._metrics.working.observe(self._scope.now() - self._running.pop(key))
                if key in self._dirty:
                    self._ready.append(key)
                if (turn := turn + 1) % KEYS_PER_TURN == 0:
                    await asyncio.sleep(0)
        finally:
            self._workers -= 1

    async def _process(self, key: K) -> None:
        self._scope.describe(label := _Label(self.name, key))
        try:
            await self._reconcile(key)
        except Exception as error:
            if isinstance(error, ApiError | Retry):
                log.info(2, "Reconcile failed, will retry", key=str(label), err=str(error))
            else:
                self._scope.on_crash(str(label), error)
            self._metrics.retries += 1
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            self.add_after(key, min(FIRST_BACKOFF * 2 ** min(failures - 1, 30), LAST_BACKOFF), "retry")
        else:
            if self._failures.pop(key, None) and (timer := self._timers.pop((key, True), None)):
                timer.cancel()
