"""Lets one thread run at a time, so that blocking code does the same in every run.

The thread that started the run is its main thread, and the cluster's event loop is there. Any other thread runs only
when the main one gives it the turn, and gives the turn back when it has to wait. The main thread itself waits by
running the cluster's loop, which is how a blocking call in the test or in a coroutine gets its answer.
"""

from __future__ import annotations

import _thread
import asyncio
import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from contextvars import Context
from typing import Any

from kubette.cluster.api.spawning import CURRENT_PROGRAM, Program
from kubette.tasks import Clock

MAX_INTERRUPTIONS = 100  # a thread that swallows this many is left blocked for good
_acquire = _thread.LockType.acquire  # as it is before `locks` changes it
_start = threading.Thread.start


class _Local(threading.local):
    thread: SimulatedThread | None = None


_local = _Local()


def current() -> SimulatedThread | None:
    """None in a thread that is no part of a run."""
    return _local.thread


@contextlib.contextmanager
def outside() -> Iterator[None]:
    """The current thread keeps the turn, and has real time and real waits."""
    thread, _local.thread = _local.thread, None
    try:
        yield
    finally:
        _local.thread = thread


def due_after(clock: Clock, seconds: float) -> float:
    """Later than now for any positive delay, however small. A loop that sleeps for a remainder would else spin."""
    now = clock.now()
    return max(now + seconds, math.nextafter(now, math.inf)) if seconds > 0 else now


class SimulatedThread:
    def __init__(self, threads: Threads, thread: threading.Thread, program: Program | None) -> None:
        self.threads, self.thread, self.program = threads, thread, program
        self.turn = _held_lock()
        self.has_ended = False
        self.interruptions = 0

    def wait(self, is_ready: Callable[[], object], timeout: float | None = None, *, unwinds: bool = False) -> bool:
        """Lets others run until `is_ready()`, which may be called in any thread. False if the time ran out first.

        Raises `CancelledError` once the caller's program has been stopped. An event loop passes `unwinds`, and goes on
        for as long as that program's tasks are being cancelled.
        """
        program, clock = CURRENT_PROGRAM.get() or self.program, self.threads.clock
        timer = None
        if timeout is not None and timeout < math.inf:
            timer = clock.call_at(due_after(clock, timeout), lambda: None, "deadline")

        def is_stopped() -> bool:
            return program is not None and (program.is_gone if unwinds else program.scope.stopped)

        try:
            if not is_stopped():
                self.threads.switch(self, lambda: is_stopped() or (timer and not timer.pending) or is_ready())
            if is_stopped():
                self.threads.interrupt(self)
            return timer is None or timer.pending or bool(is_ready())
        finally:
            if timer:
                timer.cancel()


class Threads:
    def __init__(self, clock: Clock, run_loop_until: Callable[[Callable[[], bool]], None]) -> None:
        self.clock, self._run_loop_until = clock, run_loop_until
        self._main = SimulatedThread(self, threading.current_thread(), None)
        self._waiting: dict[SimulatedThread, Callable[[], object]] = {}  # the longest first
        self.clock_readings = 0  # since anything last waited
        self._main_waits: list[bool] = []  # whether each is over; a coroutine may block while the test does

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        _local.thread = self._main
        try:
            yield
        finally:
            _local.thread = None

    def resume_one(self) -> bool:
        """Lets the thread that has waited longest go on, of those that can. False if none can."""
        self.clock_readings = 0
        thread = next((each for each, is_ready in self._waiting.items() if is_ready()), None)
        if thread:
            self._resume(thread)
        return thread is not None

    def _resume(self, thread: SimulatedThread) -> None:
        del self._waiting[thread]
        if thread is self._main:
            self._main_waits[-1] = True
            return
        thread.turn.release()
        _acquire(self._main.turn)
        if thread.has_ended:
            with outside():
                thread.thread.join()  # its thread-locals are finalized now, and not beside another thread

    def switch(self, thread: SimulatedThread, is_ready: Callable[[], object]) -> None:
        outer = self._waiting.pop(thread, None)
        self._waiting[thread] = is_ready
        if thread is not self._main:
            self._main.turn.release()
            _acquire(thread.turn)
            return
        self._main_waits.append(False)
        try:
            self._run_loop_until(lambda: self._main_waits[-1])
        finally:
            self._main_waits.pop()
            self._waiting.pop(thread, None)
            if outer:
                self._waiting[thread] = outer

    def interrupt(self, thread: SimulatedThread) -> None:
        thread.interruptions += 1
        if thread.interruptions > MAX_INTERRUPTIONS and thread is not self._main:
            self.switch(thread, lambda: False)
        raise asyncio.CancelledError

    def start(self, thread: threading.Thread, program: Program | None) -> None:
        """An exception that ends the thread is a failure of its program.

        It runs before its starter goes on, which may spin until the new thread has done something.
        """
        simulated, run = SimulatedThread(self, thread, program), thread.run

        def run_in_turn() -> None:
            _acquire(simulated.turn)
            _local.thread = simulated
            try:
                Context().run(_run_as, program, run)
            finally:
                vars(thread).pop("run", None)
                _local.thread, simulated.has_ended = None, True
                self._main.turn.release()

        if thread.ident is None:
            thread.daemon = True  # one that never ends must not keep the interpreter from exiting
            vars(thread)["run"] = run_in_turn
        with outside():
            _start(thread)
        self._waiting[simulated] = lambda: True
        if (starter := current()) and starter is not self._main:
            starter.wait(lambda: True)
        else:
            self._resume(simulated)

    def is_alive(self, thread: threading.Thread) -> bool:
        return any(each.thread is thread for each in self._waiting)


def _run_as(program: Program | None, run: Callable[[], object]) -> None:
    CURRENT_PROGRAM.set(program)
    try:
        run()
    except (SystemExit, asyncio.CancelledError):
        pass
    except BaseException as error:
        if program is None:
            raise
        program.scope.on_crash("a thread", error)


def _held_lock() -> Any:
    lock = _thread.allocate_lock()
    _acquire(lock)
    return lock
