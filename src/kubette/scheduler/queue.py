"""The scheduling queue.

A pending pod is active, in backoff or unschedulable. An unschedulable pod stays so until a plugin that refused it says,
through a queueing hint, that some change in the cluster may help. Each pod has one attempt in flight at a time.
In a long queue, only the first pod of an equivalence class is asked about (`equivalence.py`).
"""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from kubette.api.objects import Obj
from kubette.scheduler.framework import Action
from kubette.scheduler.state.pod_info import PodInfo
from kubette.tasks import Scope, Timer, TimerKind

MAX_UNSCHEDULABLE_SECONDS, FLUSH_SECONDS = 300, 30
QUICK_RETRIES = 5  # after that many errors in a row, settle() no longer waits for the next attempt
HINTS_PER_ATTEMPT = 100  # this many hints cost as much as one attempt
LONG_QUEUE = 32  # from this many unschedulable pods on, equivalent ones wait behind the first of them
NO_NODES = "(no nodes)"  # stands for a plugin, when there was no node to refuse
EXTENDERS = "(extenders)"  # stands for a plugin too
DEVICES = "(devices)"  # stands for a resource in a change, when devices were published or set free
Place = Literal["active", "backoff", "error backoff", "unschedulable", "in flight", "gone"]
_Item = tuple[Any, int, "Entry"]


class Change(NamedTuple):
    resource: str
    action: Action
    old: Obj | None
    new: Obj | None


class Report(NamedTuple):
    reason: str
    message: str
    nomination: str
    generation: int


class Policy(Protocol):
    """What the queue asks of a pod's profile."""

    def sort_key(self, pod: PodInfo) -> Any: ...

    def gate(self, pod: PodInfo) -> str | None:
        """The plugin that keeps the pod out of the queue, if any."""

    def listens(self, plugin: str, change: Change) -> bool: ...

    def helps(self, plugin: str, pod: PodInfo, change: Change) -> bool: ...


@dataclass(slots=True, eq=False)
class Entry:
    pod: PodInfo
    policy: Policy
    reported: Report | None = None  # what we last wrote to the pod's status, which its cached copy may not show yet
    place: Place = "gone"
    arrival: int = 0
    attempts: int = 0
    first_tried: float = 0.0
    refusals: int = 0
    errors: int = 0  # in a row
    backoff_until: float = 0.0
    waits_for: Sequence[str] = ()  # the plugins whose hints can wake it
    gated: bool = False  # it is unschedulable because a plugin keeps it out, not because one refused it
    skips_backoff: Sequence[str] = ()  # those among them that said Pending
    woken: Literal["", "updated", "activated"] = ""  # while in flight
    item: _Item | None = None  # any other item of this entry in a heap is stale
    timer: Timer | None = None
    equivalence: Hashable | None = None  # the class that it waits in


