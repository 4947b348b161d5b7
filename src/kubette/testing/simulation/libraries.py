"""Gives each program what a process of its own would have: its own loops, tasks, thread pools and signals.

Libraries keep some of these in globals. A pool or a background loop that one program started ends with that program,
so neither the next run nor another program may find it there.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import functools
import logging
import queue
import signal
import subprocess
import threading
import weakref
from collections import UserDict, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kubette.cluster.api.spawning import CURRENT_PROGRAM, Program
from kubette.testing.patching import replace, visiting
from kubette.testing.simulation.loops import MainLoop, ThreadLoop
from kubette.testing.simulation.threads import current, outside


class _PerProgram(UserDict[Any, Any]):
    """Stands in for a library's global dictionary. Threads outside the run keep the original."""

    def __init__(self, new: Callable[[], Any], original: Any) -> None:
        self._own: defaultdict[Program | None, Any] = defaultdict(new)
        self._original = original

    @property
    def data(self) -> Any:  # type: ignore[override]
        return self._own[CURRENT_PROGRAM.get()] if current() else self._original


def simulate_libraries(undo: contextlib.ExitStack) -> None:
    _asyncio(undo)
    _thread_pools(undo)
    _processes(undo)
    _logging(undo)
    visits = {
        "aiohttp": functools.partial(_aiohttp, undo),
        "anyio.lowlevel": functools.partial(_anyio, undo),
        "kr8s": functools.partial(_kr8s, undo),
        "uvloop": functools.partial(_uvloop, undo),
    }
    undo.enter_context(visiting(visits))


def _asyncio(undo: contextlib.ExitStack) -> None:
    real_new_loop, real_all_tasks = asyncio.new_event_loop, asyncio.all_tasks

    def new_event_loop() -> asyncio.AbstractEventLoop:
        return ThreadLoop() if current() else real_new_loop()

    def all_tasks(loop: asyncio.AbstractEventLoop | None = None) -> set[asyncio.Task[Any]]:
        """kopf, for one, cancels every task that it finds as it stops."""
        tasks, program = real_all_tasks(loop), CURRENT_PROGRAM.get()
        if program is None or not isinstance(loop or asyncio.get_running_loop(), MainLoop):
            return tasks
        return {task for task in program.tasks if task in tasks}

    for module in (asyncio, asyncio.events):
        replace(undo, module, "new_event_loop", new_event_loop)
    for module in (asyncio, asyncio.tasks):
        replace(undo, module, "all_tasks", all_tasks)


def _thread_pools(undo: contextlib.ExitStack) -> None:
    """Each program submits to its own copy of a pool."""
    copies: weakref.WeakKeyDictionary[Any, dict[Program | None, Any]] = weakref.WeakKeyDictionary()
    real_submit, real_shutdown = ThreadPoolExecutor.submit, ThreadPoolExecutor.shutdown

    def submit(pool: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if current() is None or pool._shutdown:
            return real_submit(pool, function, *arguments, **keywords)
        if (own := copies.setdefault(pool, {}).get(CURRENT_PROGRAM.get())) is None:
            own = copies[pool][CURRENT_PROGRAM.get()] = copy.copy(pool)
            own._threads, own._work_queue, own._idle_semaphore = set(), queue.SimpleQueue(), threading.Semaphore(0)
        own._max_workers = pool._max_workers
        return real_submit(own, function, *arguments, **keywords)

    def shutdown(pool: Any, wait: bool = True, **options: Any) -> None:
        real_shutdown(pool, wait, **options)
        for own in copies.pop(pool, {}).values():
            real_shutdown(own, wait, **options)

    replace(undo, ThreadPoolExecutor, "submit", submit)
    replace(undo, ThreadPoolExecutor, "shutdown", shutdown)


def _processes(undo: contextlib.ExitStack) -> None:
    """A subprocess lives in real time, so the run stands still for it. A program that kills itself ends alone."""
    real_kill, real_set_handler = signal.pthread_kill, signal.signal

    def kill(thread_id: int, number: int) -> None:
        if (program := CURRENT_PROGRAM.get()) is None or number != signal.SIGKILL:
            real_kill(thread_id, number)
        elif not program.is_test:  # kopf sets a timer for this as it stops, and a test may well move the clock past it
            program.scope.on_crash("a signal", RuntimeError("it sent itself SIGKILL"))

    def set_handler(number: int, handler: Any) -> Any:
        if (program := CURRENT_PROGRAM.get()) and not program.is_test:
            return signal.getsignal(number)  # it is not in the main thread, and no signal is meant for it
        return real_set_handler(number, handler)

    replace(undo, signal, "pthread_kill", kill)
    replace(undo, signal, "signal", set_handler)
    for name in ("wait", "communicate"):
        replace(undo, subprocess.Popen, name, outside()(getattr(subprocess.Popen, name)))


def _logging(undo: contextlib.ExitStack) -> None:
    """What a crashed program says while it is being unwound, a real one would never have said."""
    real_handle = logging.Logger.handle

    def handle(logger: logging.Logger, record: logging.LogRecord) -> None:
        if not ((program := CURRENT_PROGRAM.get()) and program.scope.stopped):
            real_handle(logger, record)

    replace(undo, logging.Logger, "handle", handle)


def _aiohttp(undo: contextlib.ExitStack, aiohttp: Any) -> None:
    """With aiodns installed, it would send queries from C."""
    replace(undo, aiohttp.connector, "DefaultResolver", aiohttp.ThreadedResolver)


def _anyio(undo: contextlib.ExitStack, lowlevel: Any) -> None:
    """It keeps idle worker threads for each loop, and spawned coroutines share one."""
    replace(undo, lowlevel, "_run_vars", _PerProgram(weakref.WeakKeyDictionary, lowlevel._run_vars))


def _uvloop(undo: contextlib.ExitStack, uvloop: Any) -> None:
    real_loop = uvloop.Loop

    class Loop(ThreadLoop):
        def __new__(cls) -> Any:
            return super().__new__(cls) if current() else real_loop()

    replace(undo, uvloop, "Loop", Loop)


def _kr8s(undo: contextlib.ExitStack, kr8s: Any) -> None:
    """Its blocking API runs on one background loop, and it remembers clients by the address of their loop."""
    portal_class = kr8s._async_utils.Portal
    real_new: Callable[[type], object] = portal_class.__new__
    portals: dict[Program | None, object] = {}

    def new(cls: Any) -> object:
        if current() is None:
            return real_new(cls)
        if (program := CURRENT_PROGRAM.get()) not in portals:
            portals[program] = portal = object.__new__(cls)
            threading.Thread(target=kr8s._async_utils.anyio.run, args=[portal._run]).start()
        return portals[program]

    replace(undo, portal_class, "__new__", new)
    replace(undo, kr8s.asyncio.Api, "_instances", _PerProgram(dict, kr8s.asyncio.Api._instances))
