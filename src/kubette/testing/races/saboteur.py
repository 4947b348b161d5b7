"""The interceptor of an explored run: it carries out what chance draws, and writes the timeline."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextvars import Context, ContextVar

from kubette.api.errors import ApiError, ReplyLost
from kubette.api.objects import name_of
from kubette.api.requests import Reply, Request, WatchEvent
from kubette.cluster.faults import effects
from kubette.cluster.faults.rules import WRITES, WatchFault
from kubette.cluster.faults.watches import FaultyWatch
from kubette.cluster.matching import target_of
from kubette.cluster.parts import Parts
from kubette.cluster.spawning import CURRENT_LIFE, Life, Spawner
from kubette.cluster.users import OWN_USERS
from kubette.registry.registry import Dispatch
from kubette.testing.races.chance import Chance, Strike
from kubette.testing.races.delays import Delays
from kubette.testing.races.timeline import Timeline, call_text

CURRENT_REQUEST: ContextVar[Request | None] = ContextVar("request", default=None)
_PARTS = {user: part for part, (user, _) in OWN_USERS.items()}
_WORDS = {
    "delay": "is delayed",
    "late reply": "lands, and its reply is delayed",
    "stale": "is answered by a server that is behind",
    "crash": "lands, and the controller crashes and restarts",
    "restart": "lands, and the component crashes and restarts",
    "lose reply": "lands, and its reply is lost",
    "refuse": "is refused",
    "expire": "are late, and the watch expires instead",
    "coalesce": "are late, and are merged with those that follow",
}


class Saboteur:
    def __init__(self, parts: Parts, spawner: Spawner, chance: Chance, delays: Delays, timeline: Timeline) -> None:
        self._parts, self._spawner, self._chance, self._delays = parts, spawner, chance, delays
        self._timeline = timeline
        self._restarting: set[str] = set()
        self.armed = False
        self.writes_since_rest: Counter[str] = Counter()

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply:
        if (life := CURRENT_LIFE.get()) and life.scope.stopped:
            raise asyncio.CancelledError  # a crashed process runs no `finally` block
        if not self.armed or request.plural == "events":
            return self._watched(request, await self._carry_out(request, proceed))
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
        part, is_write = _PARTS.get(request.user.name), request.verb in WRITES
        is_test = part == "cluster" and life is None
        possible = {
            "crash": is_write and life is not None,
            "restart": is_write and part not in (None, "cluster", *self._restarting),
            "error": part != "cluster",
            "stale": request.verb in ("get", "list") and request.options.get("resourceVersion") == "0",
            "late reply": request.verb != "watch",
        }
        what = f"{request.user_agent} {request.verb} {target_of(request)}"
        kinds = [kind for kind, can in possible.items() if can]
        return self._chance.draw(what, kinds, is_write=is_write, is_test=is_test)

    async def _carry_out(self, request: Request, proceed: Dispatch) -> Reply:
        # What the server starts on a request's behalf must not die with the caller.
        life, writer = CURRENT_LIFE.set(None), CURRENT_REQUEST.set(request)
        try:
            return await proceed(request)
        finally:
            CURRENT_LIFE.reset(life)
            CURRENT_REQUEST.reset(writer)

    async def _recorded(self, request: Request, proceed: Dispatch) -> Reply:
        is_write = request.verb in WRITES
        if is_write and _PARTS.get(request.user.name) != "cluster":
            self.writes_since_rest[f"{_actor(request)}: {call_text(request)}"] += 1
        try:
            reply = await self._carry_out(request, proceed)
        except ApiError as error:
            self._timeline.add(_actor(request), f"{call_text(request)} -> {error.code} {error.reason}")
            raise
        if is_write or request.user.name not in _PARTS:
            self._timeline.add(_actor(request), call_text(request, reply.body))
        return reply

    async def _afterwards(self, request: Request, strike: Strike, life: Life | None) -> None:
        if (task := asyncio.current_task()) and task.cancelling():
            return
        self._note(request, call_text(request), strike)
        if strike.effect == "late reply":
            return await self._delays.wait(strike)
        if strike.effect == "crash" and life:
            if not life.scope.stopped:
                self._spawner.crash(life)
            raise asyncio.CancelledError
        if strike.effect == "restart" and (part := _PARTS[request.user.name]) not in self._restarting:
            self._restarting.add(part)
            await asyncio.shield(Context().run(self._parts.runtime.spawn, self._restart(part), f"restarting {part}"))
        raise ReplyLost

    async def _restart(self, part: str) -> None:
        await self._parts.stop(part)
        self._parts.start(part)
        self._restarting.discard(part)

    def _watched(self, request: Request, reply: Reply) -> Reply:
        if request.verb != "watch" or request.plural == "events":
            return reply
        return Reply(reply.code, FaultyWatch(reply.body, request, self._before_delivery))

    async def _before_delivery(self, request: Request, events: Sequence[WatchEvent]) -> WatchFault | None:
        if not self.armed:
            return None
        self._delays.step()
        strike = self._chance.draw(f"{request.user_agent} events of {request.plural}", ("expire",))
        if strike is None and request.user.name in _PARTS:
            return None
        changes = [f"{event.type} {name_of(event.object)}" for event in events]
        text = f"{request.plural} events ({', '.join(changes[:3])}{', ...' * (len(changes) > 3)})"
        if strike:
            self._note(request, text, strike, "are delayed" if strike.effect == "delay" else None)
            await self._delays.wait(strike)
            if strike.effect == "expire" or strike.effect == "coalesce":
                return strike.effect
        self._timeline.add(_actor(request), f"receives {text}")
        return None

    def _note(self, request: Request, subject: str, strike: Strike, words: str | None = None) -> None:
        status = f" with {strike.status}" if strike.status else ""
        self._timeline.add(_actor(request), f"{subject} {words or _WORDS[strike.effect]}{status}", is_fault=True)


def _actor(request: Request) -> str:
    """A built-in controller goes by its own name."""
    part = _PARTS.get(request.user.name)
    return "test" if part == "cluster" else request.user_agent.partition("/")[2] or part or request.user.name
