"""A watch whose deliveries can be delayed, merged or cut off."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from kubette.api import errors
from kubette.api.requests import Request, WatchEvent
from kubette.cluster.faults.effects import coalesced
from kubette.cluster.faults.spec import WatchFault
from kubette.registry.verbs.watches import INITIAL_EVENTS_END, ServedWatch

# Waits for as long as a batch is to be late, and says what else befalls it.
BeforeDelivery = Callable[[Request, Sequence[WatchEvent]], Awaitable[WatchFault | None]]


class FaultyWatch:
    def __init__(self, watch: ServedWatch, request: Request, before_delivery: BeforeDelivery) -> None:
        self.request, self._watch, self._before_delivery = request, watch, before_delivery
        self._expired = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._watch, name)

    @property
    def is_open(self) -> bool:
        return not self._watch.watcher.closed

    def end(self, fault: WatchFault) -> None:
        self._expired = fault == "expire"
        self._watch.close()

    async def next_events(self) -> Sequence[WatchEvent]:
        while True:
            events = await self._watch.next_events()
            fault = await self._before_delivery(self.request, events) if events and self.is_open else None
            if fault in ("drop", "expire"):
                self.end(fault)
            if self._expired:
                raise errors.expired("The resourceVersion for the provided watch is too old.")
            if fault != "coalesce" or any(map(_ends_initial_events, events)):
                return events
            if self._watch.watcher.has_events:
                events = [*events, *await self._watch.next_events()]
            if net := coalesced(events):  # an empty batch would mean the end
                return net


def _ends_initial_events(event: WatchEvent) -> bool:
    return INITIAL_EVENTS_END in event.object["metadata"].get("annotations", ())
