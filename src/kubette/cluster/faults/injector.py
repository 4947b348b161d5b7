"""Injected faults: the interceptor that applies the first one that matches, and `Fault`, the handle to one."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any, Self

from kubette.api.errors import ReplyLost
from kubette.api.requests import Reply, Request, WatchEvent
from kubette.cluster.api.bridge import LoopBridge
from kubette.cluster.faults import effects
from kubette.cluster.faults.effects import FaultyWatch
from kubette.cluster.faults.spec import FaultSpec, WatchFault
from kubette.registry.registry import Dispatch, Registry
from kubette.registry.verbs.watches import ServedWatch
from kubette.tasks import Scope

CHAOS_DELAY_SECONDS = 0.5
_CHAOS_ON_REQUESTS: list[dict[str, Any]] = [
    *({"status": status} for status in (409, 429, 500)),
    {"lose_reply": True},
    {"stale": True},
    {},  # only a delay
]
_CHAOS_ON_EVENTS: list[dict[str, Any]] = [{"watch": "drop"}, {"watch": "expire"}, {"watch": "coalesce"}, {}]


class Injected:
    """One fault in force."""

    def __init__(self, spec: FaultSpec, scope: Scope) -> None:
        self.spec, self.hits, self.removed = spec, 0, False
        self.was_hit, self.released = scope.signal(), scope.signal()

    @property
    def is_live(self) -> bool:
        return not self.removed and self.hits != self.spec.times

    def hit(self) -> None:
        self.hits += 1
        self.was_hit.set()

    def remove(self) -> None:
        self.removed = True
        self.released.set()


class Injector:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._scope = registry, registry.scope
        self._random = self._scope.random("chaos")
        self._faults: list[Injected] = []
        self._watches: list[FaultyWatch] = []
        self._tidy_at = 256

    def add(self, spec: FaultSpec) -> Injected:
        fault = Injected(spec, self._scope)
        self._faults = [*(other for other in self._faults if other.is_live), fault]
        if spec.watch in ("drop", "expire") and not (spec.delay or spec.hold):
            for watch in self._watches:
                if fault.is_live and watch.is_open and spec.matches(watch.request, self._registry.catalog):
                    fault.hit()
                    watch.end(spec.watch)
        return fault

    def unused(self) -> list[FaultSpec]:
        return [fault.spec for fault in self._faults if fault.is_live and not fault.hits]

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply:
        spec = await self._fault_for(request, on_events=False) if self._faults else None
        if spec and spec.status:
            raise effects.refusal(spec.status, request, spec.retry_after)
        if spec and spec.stale:
            return await effects.stale_read(self._registry, request, proceed)
        reply = await proceed(request)
        if spec and spec.lose_reply:
            raise ReplyLost
        return Reply(200, self._wrapped(reply.body, request)) if isinstance(reply.body, ServedWatch) else reply

    def _wrapped(self, watch: ServedWatch, request: Request) -> FaultyWatch:
        if len(self._watches) >= self._tidy_at:
            self._watches = [other for other in self._watches if other.is_open]
            self._tidy_at = 256 + 2 * len(self._watches)
        self._watches.append(faulty := FaultyWatch(watch, request, self._before_delivery))
        return faulty

    async def _before_delivery(self, request: Request, events: Sequence[WatchEvent]) -> WatchFault | None:
        spec = await self._fault_for(request, on_events=True) if self._faults else None
        return spec.watch if spec else None

    async def _fault_for(self, request: Request, *, on_events: bool) -> FaultSpec | None:
        """Finds the fault for this request, and waits out its delay or hold."""
        for fault in self._faults:
            spec = fault.spec
            if not fault.is_live or not spec.matches(request, self._registry.catalog):
                continue
            if spec.chaos and self._random.random() < spec.chaos:
                spec = self._drawn(request, on_events=on_events)
            elif spec.chaos or not (spec.acts_on_events if on_events else spec.applies_to(request)):
                continue
            fault.hit()
            if spec.hold:
                await fault.released.wait()
            if spec.delay:
                await self._scope.sleep(spec.delay)
            return spec
        return None

    def _drawn(self, request: Request, *, on_events: bool) -> FaultSpec:
        delay = self._random.uniform(0, CHAOS_DELAY_SECONDS)
        choices = _CHAOS_ON_EVENTS if on_events else _CHAOS_ON_REQUESTS
        specs = [FaultSpec(**choice, delay=delay if choice in ({}, {"watch": "coalesce"}) else 0) for choice in choices]
        return self._random.choice([spec for spec in specs if on_events or spec.applies_to(request)])


class Fault:
    """An injected fault. It lasts until it has been hit `times` times, is released, or its `with` block ends."""

    def __init__(self, bridge: LoopBridge, injected: Injected) -> None:
        self._bridge, self._injected = bridge, injected

    @property
    def hits(self) -> int:
        """How many requests or deliveries it has affected."""
        return self._injected.hits

    def release(self) -> None:
        """End the fault, and let go of whatever it holds."""
        self._bridge.call(self._injected.remove)

    def wait(self, *, timeout: float = 30) -> None:
        """Block until it has been hit once, as when a held call has arrived. Raises `TimeoutError`."""
        self._bridge.block(self._first_hit(timeout))

    async def wait_async(self, *, timeout: float = 30) -> None:
        await LoopBridge(self._bridge.loop).run(self._first_hit(timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    async def _first_hit(self, timeout: float) -> None:
        try:
            async with asyncio.timeout(timeout):
                await self._injected.was_hit.wait()
        except TimeoutError:
            raise TimeoutError(f"no request matched the fault within {timeout:g} s") from None