class Queue:
    def __init__(self, scope: Scope, first_backoff: float, max_backoff: float) -> None:
        self._scope = scope
        self._first_backoff, self._max_backoff = first_backoff, max_backoff
        self.entries: dict[str, Entry] = {}  # by uid, until the pod is seen bound or gone
        self.ready = scope.signal()
        self._active: list[_Item] = []
        self._backoff: list[_Item] = []
        self._unschedulable: dict[Entry, float] = {}  # since when, oldest first
        self._waiting_for: dict[tuple[Policy, str], dict[Entry, None]] = {}  # by profile and plugin
        self._classes: dict[Hashable, list[Entry]] = {}  # each in order of arrival
        self._flush: Timer | None = None
        self._order = itertools.count()
        self._changes: deque[Change] = deque()  # kept while an attempt that waits may need them
        self._changes_dropped = self.changes_seen = 0
        self._recording_for: dict[Entry, int] = {}
        self._gathered: list[tuple[Change, Callable[[PodInfo], bool] | None]] | None = None

    def add(self, pod: PodInfo, policy: Policy) -> None:
        entry = self.entries[pod.uid] = Entry(pod, policy, arrival=next(self._order))
        self._enqueue(entry, at_once=True)

    def update(self, entry: Entry, pod: PodInfo, *, matters: bool) -> None:
        entry.pod = pod
        if matters:
            self.leave_class(entry)
        if matters and not self._defer_if_in_flight(entry, "updated") and entry.place != "error backoff":
            self._enqueue(entry, at_once=entry.place == "active")

    def remove(self, uid: str) -> Entry | None:
        if entry := self.entries.pop(uid, None):
            self.leave_class(entry)
            self._move(entry, "gone")
        return entry

    def activate(self, uid: str, failures: int = 0) -> None:
        """Try the pod again now or, if the reason for asking has failed that many times before, after a backoff."""
        if (entry := self.entries.get(uid)) and not self._defer_if_in_flight(entry, "activated"):
            if failures:
                self._retry_later(entry, failures)
            else:
                self._enqueue(entry, at_once=True)

    def wake(self, uid: str) -> None:
        """Requeue one pod, as if a queueing hint had asked for it."""
        if (entry := self.entries.get(uid)) is None:
            return
        if entry.place == "unschedulable":
            self._enqueue(entry)
        elif entry in self._recording_for:
            self._defer_if_in_flight(entry, "updated")

    def _defer_if_in_flight(self, entry: Entry, why: Literal["updated", "activated"]) -> bool:
        """A pod has one attempt at a time. What would have queued it takes effect if that attempt fails."""
        if entry.place == "in flight" and entry.woken != "activated":
            entry.woken = why
        return entry.place == "in flight"

    def pop(self) -> Entry | None:
        """If no pod is active, one in backoff is taken early, unless it is backing off from an error."""
        if self._backoff:
            now = self._scope.now()
            while (entry := _head(self._backoff)) and entry.backoff_until <= now:
                self._push(entry, "active")
        if entry := _head(self._active) or _head(self._backoff):
            self._move(entry, "in flight")
            entry.woken = ""
        return entry

    def record_changes_for(self, entry: Entry) -> None:
        """The attempt is about to wait. If it then fails, the hints are run on the changes that came meanwhile."""
        self._recording_for[entry] = self._changes_dropped + len(self._changes)

    def stop_recording_for(self, entry: Entry) -> None:
        if self._recording_for.pop(entry, None) is not None:
            needed = next(iter(self._recording_for.values()), self._changes_dropped + len(self._changes))
            while self._changes_dropped < needed:
                self._changes.popleft()
                self._changes_dropped += 1

    def requeue(self, entry: Entry, refused_by: Mapping[str, bool], equivalence: Hashable | None = None) -> None:
        """After a failed attempt. `refused_by` says of each plugin whether it said Pending; none means an error."""
        if entry.equivalence not in (None, equivalence):
            self._dissolve_class(entry)
        missed: list[Change] = []
        if entry in self._recording_for:
            missed = list(itertools.islice(self._changes, self._recording_for[entry] - self._changes_dropped, None))
        # In a long queue some pods wait untried and keep their places, so one that is tried again keeps its own too.
        if not entry.refusals or not (self._classes or len(self.entries) > LONG_QUEUE):
            entry.arrival = next(self._order)
        entry.errors = 0 if refused_by else entry.errors + 1
        entry.refusals += bool(refused_by)
        entry.skips_backoff = [plugin for plugin, pending in refused_by.items() if pending]
        entry.backoff_until = self._deadline(entry.errors or entry.refusals)
        helped = [each for each in refused_by if any(entry.policy.helps(each, entry.pod, one) for one in missed)]
        if entry.woken == "activated":
            self._enqueue(entry, at_once=True)
        elif not refused_by:
            self._retry_later(entry, entry.errors)
        elif helped or entry.woken:
            self._enqueue(entry, at_once=any(plugin in entry.skips_backoff for plugin in helped))
        else:
            self._mark_unschedulable(entry, list(refused_by), hinted=not self._joins_class(entry, equivalence))

    def _joins_class(self, entry: Entry, equivalence: Hashable | None) -> bool:
        """True if it now waits behind another pod, and so needs no hints of its own."""
        if equivalence is None or (len(self._unschedulable) < LONG_QUEUE and equivalence not in self._classes):
            return False
        members = self._classes.setdefault(equivalence, [])
        if entry.equivalence is None:
            entry.equivalence = equivalence
            bisect.insort(members, entry, key=lambda member: member.arrival)
        return members[0] is not entry

    def leave_class(self, entry: Entry) -> None:
        """It was placed, changed or deleted. If it was the first of its class, the next one gets a try."""
        if (members := self._classes.get(entry.equivalence)) is None:
            return
        was_first = members[0] is entry
        members.remove(entry)
        if not members:
            del self._classes[entry.equivalence]
        elif was_first:
            self._try_in_place_of(entry, members[0])
        entry.equivalence = None

    def _dissolve_class(self, entry: Entry) -> None:
        for member in self._classes.pop(entry.equivalence):
            member.equivalence = None
            self._try_in_place_of(entry, member)

    def _try_in_place_of(self, tried: Entry, waiting: Entry) -> None:
        """It takes over the backoff that it would have if it had been tried each time too."""
        if waiting.place == "unschedulable":
            waiting.refusals, waiting.backoff_until = tried.refusals, tried.backoff_until
            self._enqueue(waiting)

    def notify(self, change: Change, only: Callable[[PodInfo], bool] | None = None) -> None:
        """Ask the plugins that refused each unschedulable pod whether this change may help it."""
        self.changes_seen += 1
        if self._recording_for:
            self._changes.append(change)
        if self._unschedulable and self._gathered is not None:
            self._gathered.append((change, only))
        elif self._unschedulable:
            self._ask_hints(change, only)

    def catch_up(self) -> bool:
        """Run the queueing hints now, and from now on only in this call. True if some pod is then due.

        For a simulation, where asking each of thousands of pods about each of thousands of changes would take longest.
        """
        gathered, self._gathered = self._gathered or [], []
        for (policy, plugin), waiting in list(self._waiting_for.items()):
            if waiting and sum(policy.listens(plugin, change) for change, _ in gathered) > HINTS_PER_ATTEMPT:
                for entry in list(waiting):
                    self._enqueue(entry)
        for change, only in gathered if self._unschedulable else ():
            self._ask_hints(change, only)
        return bool(_head(self._active) or _head(self._backoff))

    def _ask_hints(self, change: Change, only: Callable[[PodInfo], bool] | None) -> None:
        for (policy, plugin), waiting in list(self._waiting_for.items()):
            if waiting and policy.listens(plugin, change):
                for entry in list(waiting):
                    if (only is None or only(entry.pod)) and policy.helps(plugin, entry.pod, change):
                        self._enqueue(entry, at_once=plugin in entry.skips_backoff)

    def _deadline(self, failures: int) -> float:
        delay = min(self._first_backoff * 2.0 ** min(failures - 1, 63), self._max_backoff)
        return math.floor(self._scope.now() + delay) + 1

    def _enqueue(self, entry: Entry, *, at_once: bool = False) -> None:
        if gate := entry.policy.gate(entry.pod):
            self._mark_unschedulable(entry, [gate], gated=True)
        else:
            self._push(entry, "active" if at_once or entry.backoff_until <= self._scope.now() else "backoff")

    def _push(self, entry: Entry, place: Literal["active", "backoff"]) -> None:
        self._move(entry, place)
        key = entry.policy.sort_key(entry.pod), entry.arrival
        entry.item = (key if place == "active" else (entry.backoff_until, key), next(self._order), entry)
        heapq.heappush(self._active if place == "active" else self._backoff, entry.item)
        self.ready.set()

    def _retry_later(self, entry: Entry, failures: int) -> None:
        self._move(entry, "error backoff")
        kind: TimerKind = "retry" if failures <= QUICK_RETRIES else "deadline"
        entry.timer = self._scope.call_at(
            self._deadline(failures), lambda: self._enqueue(entry, at_once=True), kind, f"scheduling of {entry.pod}"
        )

    def _mark_unschedulable(
        self, entry: Entry, plugins: Sequence[str], *, gated: bool = False, hinted: bool = True
    ) -> None:
        self._move(entry, "unschedulable")
        entry.gated = gated
        entry.waits_for, self._unschedulable[entry] = plugins, self._scope.now()
        for plugin in plugins if hinted else ():
            self._waiting_for.setdefault((entry.policy, plugin), {})[entry] = None
        self._plan_flush()

    def _move(self, entry: Entry, place: Place) -> None:
        if entry.place == "unschedulable":
            del self._unschedulable[entry]
            for plugin in entry.waits_for:
                self._waiting_for.get((entry.policy, plugin), {}).pop(entry, None)
            if not self._unschedulable and self._flush:
                self._flush.cancel()
        elif entry.place == "in flight":
            self.stop_recording_for(entry)
        elif entry.timer:
            entry.timer.cancel()
        entry.place, entry.item, entry.timer = place, None, None

    def _plan_flush(self) -> None:
        if self._unschedulable and self._gathered is None and not (self._flush and self._flush.pending):
            overdue = next(iter(self._unschedulable.values())) + MAX_UNSCHEDULABLE_SECONDS
            when = (overdue // FLUSH_SECONDS + 1) * FLUSH_SECONDS
            self._flush = self._scope.call_at(when, self._flush_overdue, "periodic", "unschedulable pods")

    def _flush_overdue(self) -> None:
        """A safety net, for a change that no hint covers."""
        limit = self._scope.now() - MAX_UNSCHEDULABLE_SECONDS
        for entry, _ in list(itertools.takewhile(lambda each: each[1] < limit, self._unschedulable.items())):
            self._enqueue(entry)
        if self._flush:
            self._flush.cancel()
        self._plan_flush()


def _head(heap: list[_Item]) -> Entry | None:
    while heap and heap[0][2].item is not heap[0]:
        heapq.heappop(heap)
    return heap[0][2] if heap else None
