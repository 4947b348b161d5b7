"""Collects garbage at fixed points of a run, and keeps the remains of stopped programs quiet.

Collecting a forgotten client closes its watch, which the cluster can see. So Python's own collector, which starts at no
fixed point, is off during a run.
"""

from __future__ import annotations

import contextlib
import gc
import inspect
import itertools
import logging
import sys
import warnings
from collections.abc import Iterator
from types import CoroutineType
from typing import Any

from kubette.cluster.api.spawning import CURRENT_PROGRAM
from kubette.testing.patching import replace

TURNS_PER_COLLECTION = {2: 1_000_000, 1: 100_000, 0: 5_000}  # by generation
RUNS_PER_FULL_COLLECTION = 200
_runs = itertools.count(1)


class Collector:
    def __init__(self) -> None:
        self._turns, self._is_collecting = 0, False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Nothing of the run may be referred to when this ends."""
        real_warn = vars(warnings)["_warn_unawaited_coroutine"]

        def warn_unawaited(coroutine: Any) -> None:
            if not self._is_collecting and (program := CURRENT_PROGRAM.get()) and not program.scope.stopped:
                real_warn(coroutine)

        gc.collect(1)  # so that the young generations hold only this run's objects
        with contextlib.ExitStack() as undo:
            undo.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore", ResourceWarning)
            replace(undo, warnings, "_warn_unawaited_coroutine", warn_unawaited)
            if gc.isenabled():
                gc.disable()
                undo.callback(gc.enable)
            try:
                yield
            finally:
                is_full = self._turns >= TURNS_PER_COLLECTION[1] or not next(_runs) % RUNS_PER_FULL_COLLECTION
                self._collect(2 if is_full else 1)

    def close_unstarted_coroutines(self) -> None:
        """A failure's traceback keeps them, and they would warn in whichever test happens to collect them."""
        for each in (*gc.get_objects(0), *gc.get_objects(1)):
            if type(each) is CoroutineType and inspect.getcoroutinestate(each) == inspect.CORO_CREATED:
                each.close()

    def note_turn(self) -> None:
        self._turns += 1
        if not self._turns % TURNS_PER_COLLECTION[0]:
            self._collect(next(age for age, turns in TURNS_PER_COLLECTION.items() if not self._turns % turns))

    def _collect(self, generation: int) -> None:
        with contextlib.ExitStack() as undo:
            replace(undo, self, "_is_collecting", True)
            replace(undo, sys, "unraisablehook", lambda _: None)
            replace(undo, logging.getLogger("asyncio"), "disabled", True)
            gc.collect(generation)
