"""Sees every request of one run. It notes the program's writes, and injects the run's fault when its write comes."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from kubette.api.errors import ApiError, ReplyLost
from kubette.api.objects import Key, uid_of
from kubette.api.requests import Reply, Request, WatchEvent
from kubette.cluster.faults.effects import FaultyWatch
from kubette.cluster.faults.matching import target_of
from kubette.registry.registry import Dispatch
from kubette.registry.verbs.watches import ServedWatch
from kubette.store import Cache, Change
from kubette.tasks import Scope
from kubette.testing.external.cases import Case, WriteCounter
from kubette.testing.races.timeline import Timeline, call_text, is_built_in

PROGRAM = "program"
# A healthy operator writes these for ever, and they say nothing about its work.
ROUTINE = frozenset({"events", "leases", "kopfpeerings", "clusterkopfpeerings"})
_CHANGES: ContextVar[list[Change] | None] = ContextVar("changes", default=None)  # of the request that is being served


class Interceptor:
    def __init__(
        self, scope: Scope, cache: Cache, timeline: Timeline, case: Case | None, kill: Callable[[], None]
    ) -> None:
        self._timeline, self._case, self._kill = timeline, case, kill
        self.counter = WriteCounter()
        self.injected = self.connected = False
        self.last_change = self.last_request = time.monotonic()
        self.written: set[str] = set()  # the UIDs of what the program or a step has written
        self.leases: set[Key] = set()  # those that the program has written
        self._watches: list[FaultyWatch] = []
        self._requests_open, self._caught_up, self._stale_resource = scope.signal(), scope.signal(), ""
        self._requests_open.set()
        cache.observe(None, self._committed)

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply:
        from_program = not request.is_local
        if from_program:
            await self._requests_open.wait()
            self.connected = self.connected or bool(request.plural)
            if request.plural not in ROUTINE:
                self.last_request = time.monotonic()
        token = _CHANGES.set(changes := list[Change]())
        try:
            reply = await proceed(request)
        except ApiError as error:
            if from_program and request.plural and request.plural not in ROUTINE:
                self._timeline.add(PROGRAM, f"{call_text(request)} -> {error.code} {error.reason}")
            raise
        finally:
            _CHANGES.reset(token)
        if not is_built_in(request):
            self.written.update(uid_of(change.object) for change in changes)
        if not from_program:
            return reply
        if isinstance(reply.body, ServedWatch):
            watch = FaultyWatch(reply.body, request, self._before_delivery)
            self._watches = [*(other for other in self._watches if other.is_open), watch]
            return Reply(reply.code, watch)
        if request.plural == "leases":
            self.leases.update(change.key for change in changes)
        elif changes and request.plural not in ROUTINE:
            self._after_write(request, reply, changes[-1])
        return reply

    def _committed(self, change: Change) -> None:
        if change.collection.partition(".")[0] not in ROUTINE:
            self.last_change = time.monotonic()
        if (changes := _CHANGES.get()) is not None:
            changes.append(change)

    def _after_write(self, request: Request, reply: Reply, change: Change) -> None:
        self._timeline.add(PROGRAM, call_text(request, reply.body), change)
        write = self.counter.add(request.verb, target_of(request))
        if self._case is None or write != self._case.write:
            return
        self._note_fault()
        if self._case.fault == "stale-cache":
            self._stale_resource = request.plural
            return
        if self._case.fault == "kill":
            self._kill()
        raise ReplyLost

    def _note_fault(self) -> None:
        self.injected = True
        self._timeline.add("fault", str(self._case), is_fault=True)

    async def _before_delivery(self, request: Request, events: Sequence[WatchEvent]) -> None:
        if request.plural == self._stale_resource:
            await self._caught_up.wait()

    def catch_up(self) -> bool:
        """Deliver the watch events that were held back. False if none were."""
        if not self._stale_resource:
            return False
        self._stale_resource, self.last_change = "", time.monotonic()
        self._timeline.add("fault", "the watches catch up", is_fault=True)
        self._caught_up.set()
        return True

    def disconnect(self) -> None:
        """End the program's watches with 410 Gone, and hold its requests until `reconnect`."""
        self._note_fault()
        self._requests_open.clear()
        for watch in self._watches:
            watch.end("expire")

    def reconnect(self) -> None:
        self.last_change = time.monotonic()
        self._requests_open.set()
