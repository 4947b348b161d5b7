"""The count of outstanding work, which tells exactly when the cluster is quiet.

A counted task is busy unless it is parked on a `Signal`. Whoever sets the signal counts the task
again on the spot, so work that is handed from one task to another is never missed in between.
"""

from __future__ import annotations

import asyncio
from typing import Any

Task = asyncio.Task[Any]


class Activity:
    def __init__(self) -> None:
        self._busy: dict[Task | None, object] = {}  # each busy task, with what it is doing
        self._idle_waiters: list[asyncio.Future[None]] = []

    def begin(self, task: Task | None, label: object) -> None:
        """Count the task as busy, or change its label. Labels become text only in a report."""
        self._busy[task] = label

    def end(self, task: Task | None) -> object:
        """Stop counting the task. Returns its label, or None if it was not counted."""
        label = self._busy.pop(task, None)
        if not self._busy and self._idle_waiters:
            waiters, self._idle_waiters = self._idle_waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
        return label

    def is_busy(self, task: Task | None) -> bool:
        return task in self._busy

    def describe(self) -> list[str]:
        return [str(label) for label in self._busy.values()]

    async def idle(self) -> None:
        while True:
            while self._busy:
                self._idle_waiters.append(waiter := asyncio.get_running_loop().create_future())
                await waiter
            # A parked task that was just cancelled is counted again only once it runs.
            await asyncio.sleep(0)
            if not self._busy:
                return


class Signal:
    """Like `asyncio.Event`, but a task that waits on it does not keep the cluster from being quiet."""

    __slots__ = ("_activity", "_waiters", "is_set")

    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._waiters: list[tuple[asyncio.Future[None], Task | None, object]] = []
        self.is_set = False

    def set(self) -> None:
        self.is_set = True
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for future, task, label in waiters:
                if not future.done():
                    if label is not None:
                        self._activity.begin(task, label)
                    future.set_result(None)

    def clear(self) -> None:
        self.is_set = False

    async def wait(self) -> None:
        if self.is_set:
            return
        task, future = asyncio.current_task(), asyncio.get_running_loop().create_future()
        label = self._activity.end(task)
        self._waiters.append(waiter := (future, task, label))
        try:
            await future
        except asyncio.CancelledError:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            if label is not None:
                self._activity.begin(task, label)
            raise
