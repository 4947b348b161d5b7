"""Event loops with no outside world. They know exactly when nothing can run, and their time is the cluster's.

The cluster, an async test and spawned coroutines share the `MainLoop`. Code that makes a loop of its own, as
`asyncio.run` does, gets a `ThreadLoop`.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import itertools
import math
import selectors
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from kubette.cluster.api.spawning import CURRENT_PROGRAM, Program
from kubette.tasks import Activity, Clock, Timer, TimerKind
from kubette.testing.simulation.threads import current, due_after

TURNS_PER_YIELD = 200  # so that a loop which is never idle still lets others run


class SimulatedClock(Clock):
    """A timer belongs to no program, whichever of them moves the clock."""

    def __init__(self, frozen_at: float) -> None:
        super().__init__(frozen_at)
        self.task_numbers = itertools.count()

    def jump_to(self, when: float) -> None:
        contextvars.Context().run(super().jump_to, when)

    def call_at(self, when: float, callback: Callable[[], object], kind: TimerKind, label: object = "") -> Timer:
        if kind == "retry":  # `settle` fires these without moving the clock
            callback = functools.partial(contextvars.Context().run, callback)
        return super().call_at(when, callback, kind, label)


class _Task(asyncio.Task[Any]):
    """Sets of tasks, as in `asyncio.wait`, would otherwise be ordered by address."""

    def __init__(self, number: int, coroutine: Any, **options: Any) -> None:
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._number


class _Handle(asyncio.TimerHandle):
    timer: Timer

    def cancel(self) -> None:
        self.timer.cancel()
        super().cancel()


class _Loop(asyncio.SelectorEventLoop):
    _ready: deque[Any]
    _selector: selectors.BaseSelector
    _stopping: bool

    def __init__(self, clock: SimulatedClock) -> None:
        super().__init__(selectors.PollSelector())
        self._clock = clock

    @property
    def has_work(self) -> bool:
        return bool(self._ready) or self._stopping

    def poll(self) -> bool:
        """Schedules the callbacks of the sockets that are ready. True if there is now something to run."""
        if self._selector.get_map():
            self._process_events(self._selector.select(0))  # type: ignore[attr-defined]
        return bool(self._ready)

    def time(self) -> float:
        return self._clock.now()

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        return self.call_at(due_after(self._clock, delay), callback, *args, context=context)

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.TimerHandle:
        context = context or contextvars.copy_context()
        handle = _Handle(when, callback, args, self, context)

        def run() -> None:
            if not handle.cancelled() and not ((program := CURRENT_PROGRAM.get()) and program.scope.stopped):
                callback(*args)

        def fire() -> None:
            if not self.is_closed():
                self.call_soon(run, context=context)

        handle.timer = self._clock.call_at(when, fire, "deadline")
        return handle

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        context = options.get("context")
        if (program := (context and context.get(CURRENT_PROGRAM)) or CURRENT_PROGRAM.get()) is None:
            return super().create_task(coro, **options)
        if self.get_task_factory():
            task = super().create_task(coro, **options)
        else:
            task = _Task(next(self._clock.task_numbers), coro, loop=self, **options)
        program.tasks[task] = None
        task.add_done_callback(functools.partial(_task_ended, program))
        if program.scope.stopped:
            task.cancel()
        return task

    def close(self) -> None:
        """A stopped program had no chance to close its connections, so they must not warn when they are collected."""
        for transport in list(vars(self)["_transports"].values()):
            if sock := vars(transport).get("_sock"):
                transport._sock, transport._closing = None, True
                sock.close()
        super().close()

    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        return socket.getaddrinfo(host, port, **options)  # it never waits here, so it needs no thread

    def add_signal_handler(self, *_: Any) -> None:  # type: ignore[override]
        """A program gets no signals, and must not take the test's."""

    def remove_signal_handler(self, sig: int) -> bool:
        return False

    async def _make_subprocess_transport(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError("a simulated test cannot await a subprocess: use subprocess.run, which stops the clock")

    # With one thread at a time, a loop is never asleep in the kernel, and needs no socket to wake it.
    def _make_self_pipe(self) -> None:
        pass

    def _close_self_pipe(self) -> None:
        pass

    def _write_to_self(self) -> None:
        pass


def _task_ended(program: Program, task: asyncio.Task[Any]) -> None:
    program.tasks.pop(task, None)
    if task._log_traceback:  # true until someone reads its exception
        program.failed_tasks.append(task)


class ThreadLoop(_Loop):
    def __init__(self) -> None:
        thread = current()
        assert thread and isinstance(thread.threads.clock, SimulatedClock)
        super().__init__(thread.threads.clock)
        self._turns = 0

    def _run_once(self) -> None:
        if (thread := current()) is None or thread.threads.clock is not self._clock:
            raise RuntimeError("this event loop was made in a simulated run that has ended")
        self._turns += 1
        if not self.has_work or self._turns >= TURNS_PER_YIELD:
            self._turns = 0
            thread.wait(lambda: self.poll() or self._stopping, unwinds=True)
        for _ in range(len(self._ready)):
            if not (handle := self._ready.popleft()).cancelled():
                handle._run()


class MainLoop(_Loop):
    """`on_turn` runs before each turn. When the loop has no work, it must make something happen."""

    def __init__(self, clock: SimulatedClock, on_turn: Callable[[], None]) -> None:
        super().__init__(clock)
        self._on_turn = on_turn
        self._held: list[Any] | None = None  # users' callbacks, while one of them blocks

    def _run_once(self) -> None:
        self._on_turn()
        for _ in range(len(self._ready)):
            if not self._ready:  # a callback has blocked, and the rest ran meanwhile
                break
            handle = self._ready.popleft()
            if self._held is not None and handle._context.get(CURRENT_PROGRAM):
                self._held.append(handle)
            elif not handle.cancelled():
                handle._run()

    def poll(self) -> bool:
        return self._held is None and super().poll()

    def run_until(self, is_over: Callable[[], bool]) -> None:
        """For a blocking call on this loop's thread.

        If a coroutine of this loop made the call, users' other coroutines wait for it, as on any loop. The cluster's
        do not, since a real cluster is another process.
        """
        outer = self._held
        if outer is None and asyncio._get_running_loop() is self:
            self._held = []
        try:
            with self.as_running(True):
                while not is_over():
                    contextvars.Context().run(self._run_once)
        finally:
            if outer is None and self._held is not None:
                self._ready.extendleft(reversed(self._held))
            self._held = outer

    @contextlib.contextmanager
    def as_running(self, is_running: bool) -> Iterator[None]:
        """Makes asyncio take this loop, or else none, for the current thread's, with no task under way."""
        previous, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        if task := previous and asyncio.current_task(previous):
            asyncio._leave_task(task.get_loop(), task)
        asyncio._set_running_loop(self if is_running else None)
        sys.set_asyncgen_hooks(self._asyncgen_firstiter_hook, self._asyncgen_finalizer_hook)  # type: ignore[attr-defined]
        try:
            yield
        finally:
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(previous)
            if task:
                asyncio._enter_task(task.get_loop(), task)


class ExactActivity(Activity):
    """The cluster is quiet when nothing can run, whatever users' code waits on."""

    def __init__(self) -> None:
        super().__init__()
        self._waiters: list[asyncio.Future[None]] = []
        self.advancing_to = 0.0

    def time_limit(self) -> float:
        """How far the clock may move: not at all during `settle`, to its end during `advance`, and else freely."""
        return self.advancing_to if any(not waiter.done() for waiter in self._waiters) else math.inf

    async def idle(self) -> None:
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        await waiter

    def announce_quiet(self) -> bool:
        """False if nobody was waiting for it."""
        waiters, self._waiters = [waiter for waiter in self._waiters if not waiter.done()], []
        for waiter in waiters:
            waiter.set_result(None)
        return bool(waiters)
