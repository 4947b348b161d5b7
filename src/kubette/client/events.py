"""Records Events in the background. Repeats are counted, similar ones combined, and a noisy object throttled."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from kubette.api.client import Client
from kubette.api.errors import ApiError, NotFound
from kubette.api.objects import Obj
from kubette.api.resources import EVENTS
from kubette.api.times import timestamp
from kubette.tasks import Clock, Scope
from kubette.telemetry.logs import Logger, Ref

REMEMBERED = 4096
BURST, REFILL_SECONDS = 25, 300  # for each object and event type
MAX_SIMILAR, SIMILAR_SECONDS = 10, 600  # that many messages for one reason, with no longer pause, become one Event
MAX_WRITERS = 32  # durable writes wait for a commit, so many must be in flight to share one
MAX_BACKLOG = 50_000  # objects

log = Logger("events")
# Events are listed by name, so the recorders of one cluster take theirs from one rising sequence.
_last_stamps: WeakKeyDictionary[Clock, int] = WeakKeyDictionary()


@dataclass(slots=True)
class _Series:
    """One Event object, and how far the server's copy is behind."""

    event: dict[str, Any]
    count: int = 0
    last_seen: str = ""
    created: bool = False
    queued: bool = False


def reference_to(obj: Obj, field_path: str = "") -> dict[str, str]:
    metadata = obj["metadata"]
    reference = {"kind": obj["kind"], "apiVersion": obj["apiVersion"]}
    for key in ("namespace", "name", "uid", "resourceVersion"):
        if key in metadata:
            reference[key] = metadata[key]
    if field_path:
        reference["fieldPath"] = field_path
    return reference


class EventRecorder:
    def __init__(self, client: Client, scope: Scope, component: str, *, enabled: bool = True) -> None:
        self._client, self._scope, self._component, self._enabled = client, scope, component, enabled
        self._series: dict[tuple[str, ...], _Series] = {}
        self._allowances: dict[tuple[str, str], tuple[float, float]] = {}
        self._similar: dict[tuple[str, ...], tuple[tuple[str, ...], float]] = {}  # recent messages, and the last time
        # One object's events are written one after another, so that they are stored in order.
        self._unwritten: dict[str, deque[_Series]] = {}  # by object
        self._backlog: deque[str] = deque()  # the objects that no writer has taken
        self._writers = 0
        self._writer_starting = False
        self._random = scope.random(f"events/{component}")

    def normal(self, obj: Obj, reason: str, message: str, **details: Any) -> None:
        self.record(obj, "Normal", reason, message, **details)

    def warning(self, obj: Obj, reason: str, message: str, **details: Any) -> None:
        self.record(obj, "Warning", reason, message, **details)

    def record(
        self,
        obj: Obj,
        event_type: str,
        reason: str,
        message: str,
        *,
        field_path: str = "",
        host: str = "",
        action: str = "",
        related: Obj | None = None,
    ) -> None:
        if not self._enabled:
            return
        metadata, now = obj["metadata"], self._scope.now()
        subject = metadata.get("uid") or metadata["name"]
        key: tuple[str, ...] = (subject, field_path, event_type, reason, message)
        # Events with an action are those of events.k8s.io, whose recorder combines none.
        if not action and self._is_one_of_many(similar := (subject, event_type, reason), message, now):
            key, message = similar, f"(combined from similar events): {message}"
        if (series := self._series.pop(key, None)) is None:
            event = {
                "kind": "Event",
                "apiVersion": "v1",
                "metadata": {"name": self._name_for(obj, now), "namespace": metadata.get("namespace", "default")},
                "involvedObject": reference_to(obj, field_path),
                "reason": reason,
                "message": message,
                "source": {"component": self._component, "host": host} if host else {"component": self._component},
                "firstTimestamp": timestamp(now),
                "type": event_type,
                "reportingComponent": self._component,
                "reportingInstance": host,
            }
            if action:
                event["action"] = action
            if related:
                event["related"] = reference_to(related)
            series = _Series(event)
        _remember(self._series, key, series)
        series.count, series.last_seen = series.count + 1, timestamp(now)
        series.event["message"] = message
        if self._allowed((subject, event_type), now) and not series.queued and len(self._backlog) < MAX_BACKLOG:
            series.queued = True
            if subject not in self._unwritten:
                self._backlog.append(subject)
            self._unwritten.setdefault(subject, deque()).append(series)
            self._add_writer()

    def _name_for(self, obj: Obj, now: float) -> str:
        # Under a frozen clock, only the random part keeps the names of two processes apart.
        clock, stamp = self._scope.clock, int(now * 1000) * 1_000_000 + self._random.getrandbits(19)
        stamp = _last_stamps[clock] = max(_last_stamps.get(clock, 0) + 1, stamp)
        return f"{obj['metadata']['name'][:236]}.{stamp:x}"

    def _is_one_of_many(self, key: tuple[str, ...], message: str, now: float) -> bool:
        messages, last = self._similar.pop(key, ((), now))
        if now - last > SIMILAR_SECONDS:
            messages = ()
        if message not in messages:
            messages += (message,)
        _remember(self._similar, key, (messages[1 - MAX_SIMILAR :], now))
        return len(messages) >= MAX_SIMILAR

    def _allowed(self, key: tuple[str, str], now: float) -> bool:
        allowance, since = self._allowances.pop(key, (BURST, now))
        allowance = min(BURST, allowance + (now - since) / REFILL_SECONDS)
        _remember(self._allowances, key, (allowance - 1 if allowance >= 1 else allowance, now))
        return allowance >= 1

    def _add_writer(self) -> None:
        if self._backlog and not self._writer_starting and self._writers < MAX_WRITERS:
            self._writers += 1
            self._writer_starting = True
            self._scope.spawn(self._drain(), f"events of {self._component}")

    async def _drain(self) -> None:
        self._writer_starting = False
        try:
            while self._backlog:
                subject = self._backlog.popleft()
                self._add_writer()
                try:
                    await self._write_all(self._unwritten[subject])
                finally:
                    del self._unwritten[subject]
        finally:
            self._writers -= 1

    async def _write_all(self, unwritten: deque[_Series]) -> None:
        while unwritten:
            series = unwritten.popleft()
            count = series.count
            try:
                await self._write(series)
            except ApiError as error:
                log.info(3, "Event was not recorded", event=Ref(series.event), err=error.message)
            if series.count == count:
                series.queued = False
            else:
                unwritten.append(series)

    async def _write(self, series: _Series) -> None:
        progress = {"count": series.count, "lastTimestamp": series.last_seen, "message": series.event["message"]}
        if series.created:
            metadata = series.event["metadata"]
            try:
                await self._client.patch(EVENTS, metadata["namespace"], metadata["name"], progress)
                return
            except NotFound:
                pass  # it expired, so make it again
        await self._client.create(EVENTS, series.event | progress)
        series.created = True


def _remember(cache: dict[Any, Any], key: object, value: object) -> None:
    cache[key] = value
    if len(cache) > REMEMBERED + REMEMBERED // 4:
        for oldest in list(cache)[: REMEMBERED // 4]:
            del cache[oldest]
