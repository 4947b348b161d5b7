"""One run of a test, in a cluster of its own, under one seed."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from kubette.cluster.api.aio import AsyncCluster
from kubette.cluster.api.request_log import Journal
from kubette.cluster.api.spawning import Spawner
from kubette.cluster.api.threads import Home
from kubette.cluster.options import Options
from kubette.cluster.wiring.parts import Parts
from kubette.tasks import Clock, NotSettled, Scope
from kubette.testing.races.delays import Delays
from kubette.testing.races.fault_injector import CURRENT_REQUEST, FaultInjector
from kubette.testing.races.fault_plan import Chance, Fate, Strike
from kubette.testing.races.invariants import Invariants
from kubette.testing.races.livelock import LivelockDetector
from kubette.testing.races.loop import ClosedLoop, ExactActivity, no_sockets
from kubette.testing.races.timeline import Timeline

START = 1_767_225_600.0  # 2026-01-01T00:00:00Z
TURNS_PER_RELEASE = 200  # so that a delay also ends while a task polls for its outcome
MAX_TURNS_TO_END = 20_000
MAX_CLOCK_JUMPS = 100_000  # while the test waits


@dataclass(frozen=True)
class Experiment:
    test: Callable[[AsyncCluster], Awaitable[object]]
    options: Options
    kinds: Collection[str]


@dataclass(frozen=True)
class Outcome:
    fate: Fate
    failure: BaseException | None
    strikes: list[Strike]
    timeline: Timeline


def run_trial(experiment: Experiment, fate: Fate) -> Outcome:
    state = random.getstate()
    random.seed(f"test {fate.seed}")  # for the test's own use of chance
    try:
        return _Trial(experiment, fate).run()
    finally:
        random.setstate(state)


class _Trial:
    def __init__(self, experiment: Experiment, fate: Fate) -> None:
        self._fate, snapshot = fate, experiment.options.snapshot
        self._clock, self._activity = Clock(snapshot.time if snapshot else START), ExactActivity()
        self._scope = Scope(self._clock, fate.seed, activity=self._activity)
        self._parts = Parts(replace(experiment.options, serve=False), self._scope)
        self._scope.on_crash = lambda where, error: self._fail(error)
        self._test, self._spawner = experiment.test, Spawner(self._scope, self._fail)
        self._chance, self._delays = Chance(fate, experiment.kinds), Delays(self._clock)
        self._timeline, self._journal = Timeline(self._clock), Journal()
        self._restlessness = LivelockDetector(self._fail)
        self._saboteur = FaultInjector(
            self._parts, self._spawner, self._chance, self._delays, self._timeline, self._restlessness
        )
        self._loop = ClosedLoop(self._clock, self._on_turn)
        self._failure: BaseException | None = None
        self._story: asyncio.Task[None] | None = None
        self._busy_turns = self._turns_to_end = self._jumps = 0

    def run(self) -> Outcome:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner, no_sockets():
            self._loop.set_exception_handler(self._on_stray_error)
            runner.run(self._main())
        return Outcome(self._fate, self._failure, self._chance.struck, self._timeline)

    async def _main(self) -> None:
        async with self._parts.running(self._prepare):
            Invariants(self._parts.store.cache, CURRENT_REQUEST.get, self._fail, self._parts.scheduler)
            self._saboteur.arm()
            self._story = asyncio.create_task(self._tell())
            await asyncio.wait([self._story])
            self._saboteur.armed = False

    def _prepare(self, parts: Parts) -> None:
        parts.registry.interceptors.append(self._saboteur)
        self._journal.attach(parts)

    async def _tell(self) -> None:
        sim = AsyncCluster(Home(self._loop), self._parts, self._journal, self._spawner)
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
        if self._failure is None and not (self._story and self._story.done()):
            # A task that died unnoticed explains whatever follows.
            self._failure, self._saboteur.armed = self._loop.unread_failure() or error, False
            if self._story:
                self._story.cancel()

    def _on_stray_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if "future" not in context and "exception" in context:  # a callback's, since a task's comes at no fixed point
            self._fail(context["exception"])

    def _on_turn(self, quiet: bool) -> None:
        self._restlessness.note_turn()
        if self._failure or (self._story and self._story.done()):
            self._turns_to_end += 1
            if self._turns_to_end > MAX_TURNS_TO_END:
                raise _cannot_end() from self._failure
        self._busy_turns = 0 if quiet else self._busy_turns + 1
        if self._busy_turns >= TURNS_PER_RELEASE:
            self._busy_turns = 0
            self._delays.release_one()
        if not quiet or self._delays.release_one():
            return
        self._restlessness.note_rest()
        if self._activity.announce_quiet():
            self._jumps = 0
        elif (due := self._clock.next_due()) is not None and self._jumps < MAX_CLOCK_JUMPS:
            self._jumps += 1
            self._clock.jump_to(due)
        elif self._story and not self._story.done() and self._failure is None:
            self._fail(NotSettled("the test waits for something that never happens"))
        else:
            raise _cannot_end() from self._failure


def _cannot_end() -> RuntimeError:
    return RuntimeError("a task of the test ignores cancellation, so the run cannot end")
