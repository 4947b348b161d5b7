"""Makes `time`, `datetime` and `uuid4` follow the run's clock and seed.

time-machine moves the wall clock wherever it is read. `monotonic` and `sleep` are replaced in `time`, and also wherever
a module has kept them under a name of its own or as a default argument.
"""

from __future__ import annotations

import contextlib
import os
import random
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import time_machine

from kubette.cluster.api.spawning import CURRENT_PROGRAM
from kubette.tasks import Clock
from kubette.testing.patching import replace
from kubette.testing.simulation.threads import SimulatedThread, current

READINGS_PER_STEP, FIRST_STEP_SECONDS = 5_000, 0.001
_real_monotonic, _real_monotonic_ns, _real_sleep = time.monotonic, time.monotonic_ns, time.sleep


def _now(thread: SimulatedThread) -> float:
    """Time passes for a loop that watches the clock and never sleeps, in steps that grow."""
    threads = thread.threads
    threads.clock_readings += 1
    if not threads.clock_readings % READINGS_PER_STEP and CURRENT_PROGRAM.get():
        readings = threads.clock_readings
        thread.wait(lambda: False, FIRST_STEP_SECONDS * 2 ** min(readings // READINGS_PER_STEP - 1, 10))
        threads.clock_readings = readings
    return threads.clock.now()


def _nanoseconds(thread: SimulatedThread) -> int:
    whole, fraction = divmod(_now(thread), 1)
    return int(whole) * 10**9 + round(fraction * 1e9)


def monotonic() -> float:
    return _now(thread) if (thread := current()) else _real_monotonic()


def monotonic_ns() -> int:
    return _nanoseconds(thread) if (thread := current()) else _real_monotonic_ns()


def sleep(seconds: float, /) -> None:
    if (thread := current()) is None or not seconds >= 0:
        _real_sleep(seconds)
    elif seconds:
        thread.wait(lambda: False, seconds)
    else:
        thread.wait(lambda: True)


_STAND_INS: dict[int, object] = {
    id(_real_monotonic): monotonic,
    id(_real_monotonic_ns): monotonic_ns,
    id(_real_sleep): sleep,
}
_copies: dict[str, list[tuple[object, str]]] = {}  # by module, each attribute that holds a real function


def simulate_clocks(clock: Clock, seed: int, undo: contextlib.ExitStack) -> None:
    # Other threads keep real time. A shared cluster among them would take the travel for a suspend.
    traveller = undo.enter_context(time_machine.travel(clock.now(), tick=False))
    real_time_ns = time_machine.escape_hatch.time.time_ns
    replace(undo, traveller, "time_ns", lambda: _nanoseconds(thread) if (thread := current()) else real_time_ns())
    for name in sys.modules.keys() - _copies.keys() - {__name__}:
        _copies[name] = list(_copies_in(sys.modules.get(name)))
    for places in filter(None, _copies.values()):
        for owner, name in places:
            replace(undo, owner, name, _stand_in(getattr(owner, name, None)))
    undo.callback(random.setstate, random.getstate())
    random.seed(f"test {seed}")
    replace(undo, uuid, "os", _SeededOs(random.Random(f"uuid {seed}").randbytes))


def _stand_in(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(_STAND_INS.get(id(each), each) for each in value)
    if isinstance(value, dict):
        return {name: _STAND_INS.get(id(each), each) for name, each in value.items()}
    return _STAND_INS.get(id(value), value)


def _copies_in(module: object) -> Iterator[tuple[object, str]]:
    if type(module) is not ModuleType:  # a lazy one would load on the first look
        return
    for name, value in list(vars(module).items()):
        if id(value) in _STAND_INS:
            yield module, name
        elif issubclass(type(value), type | FunctionType) and getattr(value, "__module__", None) == module.__name__:
            for function in vars(value).values() if isinstance(value, type) else (value,):
                if type(function) is FunctionType:
                    yield from _defaults_in(function)


def _defaults_in(function: FunctionType) -> Iterator[tuple[object, str]]:
    if function.__defaults__ and not _STAND_INS.keys().isdisjoint(map(id, function.__defaults__)):
        yield function, "__defaults__"
    if function.__kwdefaults__ and not _STAND_INS.keys().isdisjoint(map(id, function.__kwdefaults__.values())):
        yield function, "__kwdefaults__"


class _SeededOs:
    """`os` as the `uuid` module sees it. Keys and `secrets` stay truly random."""

    def __init__(self, randbytes: Callable[[int], bytes]) -> None:
        self._randbytes = randbytes

    def urandom(self, size: int) -> bytes:
        return self._randbytes(size) if current() else os.urandom(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)
