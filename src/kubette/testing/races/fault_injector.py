"""The interceptor of an explored run: it carries out what chance draws, and writes the timeline."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextvars import Context, ContextVar

from kubette.api.errors import ApiError, ReplyLost
from kubette.api.objects import name_of
from kubette.api.requests import Reply, Request, WatchEvent
from kubette.cluster.api.spawning import CURRENT_LIFE, Life, Spawner
from kubette.cluster.faults import effects
from kubette.cluster.faults.matching import target_of
from kubette.cluster.faults.spec import WRITES, WatchFault
from kubette.cluster.faults.watches import FaultyWatch
from kubette.cluster.wiring.parts import Parts
from kubette.registry.registry import Dispatch
from kubette.store import Change
from kubette.testing.races.delays import Delays
from kubette.testing.races.fault_plan import Chance, Strike
from kubette.testing.races.livelock import LivelockDetector
from kubette.testing.races.timeline import PARTS, Timeline, actor_of, call_text, is_built_in

CURRENT_REQUEST: ContextVar[Request | None] = ContextVar("request", default=None)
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
        spawner: Spawner,
        chance: Chance,
        delays: Delays,
        timeline: Timeline,
        restlessness: LivelockDetector,
    ) -> None:
        self._parts, self._spawner, self._chance, self._delays = parts, spawner, chance, delays
        self._timeline, self._restlessness = timeline, restlessness
        self._restarting: set[str] = set()
        self._changes: dict[int, Change | None] = {}  # what each request under way has done to its object
        self.armed = False

    def arm(self) -> None:
        self._parts.store.cache.observe(None, self._committed)
        self.armed = True

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply:
        if (life := CURRENT_LIFE.get()) and life.scope.stopped:
            raise asyncio.CancelledError  # a crashed process runs no `finally` block
        if not self.armed or request.plural == "events":
            return self._watched(request, await self._carry_out(request, proceed))
        self._restlessness.note_call(request)
        self._delays.step()
        strike = self._draw(request, life)
        effect = strike.effect if strike else None
        if strike and effect in ("delay", "refuse", "stale"):
            self._note(request, call_text(request), strike)
            if effect == "refuse":
                raise effects.refusal(strike.status, request)
            if effect == "stale":
                return await effects.stale_read(self._parts.registry, request, proceed)
            await self._delays.wait(strike)
            strike = None
        try:
            return self._watched(request, await self._recorded(request, proceed))
        finally:
            if strike:
                await self._afterwards(request, strike, life)

    def _draw(self, request: Request, life: Life | None) -> Strike | None:
        part, is_write = PARTS.get(request.user.name), request.verb in WRITES
        is_test = part == "cluster" and life is None
        possible = {
            "crash": is_write and life is not None,
            "restart": is_write and self._can_restart(request),
            "error": part != "cluster",
            "stale": request.verb in ("get", "list") and request.options.get("resourceVersion") == "0",
            "late reply": request.verb != "watch",
        }
        call = f"{request.verb} {target_of(request)}"
        kinds = [kind for kind, can in possible.items() if can]
        return self._chance.draw(actor_of(request), call, kinds, is_write=is_write, is_test=is_test)

    async def _carry_out(self, request: Request, proceed: Dispatch) -> Reply:
        # What the server starts on a request's behalf must not die with the caller.
        life, writer = CURRENT_LIFE.set(None), CURRENT_REQUEST.set(request)
        try:
            return await proceed(request)
        finally:
            CURRENT_LIFE.reset(life)
            CURRENT_REQUEST.reset(writer)

    async def _recorded(self, request: Request, proceed: Dispatch) -> Reply:
        self._changes[id(request)] = None
        try:
            reply = await self._carry_out(request, proceed)
        except ApiError as error:
            self._timeline.add(actor_of(request), f"{call_text(request)} -> {error.code} {error.reason}")
            raise
        finally:
            change = self._changes.pop(id(request), None)
        if request.verb in WRITES or request.user.name not in PARTS:
            self._timeline.add(actor_of(request), call_text(request, reply.body), change)
        return reply

    def _committed(self, change: Change) -> None:
        if (request := CURRENT_REQUEST.get()) and id(request) in self._changes and request.name == change.key[1]:
            self._changes[id(request)] = change

    async def _afterwards(self, request: Request, strike: Strike, life: Life | None) -> None:
        if (task := asyncio.current_task()) and task.cancelling():
            return
        self._note(request, call_text(request), strike)
        if strike.effect == "late reply":
            return await self._delays.wait(strike)
        if strike.effect == "crash" and life:
            if not life.scope.stopped:
                self._spawner.crash(life, lambda: self._stay_down(actor_of(request), strike))
            raise asyncio.CancelledError
        if strike.effect == "restart":
            await self._crash_component(request, strike)
        raise ReplyLost

    def _can_restart(self, request: Request) -> bool:
        return is_built_in(request) and PARTS[request.user.name] not in self._restarting

    async def _crash_component(self, request: Request, strike: Strike) -> None:
        """The caller is one of its tasks, and so is cancelled here."""
        if self._can_restart(request):
            self._restarting.add(part := PARTS[request.user.name])
            Context().run(self._parts.scope.spawn, self._restart(part, strike), f"restarting {part}")
        await asyncio.get_running_loop().create_future()

    async def _restart(self, part: str, strike: Strike) -> None:
        await self._parts.stop(part)
        await self._stay_down(part, strike)
        self._parts.start(part)
        self._restarting.discard(part)

    async def _stay_down(self, actor: str, strike: Strike) -> None:
        if strike.steps:
            await self._delays.wait(strike)
        self._timeline.add(actor, "starts again")

    def _watched(self, request: Request, reply: Reply) -> Reply:
        if request.verb != "watch" or request.plural == "events":
            return reply
        return Reply(reply.code, FaultyWatch(reply.body, request, self._before_delivery))

    async def _before_delivery(self, request: Request, events: Sequence[WatchEvent]) -> WatchFault | None:
        if not self.armed:
            return None
        self._delays.step()
        possible = ("expire", "restart") if self._can_restart(request) else ("expire",)
        strike = self._chance.draw(actor_of(request), f"events of {request.plural}", possible)
        if strike is None and request.user.name in PARTS:
            return None
        changes = [f"{event.type} {name_of(event.object)}" for event in events]
        text = f"{request.plural} events ({', '.join(changes[:3])}{', ...' * (len(changes) > 3)})"
        if strike:
            self._note(request, text, strike, _EVENT_WORDS[strike.effect])
            if strike.effect == "restart":
                await self._crash_component(request, strike)
            await self._delays.wait(strike)
            if strike.effect == "expire" or strike.effect == "coalesce":
                return strike.effect
        self._timeline.add(actor_of(request), f"receives {text}")
        return None

    def _note(self, request: Request, subject: str, strike: Strike, words: str | None = None) -> None:
        status = f" with {strike.status}" if strike.status else ""
        self._timeline.add(actor_of(request), f"{subject} {words or _WORDS[strike.effect]}{status}", is_fault=True)
