"""Injects the faults of an explored run, and writes its timeline.

Every request and every delivery of watch events passes through here. `fault_plan` says which fault it gets, if any.
"""

from __future__ import annotations

import asyncio
import functools
import heapq
import itertools
from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from dataclasses import dataclass, field

from kubette.api.errors import ApiError, ReplyLost
from kubette.api.objects import name_of
from kubette.api.requests import Reply, Request, WatchEvent
from kubette.cluster.api.spawning import CURRENT_PROGRAM, Program
from kubette.cluster.faults import effects
from kubette.cluster.faults.effects import FaultyWatch
from kubette.cluster.faults.matching import target_of
from kubette.cluster.faults.spec import WRITES, WatchFault
from kubette.cluster.wiring.parts import Parts
from kubette.registry.registry import Dispatch
from kubette.store import Change
from kubette.tasks import Clock
from kubette.tasks.scope import RETRY_HORIZON
from kubette.testing.races.fault_plan import FaultPlan, PlannedFault
from kubette.testing.races.livelock import LivelockDetector
from kubette.testing.races.timeline import PARTS, Timeline, actor_of, call_text, is_built_in, program_of
from kubette.testing.simulation.programs import Programs

CURRENT_REQUEST: ContextVar[Request | None] = ContextVar("request", default=None)
WATCH_LAG_SECONDS = 2  # so that a short sleep does not hide a stale cache
_WORDS = {
    "delay": "is delayed",
    "late reply": "is served, and its reply is delayed",
    "stale": "is answered by a server that is behind",
    "crash": "lands, and the controller crashes",
    "restart": "lands, and the component crashes",
    "lose reply": "lands, and its reply is lost",
    "refuse": "is refused",
}
_EVENT_WORDS = {
    "delay": "are delayed",
    "restart": "arrive, and the component crashes",
    "expire": "are late, and the watch expires instead",
    "coalesce": "are late, and are merged with those that follow",
}


