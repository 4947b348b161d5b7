"""Starts, crashes and ends the programs of a run: the test, and each function that it spawns.

Python cannot kill a thread or drop a task. So a program that is stopped loses its connections and timers at once, and
is then unwound: each of its waits raises `CancelledError`, again and again, until nothing of it is left.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import Context
from dataclasses import replace
from typing import Any

from kubette.api.requests import User
from kubette.cluster.api.spawning import CURRENT_PROGRAM, Controller, Program, Spawner
from kubette.tasks import Scope
from kubette.testing.simulation.network import Network
from kubette.testing.simulation.operators import run_kopf

TEST = "test"
MAX_CANCELLATIONS = 30  # of a task that swallows them, before it is abandoned


class Programs(Spawner):
    def __init__(
        self,
        scope: Scope,
        network: Network,
        note: Callable[[str, str], None],
        fail: Callable[[BaseException, Program], None],
    ) -> None:
        """`note(name, text)` adds to the timeline, and `fail` gets the exception that ends a program."""
        super().__init__(scope)
        self._network, self._note, self._fail = network, note, fail
        self.running: list[Program] = []
        self._unwinding: Counter[Program] = Counter()  # how often the tasks of each have been cancelled
        self._names: Counter[str] = Counter({TEST: 1})
        self._is_over = False

    def new_test(self) -> Program:
        return self._add(Program(lambda: None, (), self._scope, TEST, is_test=True))

    def spawn(
        self, controller: Controller, arguments: Sequence[object], name: str = "", user: User | None = None
    ) -> None:
        self.check(controller)
        name = name or _name_of(controller)
        self._names[name] += 1
        name = name if self._names[name] == 1 else f"{name}-{self._names[name]}"
        self._note(name, "starts")
        self._start(Program(controller, arguments, self._scope, name, user))

    def _add(self, given: Program) -> Program:
        program = replace(given, scope=self._scope.child("spawned"))
        program.scope.on_crash = lambda where, error: self._failed(program, error)
        self.running.append(program)
        return program

    def _start(self, given: Program) -> None:
        if self._is_over:
            return
        context, program = Context(), self._add(given)
        context.run(CURRENT_PROGRAM.set, program)
        context.run(program.scope.spawn, self._run(program), program.name)

    async def _run(self, program: Program) -> None:
        call = functools.partial(program.controller, *program.arguments)
        is_async = inspect.iscoroutinefunction(program.controller)
        with _exit_as_error():
            if inspect.isawaitable(result := call() if is_async else await _in_thread(call, program.name)):
                await result

    def _failed(self, program: Program, error: BaseException) -> None:
        if not program.scope.stopped:  # or else it is from clean-up, which a crashed process would never have run
            self._fail(error, program)

    def crash(self, program: Program, downtime: Callable[[], Awaitable[None]]) -> None:
        """Ends all that it started, and after the downtime calls its function again."""

        async def restart() -> None:
            await downtime()
            self._start(program)

        self.stop(program)
        Context().run(self._scope.spawn, restart(), "a crashed controller")

    def stop(self, program: Program) -> None:
        self.running.remove(program)
        program.scope.cancel()
        self._network.disconnect(program)
        self._unwinding[program] = 0
        self._cancel_tasks(program)

    def stop_all(self) -> None:
        self._is_over = True
        for program in list(self.running):
            self.stop(program)

    def unwind_one(self) -> bool:
        """For when nothing can run. False if no stopped program has anything left."""
        if (program := next(iter(self._unwinding), None)) is None:
            return False
        if program.tasks and self._unwinding[program] < MAX_CANCELLATIONS:
            self._cancel_tasks(program)
        else:
            del self._unwinding[program]
            program.is_gone = True
            program.tasks.clear()  # or a failure that is kept would keep their clients from being collected
            program.failed_tasks.clear()
        return True

    def _cancel_tasks(self, program: Program) -> None:
        self._unwinding[program] += 1
        for task in list(program.tasks):
            if not task.get_loop().is_closed():
                task.cancel()

    def unread_failure(self) -> tuple[BaseException, Program] | None:
        """Of a task that a controller started and never awaited. asyncio would only log it, at no fixed point."""
        for program in self.running:
            for task in () if program.is_test else program.failed_tasks:
                if task._log_traceback and (error := task.exception()):
                    return error, program
        return None

    def diagnosis(self, error: BaseException, dead: Program | None) -> str:
        """What became of a controller that would explain a failure, if anything."""
        if refused := next((each for each in self.running if each.is_refused_login and not each.is_test), None):
            return f"{refused.name} cannot log in"
        if dead and not dead.is_test:
            is_login = type(error).__name__ in ("LoginError", "ConfigException")  # kopf's, and the official client's
            return f"{dead.name} {'cannot log in' if is_login else 'died'}"
        if idle := next(
            (each for each in self.running if each.controller is run_kopf and not each.has_connected), None
        ):
            return f"{idle.name} has not logged in: its start-up or login handlers have not finished"
        return ""


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


@contextlib.contextmanager
def _exit_as_error() -> Iterator[None]:
    """`sys.exit` ends a program, and not the tests."""
    try:
        yield
    except SystemExit as exited:
        if exited.code:
            raise RuntimeError(f"it exited with {exited.code!r}") from exited


async def _in_thread(call: Callable[[], object], name: str) -> object:
    ended = asyncio.get_running_loop().create_future()

    def run() -> None:
        result = None
        with _exit_as_error():
            result = call()
        if not ended.done():
            ended.set_result(result)
        elif inspect.iscoroutine(result):
            result.close()

    threading.Thread(target=run, name=name).start()
    return await ended
