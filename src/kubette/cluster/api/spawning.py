"""Runs users' controllers on the cluster's loop, and reports their failures to the test."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kubette.api.errors import InputError
from kubette.tasks import Scope

T = TypeVar("T")
Controller = Callable[..., Awaitable[object]]


@dataclass(eq=False)
class Program:
    """One run of a controller, from its start to its crash."""

    controller: Controller
    arguments: Sequence[object]
    scope: Scope
    tasks: dict[asyncio.Task[Any], None] = field(default_factory=dict)  # those that it made itself, where tracked


CURRENT_PROGRAM: ContextVar[Program | None] = ContextVar("program", default=None)


class Spawner:
    def __init__(self, scope: Scope, fail: Callable[[BaseException], None] | None = None) -> None:
        """A controller's exception goes to `fail`, or else waits for the next `checked`."""
        self.failure: BaseException | None = None
        self._scope, self._fail = scope, fail

    def spawn(self, controller: Controller, arguments: Sequence[object]) -> None:
        if not callable(controller):
            if isinstance(controller, Coroutine):
                controller.close()
            raise InputError("spawn takes the function and then its arguments, as in spawn(my_controller, client)")
        program = Program(controller, arguments, self._scope.child("spawned"))
        program.scope.on_crash = lambda where, error: self._failed(program, error)
        Context().run(program.scope.spawn, self._run(program), "a spawned controller")

    def crash(self, program: Program, downtime: Callable[[], Awaitable[None]]) -> None:
        """End all that it started, and after the downtime call its function again."""
        program.scope.cancel()
        for task in list(program.tasks):
            task.cancel()
        Context().run(self._scope.spawn, self._restart(program, downtime), "a crashed controller")

    async def _restart(self, program: Program, downtime: Callable[[], Awaitable[None]]) -> None:
        await downtime()
        self.spawn(program.controller, program.arguments)

    async def _run(self, program: Program) -> None:
        CURRENT_PROGRAM.set(program)
        # It may wait on anything, so only its requests and queues count as outstanding work.
        await program.scope.outside(program.controller(*program.arguments))

    def _failed(self, program: Program, error: BaseException) -> None:
        if program.scope.stopped:
            return  # from its clean-up, which a process that had crashed would never have run
        if self._fail:
            self._fail(error)
        else:
            self.failure = self.failure or error

    async def checked(self, work: Coroutine[Any, Any, T]) -> T:
        """Awaits the work, and then raises a controller's failure, which is the likely cause of any other."""
        try:
            return await work
        finally:
            if not _is_cancelling():
                self.raise_failure()

    def raise_failure(self) -> None:
        if failure := self.failure:
            self.failure = None
            raise failure


def _is_cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
