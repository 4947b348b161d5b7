"""Runs users' controllers on the cluster's loop, and reports their failures to the test."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from kubette.runtime import Runtime

T = TypeVar("T")
Controller = Callable[..., Awaitable[object]]


class Spawner:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.failure: BaseException | None = None

    def spawn(self, controller: Controller, arguments: Sequence[object]) -> None:
        scope = self.runtime.child("spawned")
        # It may wait on anything, so only its requests and queues count as outstanding work.
        scope.spawn(scope.outside(self.supervise(controller, arguments)), "starting a controller")

    async def supervise(self, controller: Controller, arguments: Sequence[object]) -> None:
        try:
            await controller(*arguments)
        except Exception as error:
            self.failure = self.failure or error

    async def checked(self, work: Coroutine[Any, Any, T]) -> T:
        """A controller's failure explains any other, so it is raised first."""
        try:
            return await work
        finally:
            if (failure := self.failure) and not _is_cancelling():
                self.failure = None
                raise failure


def _is_cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
