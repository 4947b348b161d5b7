"""One run of a test, in a cluster of its own, under one seed.

The run has no real input, so it knows when its loop has nothing to do. `_on_turn` then picks what happens next: a
thread goes on, the network delivers a message, a delayed call goes on, `settle` returns, or the clock jumps to the next
timer.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Callable, Collection
from contextvars import Context
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import msgspec

from kubette.cluster.api.bridge import BlockingBridge, LoopBridge
from kubette.cluster.api.request_log import RequestLog
from kubette.cluster.api.spawning import CURRENT_PROGRAM, Program
from kubette.cluster.options import Options
from kubette.cluster.wiring.parts import Parts
from kubette.server.auth.credentials import new_credentials
from kubette.tasks import NotSettled, Scope
from kubette.testing.guard.servers import address_of, placeholder
from kubette.testing.races.fault_injector import CURRENT_REQUEST, Delays, FaultInjector
from kubette.testing.races.fault_plan import FaultPlan, PlannedFault, Replay
from kubette.testing.races.invariants import Invariants
from kubette.testing.races.livelock import LivelockDetector
from kubette.testing.races.timeline import Timeline
from kubette.testing.simulation.clocks import simulate_clocks
from kubette.testing.simulation.garbage import Collector
from kubette.testing.simulation.libraries import simulate_libraries
from kubette.testing.simulation.locks import simulate_locks
from kubette.testing.simulation.loops import TURNS_PER_YIELD, ExactActivity, MainLoop, SimulatedClock
from kubette.testing.simulation.network import Network
from kubette.testing.simulation.programs import Programs
from kubette.testing.simulation.sim import AsyncSimulation, Simulation
from kubette.testing.simulation.sockets import simulate_sockets
from kubette.testing.simulation.threads import Threads

if TYPE_CHECKING:
    from kubette.server.server import Server
    from kubette.streaming.connection import Connection, Connections

START = 1_767_225_600.0  # 2026-01-01T00:00:00Z
TURNS_PER_RELEASE = 2_000  # so that a delay also ends while a thread polls for its outcome
MAX_TURNS_TO_END = 50_000


@dataclass(frozen=True)
class Scenario:
    test: Callable[[Any], object]
    options: Options
    kinds: Collection[str]


@dataclass(frozen=True)
class Outcome:
    replay: Replay
    failure: BaseException | None
    faults: list[PlannedFault]
    timeline: Timeline
    cause: str = ""  # what became of a controller, if that explains the failure


def run_once(scenario: Scenario, replay: Replay) -> Outcome:
    with (collector := Collector()).running():
        outcome = _Run(scenario, replay, collector).run()
        if outcome.failure is not None:
            collector.close_unstarted_coroutines()
        return outcome


class _Run:
    def __init__(self, scenario: Scenario, replay: Replay, collector: Collector) -> None:
        self._replay, self._collector, snapshot = replay, collector, scenario.options.snapshot
        self._clock, self._activity = SimulatedClock(snapshot.time if snapshot else START), ExactActivity()
        self._scope = Scope(self._clock, replay.seed, activity=self._activity)
        self._parts = Parts(replace(scenario.options, serve=False), self._scope)
        self._credentials = msgspec.structs.replace(new_credentials(), admin_token=placeholder().token)
        self._scope.on_crash = lambda where, error: self._fail(error)
        self._plan, self._delays = FaultPlan(replay, scenario.kinds), Delays(self._clock, self._activity.time_limit)
        self._timeline, self._request_log = Timeline(self._clock), RequestLog()
        self._loop = MainLoop(self._clock, self._on_turn)
        self._threads = Threads(self._clock, self._loop.run_until)
        self._network = Network(address_of(placeholder().url) or ("", 0), self._accept)
        self._test, self._programs = scenario.test, Programs(self._scope, self._network, self._timeline.add, self._fail)
        self._livelock = LivelockDetector(self._fail, self._clock)
        self._injector = FaultInjector(
            self._parts, self._programs, self._plan, self._delays, self._timeline, self._livelock
        )
        self._server: Server | None = None
        self._undo = contextlib.ExitStack()
        self._failure: BaseException | None = None
        self._cause, self._is_over, self._ended = "", False, asyncio.Event()
        self._busy_turns = self._turns_since_release = self._turns_to_end = 0

    def run(self) -> Outcome:
        with self._undo, self._threads.running():
            simulate_clocks(self._clock, self._replay.seed, self._undo)
            simulate_libraries(self._undo)
            simulate_sockets(self._network, self._note_refusal, self._undo)
            simulate_locks(self._undo)
            self._loop.set_exception_handler(self._on_stray_error)
            with contextlib.closing(self._loop):
                self._run_main()
        return Outcome(self._replay, self._failure, self._plan.injected, self._timeline, self._cause)

    def _run_main(self) -> None:
        main = Context().run(self._loop.create_task, self._main())
        try:
            self._loop.run_until_complete(main)
        finally:
            if not main.done():  # as after Ctrl-C: the threads must still end
                self._end()
                self._loop.run_until_complete(main)

    async def _main(self) -> None:
        async with self._parts.running(self._prepare):
            Invariants(self._parts.store.cache, CURRENT_REQUEST.get, self._fail, self._parts.scheduler)
            self._injector.arm()
            (context := Context()).run(CURRENT_PROGRAM.set, self._programs.new_test())
            self._test_task = self._loop.create_task(self._run_test(), context=context)
            await self._ended.wait()
            self._network.disconnect()
            await self._activity.idle()
            if self._server:
                await self._server.stop()
        await self._loop.shutdown_asyncgens()

    def _prepare(self, parts: Parts) -> None:
        parts.identity.credentials = self._credentials
        parts.registry.interceptors.append(self._injector)
        self._request_log.attach(parts)

    @functools.cached_property
    def _connections(self) -> Connections:
        """The server starts with the first connection, so a test that uses only `sim` does not pay for it."""
        from kubette.server.server import Server

        parts = self._parts
        self._server = Server(
            parts.registry, self._scope, self._credentials, resolver=parts.services, streams=parts.streams
        )
        return Context().run(self._server.start_without_socket, placeholder().url)

    def _accept(self) -> Connection:
        connection = self._connections.new()
        connection.has_deadlines = False  # one that closed just as its client woke would lose a request
        return connection

    async def _run_test(self) -> None:
        sim, blocking = (
            AsyncSimulation(bridge(self._loop), self._parts, self._request_log, self._programs, self._undo)
            for bridge in (LoopBridge, BlockingBridge)
        )
        try:
            if inspect.iscoroutinefunction(self._test):
                await self._test(sim)
            else:
                with self._loop.as_running(False):
                    result = self._test(Simulation(blocking, sim))
                if inspect.iscoroutine(result):
                    result.close()
                    raise TypeError("the test returned a coroutine: a decorator of an async test must be async too")
            await sim.settle()
            if unread := self._programs.unread_failure():
                self._fail(*unread)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # pytest's outcomes are not Exceptions
            self._fail(error)
        finally:
            self._end()

    def _fail(self, error: BaseException, program: Program | None = None) -> None:
        """The first failure ends the run."""
        if self._is_over:
            return
        # A task that died unnoticed explains whatever follows.
        self._failure, dead = self._programs.unread_failure() or (error, program)
        self._cause = self._programs.diagnosis(self._failure, dead)
        self._end()

    def _end(self) -> None:
        if not self._is_over:
            self._is_over, self._injector.armed = True, False
            with self._loop.as_running(True):  # any thread may be the one that fails
                self._programs.stop_all()
            self._ended.set()

    def _note_refusal(self, target: str) -> None:
        if not self._is_over and (program := CURRENT_PROGRAM.get()):
            self._timeline.add(program.name, f"cannot reach {target}")

    def _on_stray_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if "future" not in context and "exception" in context:  # a callback's, since a task's comes at no fixed point
            handle = context.get("handle")
            program = handle and handle._context.get(CURRENT_PROGRAM)
            if not (program and program.scope.stopped):
                self._fail(context["exception"], program)

    def _on_turn(self) -> None:
        self._livelock.note_turn()
        self._collector.note_turn()
        is_idle = not self._loop.has_work
        if self._is_over:
            self._turns_to_end += 1
            if self._turns_to_end > MAX_TURNS_TO_END:
                raise _cannot_end() from self._failure
        self._busy_turns = 0 if is_idle else self._busy_turns + 1
        self._turns_since_release += 1
        if self._busy_turns >= TURNS_PER_YIELD or self._turns_since_release >= TURNS_PER_RELEASE:
            # Something polls without ever waiting, perhaps for one of these.
            self._busy_turns = self._turns_since_release = 0
            self._loop.poll()
            self._threads.resume_one()
            self._network.deliver_one()
            self._delays.release_one()
        elif is_idle and not (self._loop.poll() or self._threads.resume_one() or self._network.deliver_one()):
            self._turns_since_release = 0
            if not (self._programs.unwind_one() or self._delays.release_one()):
                self._on_rest()

    def _on_rest(self) -> None:
        self._livelock.note_rest()
        if self._activity.announce_quiet():
            self._livelock.note_settled()
        elif (due := self._clock.next_due()) is not None:
            self._livelock.note_jump()
            self._clock.jump_to(due)
        elif not self._is_over:
            self._fail(NotSettled("the test waits for something that never happens"))
        else:
            raise _cannot_end() from self._failure


def _cannot_end() -> RuntimeError:
    return RuntimeError("a task of the test ignores cancellation, so the run cannot end")
