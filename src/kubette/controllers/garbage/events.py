"""Deletes Events an hour after their last write, and sooner, oldest first, if together they grow too large."""

from __future__ import annotations

from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

import msgspec

from kubette.api.errors import Conflict, NotFound
from kubette.api.objects import Key, dig, key_of, revision_of
from kubette.api.resources import EVENTS
from kubette.api.times import parse_time
from kubette.api.types import Event
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import delete_seen, for_each

_ALL: Key = ("", "")
BATCH = 1024
_encode = msgspec.json.Encoder().encode


class _Entry(NamedTuple):
    written: float
    size: int
    event: Event


def last_written(event: Event) -> float:
    """As far as an Event from before our start tells."""
    created, observed = event["metadata"].get("creationTimestamp"), dig(event, "series", "lastObservedTime")
    times = created, event.get("lastTimestamp"), observed
    return max((parse_time(time) for time in times if time), default=0)


class EventTTLController(Controller):
    component = "event-expiry-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._entries: OrderedDict[Key, _Entry] = OrderedDict()  # oldest first
        self._bytes = 0
        self._events = self.watch(EVENTS)

    async def start(self) -> None:
        await super().start()
        now = self.scope.now()
        for event in sorted(self._events.list(), key=lambda event: (last_written(event), revision_of(event))):
            self._remember(event, min(last_written(event), now))
        self._events.subscribe(self._changed)

    def _changed(self, old: Event | None, new: Event | None) -> None:
        if old:
            self._forget(old)
        if new and key_of(new) not in self._entries:
            self._remember(new, self.scope.now())

    def _remember(self, event: Event, written: float) -> None:
        entry = self._entries[key_of(event)] = _Entry(written, len(_encode(event)), event)
        self._bytes += entry.size
        if len(self._entries) == 1 or self._bytes > self.settings.event_bytes:
            self.queue.add(_ALL)

    def _forget(self, event: Event) -> None:
        if entry := self._entries.pop(key_of(event), None):
            self._bytes -= entry.size

    async def reconcile(self, key: Key) -> None:
        while chosen := self._expired():
            await for_each(self.scope, chosen, self._delete)
        if self._entries:
            oldest = next(iter(self._entries.values()))
            self.queue.add_after(_ALL, max(oldest.written + self.settings.event_seconds - self.scope.now(), 1))

    def _expired(self) -> list[Event]:
        expired, limit = self.scope.now() - self.settings.event_seconds, self.settings.event_bytes
        # Going a little under the limit spares a pass for every new Event.
        excess = self._bytes - limit * 0.99 if self._bytes > limit else 0
        chosen: list[Event] = []
        for entry in self._entries.values():
            if len(chosen) == BATCH or (entry.written > expired and excess <= 0):
                break
            chosen.append(entry.event)
            excess -= entry.size
        return chosen

    async def _delete(self, event: Event) -> None:
        with suppress(Conflict, NotFound):  # the watch brings a newer version back
            await delete_seen(self.client, EVENTS, event)
        if (entry := self._entries.get(key_of(event))) and entry.event is event:
            self._forget(event)
