"""Runs users' controllers on the cluster's loop, and reports their failures to the test."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kubette.api.errors import InputError
from kubette.api.requests import User
from kubette.tasks import Scope

T = TypeVar("T")
Controller = Callable[..., Any]


@dataclass(eq=False)
class Program:
    """One run of a controller, from its start to its crash. Only a simulated run uses more than the first fields."""

    controller: Controller
    arguments: Sequence[object]
    scope: Scope
    name: str = ""
    user: User | None = None  # who its connections are, if not the administrator
    is_test: bool = False
    tasks: dict[asyncio.Task[Any], None] = field(default_factory=dict, init=False)
    failed_tasks: list[asyncio.Task[Any]] = field(default_factory=list, init=False)
    is_gone: bool = field(default=False, init=False)  # it is stopped, and its tasks have ended or been abandoned
    has_connected: bool = field(default=False, init=False)
    is_refused_login: bool = field(default=False, init=False)  # its last answer was a 401


CURRENT_PROGRAM: ContextVar[Program | None] = ContextVar("program", default=None)


class Spawner:
    def __init__(self, scope: Scope) -> None:
        self.failure: BaseException | None = None  # a controller's exception, which waits for the next `checked`
        self.on_failure: list[Callable[[], object]] = []
        self._scope = scope

    def spawn(self, controller: Controller, arguments: Sequence[object]) -> None:
        self.check(controller)
        program = Program(controller, arguments, self._scope.child("spawned"))
        program.scope.on_crash = lambda where, error: self._failed(program, error)
        Context().run(program.scope.spawn, self._run(program), "a spawned controller")

    @staticmethod
    def check(controller: object) -> None:
        if not callable(controller):
            if isinstance(controller, Coroutine):
                controller.close()
            raise InputError("spawn takes the function and then its arguments, as in spawn(my_controller, client)")

    async def _run(self, program: Program) -> None:
        CURRENT_PROGRAM.set(program)
        # It may wait on anything, so only its requests and queues count as outstanding work.
        await program.scope.outside(program.controller(*program.arguments))

    def _failed(self, program: Program, error: BaseException) -> None:
        if not program.scope.stopped:
            self.failure = self.failure or error
            for callback in self.on_failure:
                callback()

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