class FaultInjector:
    def __init__(
        self,
        parts: Parts,
        programs: Programs,
        plan: FaultPlan,
        delays: Delays,
        timeline: Timeline,
        livelock: LivelockDetector,
    ) -> None:
        self._parts, self._programs, self._plan, self._delays = parts, programs, plan, delays
        self._timeline, self._livelock = timeline, livelock
        self._restarting: set[str] = set()
        self._changes: dict[int, Change | None] = {}  # what each request under way has done to its object
        self._last_reads: dict[tuple[str, str, str], str] = {}
        self.armed = False

    def arm(self) -> None:
        self._parts.store.cache.observe(None, self._committed)
        self.armed = True

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply:
        program = program_of(request)
        if program and program.scope.stopped and request.is_local:
            raise asyncio.CancelledError  # a crashed process runs no `finally` block
        program = None if program and program.is_test else program
        if not self.armed or request.plural in ("", "events"):
            return self._watched(request, await self._serve(request, proceed))
        self._livelock.note_call(request)
        self._delays.step()
        fault = self._draw(request, program)
        effect = fault.effect if fault else None
        if fault and effect in ("delay", "refuse", "stale"):
            self._note(request, call_text(request), fault)
            if effect == "refuse":
                raise effects.refusal(fault.status, request)
            if effect == "stale":
                return await effects.stale_read(self._parts.registry, request, proceed)
            await self._delays.wait(fault)
            fault = None
        try:
            return self._watched(request, await self._recorded(request, proceed))
        finally:
            if fault:
                await self._afterwards(request, fault, program)

    def _draw(self, request: Request, program: Program | None) -> PlannedFault | None:
        part, is_write = PARTS.get(request.user.name), request.verb in WRITES
        is_test = part == "cluster" and program is None
        possible = {
            "crash": is_write and program is not None,
            "restart": is_write and self._can_restart(request),
            "error": part != "cluster",
            "stale": request.verb in ("get", "list") and request.options.get("resourceVersion") == "0",
            "late reply": request.verb != "watch",
        }
        call = f"{request.verb} {target_of(request)}"
        kinds = [kind for kind, can in possible.items() if can]
        return self._plan.draw(actor_of(request), call, kinds, is_write=is_write, is_test=is_test)

    async def _serve(self, request: Request, proceed: Dispatch) -> Reply:
        # What the server starts on a request's behalf must not die with the caller.
        program, writer = CURRENT_PROGRAM.set(None), CURRENT_REQUEST.set(request)
        try:
            return await proceed(request)
        finally:
            CURRENT_PROGRAM.reset(program)
            CURRENT_REQUEST.reset(writer)

    async def _recorded(self, request: Request, proceed: Dispatch) -> Reply:
        self._changes[id(request)] = None
        try:
            reply = await self._serve(request, proceed)
        except ApiError as error:
            self._timeline.add(actor_of(request), f"{call_text(request)} -> {error.code} {error.reason}")
            raise
        finally:
            change = self._changes.pop(id(request), None)
        if request.verb in WRITES or (request.user.name not in PARTS and not self._is_renewal(request)):
            self._timeline.add(actor_of(request), call_text(request, reply.body), change)
        return reply

    def _is_renewal(self, request: Request) -> bool:
        """Whether it is a watch that goes on from one that has timed out. Hours of those would fill the timeline."""
        if request.verb not in ("list", "watch"):
            return False
        key = actor_of(request), request.plural, request.namespace
        previous, self._last_reads[key] = self._last_reads.get(key), request.verb
        return previous == request.verb == "watch" and "resourceVersion" in request.options

    def _committed(self, change: Change) -> None:
        if (request := CURRENT_REQUEST.get()) and id(request) in self._changes and request.name == change.key[1]:
            self._changes[id(request)] = change

    async def _afterwards(self, request: Request, fault: PlannedFault, program: Program | None) -> None:
        if (task := asyncio.current_task()) and task.cancelling():
            return
        self._note(request, call_text(request), fault)
        if fault.effect == "late reply":
            return await self._delays.wait(fault)
        if fault.effect == "crash" and program:
            if not program.scope.stopped:
                self._programs.crash(program, functools.partial(self._stay_down, actor_of(request), fault))
            raise asyncio.CancelledError if request.is_local else ReplyLost
        if fault.effect == "restart":
            await self._crash_component(request, fault)
        raise ReplyLost

    def _can_restart(self, request: Request) -> bool:
        return is_built_in(request) and PARTS[request.user.name] not in self._restarting

    async def _crash_component(self, request: Request, fault: PlannedFault) -> None:
        """Never returns: the caller is a task of the component, and is cancelled with it."""
        if self._can_restart(request):
            self._restarting.add(part := PARTS[request.user.name])
            Context().run(self._parts.scope.spawn, self._restart(part, fault), f"restarting {part}")
        await asyncio.get_running_loop().create_future()

    async def _restart(self, part: str, fault: PlannedFault) -> None:
        await self._parts.stop(part)
        await self._stay_down(part, fault)
        self._parts.start(part)
        self._restarting.discard(part)

    async def _stay_down(self, actor: str, fault: PlannedFault) -> None:
        if fault.steps:
            await self._delays.wait(fault)
        self._timeline.add(actor, "starts again")

    def _watched(self, request: Request, reply: Reply) -> Reply:
        if request.verb != "watch" or request.plural == "events":
            return reply
        return Reply(reply.code, FaultyWatch(reply.body, request, self._before_delivery))

    async def _before_delivery(self, request: Request, events: Sequence[WatchEvent]) -> WatchFault | None:
        program = program_of(request)
        if not self.armed or (program and program.scope.stopped) or all(each.type == "BOOKMARK" for each in events):
            return None
        self._delays.step()
        possible = ("expire", "restart") if self._can_restart(request) else ("expire",)
        fault = self._plan.draw(actor_of(request), f"events of {request.plural}", possible)
        if fault is None and request.user.name in PARTS:
            return None
        changes = [f"{event.type} {name_of(event.object)}" for event in events if event.type != "BOOKMARK"]
        text = f"{request.plural} events ({', '.join(changes[:3])}{', ...' if len(changes) > 3 else ''})"
        if fault:
            self._note(request, text, fault, _EVENT_WORDS[fault.effect])
            if fault.effect == "restart":
                await self._crash_component(request, fault)
            await self._delays.wait(fault, 0 if request.is_local else WATCH_LAG_SECONDS)
            if fault.effect == "expire" or fault.effect == "coalesce":
                return fault.effect
        self._timeline.add(actor_of(request), f"receives {text}")
        return None

    def _note(self, request: Request, subject: str, fault: PlannedFault, words: str | None = None) -> None:
        status = f" with {fault.status}" if fault.status else ""
        self._timeline.add(actor_of(request), f"{subject} {words or _WORDS[fault.effect]}{status}", is_fault=True)


@dataclass(order=True)
class _Parked:
    due: int
    order: int
    retries: int = field(compare=False)
    future: asyncio.Future[None] = field(compare=False)
    may_last_until: float = field(compare=False)


class Delays:
    """Holds delayed calls. A delay counts steps, not seconds, so the clock stays where the test puts it.

    Where the clock is about to move anyway, a long delay may also outlast the next few timers.
    """

    def __init__(self, clock: Clock, clock_may_reach: Callable[[], float]) -> None:
        self._clock, self._clock_may_reach = clock, clock_may_reach
        self._steps, self._order = 0, itertools.count()
        self._parked: list[_Parked] = []

    def step(self) -> None:
        self._steps += 1
        while (first := self._first()) and first.due <= self._steps:
            first.future.set_result(None)

    async def wait(self, fault: PlannedFault, seconds: float = 0) -> None:
        future = asyncio.get_running_loop().create_future()
        due, until = self._steps + fault.steps, self._clock.now() + seconds
        heapq.heappush(self._parked, _Parked(due, next(self._order), fault.retries, future, until))
        await future

    def release_one(self) -> bool:
        """For when nothing else can happen. False if nothing is delayed."""
        if not (first := self._first()):
            return False
        if first.retries and (retries := self._clock.retries_within(RETRY_HORIZON)):
            first.retries -= 1
            retries[0].fire()
        elif (
            first.retries
            and (due := self._clock.next_due())
            and due < min(first.may_last_until, self._clock_may_reach())
        ):
            first.retries -= 1
            self._clock.jump_to(due)
        else:
            first.future.set_result(None)
        return True

    def _first(self) -> _Parked | None:
        while self._parked and self._parked[0].future.done():
            heapq.heappop(self._parked)
        return self._parked[0] if self._parked else None
