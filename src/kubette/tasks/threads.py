"""For pure work that is usually quick, and now and then too costly for the loop.

`Scope.compute_if_costly` starts such work on the loop, under a `WorkLimit`. Code that can tell what it costs, as CEL
can, charges the limit. When that runs out, the work is abandoned and done again on a thread.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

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
