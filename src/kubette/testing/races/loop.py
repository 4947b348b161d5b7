"""An event loop with no outside world. It knows exactly when nothing can run, and its time is the cluster's."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import selectors
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

from kubette.cluster.api.spawning import CURRENT_PROGRAM, Program
from kubette.tasks import Activity, Clock, Timer

_NO_SOCKETS = "an explored test has no sockets: reach the cluster through sim.client()"


class _Selector(selectors.DefaultSelector):
    def __init__(self, on_turn: Callable[[bool], None]) -> None:
        super().__init__()
        self._on_turn = on_turn

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._on_turn(timeout != 0)  # the loop offers to wait only when no callback is ready
        return []


class _Handle(asyncio.TimerHandle):
    timer: Timer

    def cancel(self) -> None:
        self.timer.cancel()
        super().cancel()


class ClosedLoop(asyncio.SelectorEventLoop):
    """`on_turn(quiet)` runs before each turn. When the loop is quiet, it must give it something to do."""

    def __init__(self, clock: Clock, on_turn: Callable[[bool], None]) -> None:
        super().__init__(_Selector(on_turn))
        self._clock = clock
        self._failed: list[tuple[asyncio.Task[Any], Program]] = []

    def unread_failure(self) -> BaseException | None:
        """Of a task that a controller started and never awaited. asyncio would only log it, at no fixed point."""
        unread = (task for task, program in self._failed if task._log_traceback and not program.scope.stopped)
        return next((task.exception() for task in unread), None)

    def time(self) -> float:
        return self._clock.now()

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.TimerHandle:
        context = context or contextvars.copy_context()
        handle = _Handle(when, callback, args, self, context)

        def run() -> None:
            if not handle.cancelled() and not ((program := CURRENT_PROGRAM.get()) and program.scope.stopped):
                callback(*args)

        handle.timer = self._clock.call_at(when, functools.partial(self.call_soon, run, context=context), "deadline")
        return handle

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = super().create_task(coro, **options)
        if program := CURRENT_PROGRAM.get():
            program.tasks[task] = None
            task.add_done_callback(functools.partial(self._ended, program))
            if program.scope.stopped:
                task.cancel()
        return task

    def _ended(self, program: Program, task: asyncio.Task[Any]) -> None:
        del program.tasks[task]
        if task._log_traceback:  # true until someone reads its exception
            self._failed.append((task, program))

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        """On the spot, since a thread would finish at no fixed point."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    async def create_connection(self, *_: Any, **__: Any) -> Any:
        raise RuntimeError(_NO_SOCKETS)


@contextlib.contextmanager
def no_sockets() -> Iterator[None]:
    """For this thread. A blocking client in an explored test would otherwise reach the user's own cluster."""
    thread = threading.get_ident()

    def guarded(call: Callable[..., Any]) -> Callable[..., Any]:
        def guard(*arguments: Any, **keywords: Any) -> Any:
            if threading.get_ident() == thread:
                raise RuntimeError(_NO_SOCKETS)
            return call(*arguments, **keywords)

        return guard

    with contextlib.ExitStack() as stack:
        for owner, name in ((socket.socket, "connect"), (socket.socket, "connect_ex"), (socket, "getaddrinfo")):
            stack.callback(setattr, owner, name, original := getattr(owner, name))
            setattr(owner, name, guarded(original))
        yield


class ExactActivity(Activity):
    """The cluster is quiet when the loop is, whatever users' tasks wait on."""

    def __init__(self) -> None:
        super().__init__()
        self._waiters: list[asyncio.Future[None]] = []

    async def idle(self) -> None:
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        await waiter

    def announce_quiet(self) -> bool:
        """False if nobody was waiting for it."""
        waiters, self._waiters = [waiter for waiter in self._waiters if not waiter.done()], []
        for waiter in waiters:
            waiter.set_result(None)
        return bool(waiters)
