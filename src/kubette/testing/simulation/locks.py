"""Makes a thread that would block on a lock, a queue or another thread give up its turn instead.

Events, conditions, semaphores and futures are all built on locks. The methods of the lock types themselves are
replaced, and not the functions that make locks, since a module's locks exist before the run does.
"""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import gc
import queue
import threading
from collections.abc import Callable
from typing import Any

from kubette.cluster.api.spawning import CURRENT_PROGRAM
from kubette.testing.patching import replace
from kubette.testing.simulation.threads import current, outside

_real_reacquire, _real_get = vars(_thread.RLock)["_acquire_restore"], queue.SimpleQueue.get
_real_start, _real_join = threading.Thread.start, threading.Thread.join


def simulate_locks(undo: contextlib.ExitStack) -> None:
    for lock_type in (_thread.LockType, _thread.RLock):
        acquire = _acquiring(lock_type.acquire)
        for name in ("acquire", "__enter__"):
            _replace_builtin(undo, lock_type, name, acquire)
    _replace_builtin(undo, _thread.RLock, "_acquire_restore", _reacquire)
    _replace_builtin(undo, queue.SimpleQueue, "get", _get)
    replace(undo, threading.Thread, "start", _start)
    replace(undo, threading.Thread, "join", _join)


def _replace_builtin(undo: contextlib.ExitStack, builtin: type, name: str, method: object) -> None:
    """`setattr` refuses a type that is written in C, so this writes to its dictionary, and clears Python's caches."""
    (attributes,) = gc.get_referents(vars(builtin))

    def put(value: object) -> None:
        attributes[name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(builtin))

    undo.callback(put, attributes[name])
    put(method)


def _acquiring(real: Callable[..., bool]) -> Callable[..., bool]:
    def acquire(lock: Any, blocking: bool = True, timeout: float = -1) -> bool:
        if not blocking or (thread := current()) is None:
            return real(lock, blocking, timeout)
        return real(lock, False) or (
            timeout != 0 and thread.wait(_is_free(lock), None if timeout < 0 else timeout) and real(lock)
        )

    return acquire


def _is_free(lock: Any) -> Callable[[], bool]:
    if hasattr(lock, "locked"):
        return lambda: not lock.locked()
    return lambda: repr(lock).startswith("<unlocked")  # an RLock has `locked` only from Python 3.14


def _reacquire(lock: Any, state: object) -> None:
    """How a condition takes its RLock back."""
    if (thread := current()) and not (is_free := _is_free(lock))():
        thread.wait(is_free)
    _real_reacquire(lock, state)


def _get(items: Any, block: bool = True, timeout: float | None = None) -> Any:
    if block and items.empty() and (thread := current()):
        thread.wait(items.qsize, timeout)
        block = False
    return _real_get(items, block, timeout)


def _start(thread: threading.Thread) -> None:
    if starter := current():
        starter.threads.start(thread, CURRENT_PROGRAM.get() or starter.program)
    else:
        _real_start(thread)


def _join(thread: threading.Thread, timeout: float | None = None) -> None:
    joiner = current()
    if joiner and joiner.threads.is_alive(thread):
        joiner.wait(lambda: not joiner.threads.is_alive(thread), timeout)
    else:
        with outside():
            _real_join(thread, timeout)
