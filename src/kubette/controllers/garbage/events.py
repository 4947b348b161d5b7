"""Deletes Events an hour after their last write, and sooner, oldest first, if they outgrow their budget."""

from __future__ import annotations

from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

import msgspec

from kubette.api.errors import Conflict, NotFound
from kubette.api.objects import Key, Obj, dig, key_of, revision_of
from kubette.api.resources import EVENTS
from kubette.api.times import parse_time
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import delete_seen, for_each

_ALL: Key = ("", "")
BATCH = 1024
_encode = msgspec.json.Encoder().encode


class _Entry(NamedTuple):
    written: float
    size: int
    event: Obj


def last_written(event: Obj) -> float:
    """As far as an Event from before our start tells."""
    times = (
        event["metadata"].get("creationTimestamp"),
        event.get("lastTimestamp"),
        dig(event, "series", "lastObservedTime"),
    )
    return max((parse_time(time) for time in times if time), default=0)


class EventExpiry(Controller):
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

    def _changed(self, old: Obj | None, new: Obj | None) -> None:
        if old:
            self._forget(old)
        if new and key_of(new) not in self._entries:
            self._remember(new, self.scope.now())

    def _remember(self, event: Obj, written: float) -> None:
        entry = self._entries[key_of(event)] = _Entry(written, len(_encode(event)), event)
        self._bytes += entry.size
        if len(self._entries) == 1 or self._bytes > self.settings.event_bytes:
            self.queue.add(_ALL)

    def _forget(self, event: Obj) -> None:
        if entry := self._entries.pop(key_of(event), None):
            self._bytes -= entry.size

    async def reconcile(self, key: Key) -> None:
        while doomed := self._doomed():
            await for_each(self.scope, doomed, self._delete)
        if self._entries:
            oldest = next(iter(self._entries.values()))
            self.queue.add_after(_ALL, max(oldest.written + self.settings.event_seconds - self.scope.now(), 1))

    def _doomed(self) -> list[Obj]:
        expired, budget = self.scope.now() - self.settings.event_seconds, self.settings.event_bytes
        # Going a little under the budget spares a pass for every new Event.
        excess = self._bytes - budget * 0.99 if self._bytes > budget else 0
        doomed: list[Obj] = []
        for entry in self._entries.values():
            if len(doomed) == BATCH or (entry.written > expired and excess <= 0):
                break
            doomed.append(entry.event)
            excess -= entry.size
        return doomed

    async def _delete(self, event: Obj) -> None:
        with suppress(Conflict, NotFound):  # the watch brings a newer version back
            await delete_seen(self.client, EVENTS, event)
        if (entry := self._entries.get(key_of(event))) and entry.event is event:
            self._forget(event)
