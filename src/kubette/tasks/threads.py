"""For pure work that is usually quick, and now and then too costly for the loop.

`Scope.compute_if_costly` starts such work on the loop, under a `WorkLimit`. Code that can tell what it costs, as CEL
can, charges the limit. When that runs out, the work is abandoned and done again on a thread.

Pure work can also be a coroutine that now and then needs the loop, as to call a conversion webhook. `drive` runs such a
coroutine on a thread, except for what it awaits through `back_on_loop`.
"""

from __future__ import annotations

import asyncio
import functools
import threading
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import ContextVar
from typing import Any, TypeVar

import msgspec

A = TypeVar("A")
R = TypeVar("R")
UNITS_ON_LOOP = 50_000  # a unit is a step of well under a microsecond


class NeedsThread(Exception):
    pass


class WorkLimit:
    def __init__(self) -> None:
        self.remaining = UNITS_ON_LOOP

    def charge(self, units: int) -> None:
        self.remaining -= units
        if self.remaining < 0:
            raise NeedsThread


work_limit: ContextVar[WorkLimit | None] = ContextVar("work_limit", default=None)
_is_driven = ContextVar("is_driven", default=False)


def charge_for(value: object) -> None:
    """Before work that takes about a unit for each byte of this value's JSON."""
    if limit := work_limit.get():
        limit.charge(len(msgspec.json.encode(value)))


def on_this_loop(function: Callable[[A], R]) -> Callable[[A], R]:
    """For a function that reads what the loop changes, and that work on a thread may call."""
    loop, home = asyncio.get_running_loop(), threading.get_ident()

    async def call(argument: A) -> R:
        return function(argument)

    def from_any_thread(argument: A) -> R:
        if threading.get_ident() == home:
            return function(argument)
        return asyncio.run_coroutine_threadsafe(call(argument), loop).result()

    return from_any_thread


async def back_on_loop(work: Callable[[], Awaitable[R]]) -> R:
    result: R = await (_hand_to_driver(work) if _is_driven.get() else work())
    return result


@types.coroutine
def _hand_to_driver(work: Callable[[], Awaitable[Any]]) -> Generator[Any, Any, Any]:
    return (yield work)


async def drive(compute: Callable[..., Awaitable[Any]], work: Callable[[], Coroutine[Any, Any, R]]) -> R:
    """`compute` calls a function on a thread."""
    coroutine: Coroutine[Any, Any, R]

    def begin() -> Any:
        nonlocal coroutine
        coroutine = work()  # not earlier, or a cancellation could leave it never awaited
        return coroutine.send(None)

    resume: Callable[[], Any] = begin
    while True:
        is_done, value = await compute(_step, resume)
        if is_done:
            result: R = value
            return result
        try:
            resume = functools.partial(coroutine.send, await value())
        except Exception as error:
            resume = functools.partial(coroutine.throw, error)


def _step(resume: Callable[[], Any]) -> tuple[bool, Any]:
    """The coroutine's result if it has ended, or else the work that it needs the loop for."""
    outer = _is_driven.set(True)
    try:
        return False, resume()
    except StopIteration as end:
        return True, end.value
    finally:
        _is_driven.reset(outer)
