"""One run of a test, in a cluster of its own, under one seed.

The loop has no real input, so it knows when nothing can run. `_on_turn` then picks what happens next: a delayed call
goes on, `settle` returns, or the clock jumps to the next timer.
"""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from kubette.cluster.api.aio import AsyncCluster
from kubette.cluster.api.bridge import LoopBridge
from kubette.cluster.api.request_log import RequestLog
from kubette.cluster.api.spawning import Spawner
from kubette.cluster.options import Options
from kubette.cluster.wiring.parts import Parts
from kubette.tasks import Clock, NotSettled, Scope
from kubette.testing.races.fault_injector import CURRENT_REQUEST, Delays, FaultInjector
from kubette.testing.races.fault_plan import FaultPlan, PlannedFault, Replay
from kubette.testing.races.invariants import Invariants
from kubette.testing.races.livelock import LivelockDetector
from kubette.testing.races.loop import ClosedLoop, ExactActivity, no_sockets
from kubette.testing.races.timeline import Timeline

START = 1_767_225_600.0  # 2026-01-01T00:00:00Z
TURNS_PER_RELEASE = 200  # so that a delay also ends while a task polls for its outcome
MAX_TURNS_TO_END = 20_000
MAX_CLOCK_JUMPS = 100_000  # while the test waits


@dataclass(frozen=True)
class Scenario:
    test: Callable[[AsyncCluster], Awaitable[object]]
    options: Options
    kinds: Collection[str]


@dataclass(frozen=True)
class Outcome:
    replay: Replay
    failure: BaseException | None
    faults: list[PlannedFault]
    timeline: Timeline


def run_once(scenario: Scenario, replay: Replay) -> Outcome:
    state = random.getstate()
    random.seed(f"test {replay.seed}")  # for the test's own calls of `random`
    try:
        return _Run(scenario, replay).run()
    finally:
        random.setstate(state)


class _Run:
    def __init__(self, scenario: Scenario, replay: Replay) -> None:
        self._replay, snapshot = replay, scenario.options.snapshot
        self._clock, self._activity = Clock(snapshot.time if snapshot else START), ExactActivity()
        self._scope = Scope(self._clock, replay.seed, activity=self._activity)
        self._parts = Parts(replace(scenario.options, serve=False), self._scope)
        self._scope.on_crash = lambda where, error: self._fail(error)
        self._test, self._spawner = scenario.test, Spawner(self._scope, self._fail)
        self._plan, self._delays = FaultPlan(replay, scenario.kinds), Delays(self._clock)
        self._timeline, self._request_log = Timeline(self._clock), RequestLog()
        self._livelock = LivelockDetector(self._fail)
        self._injector = FaultInjector(
            self._parts, self._spawner, self._plan, self._delays, self._timeline, self._livelock
        )
        self._loop = ClosedLoop(self._clock, self._on_turn)
        self._failure: BaseException | None = None
        self._test_task: asyncio.Task[None] | None = None
        self._busy_turns = self._turns_to_end = self._jumps = 0

    def run(self) -> Outcome:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner, no_sockets():
            self._loop.set_exception_handler(self._on_stray_error)
            runner.run(self._main())
        return Outcome(self._replay, self._failure, self._plan.injected, self._timeline)

    async def _main(self) -> None:
        async with self._parts.running(self._prepare):
            Invariants(self._parts.store.cache, CURRENT_REQUEST.get, self._fail, self._parts.scheduler)
            self._injector.arm()
            self._test_task = asyncio.create_task(self._run_test())
            await asyncio.wait([self._test_task])
            self._injector.armed = False

    def _prepare(self, parts: Parts) -> None:
        parts.registry.interceptors.append(self._injector)
        self._request_log.attach(parts)

    async def _run_test(self) -> None:
        sim = AsyncCluster(LoopBridge(self._loop), self._parts, self._request_log, self._spawner)
        try:
            await self._test(sim)
            await sim.settle()
            if unread := self._loop.unread_failure():
                raise unread
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # pytest's outcomes are not Exceptions
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        """The first failure ends the run."""
        if self._failure is None and not (self._test_task and self._test_task.done()):
            # A task that died unnoticed explains whatever follows.
            self._failure, self._injector.armed = self._loop.unread_failure() or error, False
            if self._test_task:
                self._test_task.cancel()

    def _on_stray_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if "future" not in context and "exception" in context:  # a callback's, since a task's comes at no fixed point
            self._fail(context["exception"])

    def _on_turn(self, quiet: bool) -> None:
        self._livelock.note_turn()
        if self._failure or (self._test_task and self._test_task.done()):
            self._turns_to_end += 1
            if self._turns_to_end > MAX_TURNS_TO_END:
                raise _cannot_end() from self._failure
        self._busy_turns = 0 if quiet else self._busy_turns + 1
        if self._busy_turns >= TURNS_PER_RELEASE:
            self._busy_turns = 0
            self._delays.release_one()
        if not quiet or self._delays.release_one():
            return
        self._livelock.note_rest()
        if self._activity.announce_quiet():
            self._jumps = 0
        elif (due := self._clock.next_due()) is not None and self._jumps < MAX_CLOCK_JUMPS:
            self._jumps += 1
            self._clock.jump_to(due)
        elif self._test_task and not self._test_task.done() and self._failure is None:
            self._fail(NotSettled("the test waits for something that never happens"))
        else:
            raise _cannot_end() from self._failure


def _cannot_end() -> RuntimeError:
    return RuntimeError("a task of the test ignores cancellation, so the run cannot end")
