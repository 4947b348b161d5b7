"""events.k8s.io/v1 Event: the core Event under other field names, with stricter rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.api.resource import Resource
from kubette.api.resources import EVENTS
from kubette.kinds.core import event as core
from kubette.kinds.printing import text_at
from kubette.registry import metadata
from kubette.registry.strategy import Cells

_STORED_NAMES = {
    "regarding": "involvedObject",
    "note": "message",
    "reportingController": "reportingComponent",
    "deprecatedSource": "source",
    "deprecatedFirstTimestamp": "firstTimestamp",
    "deprecatedLastTimestamp": "lastTimestamp",
    "deprecatedCount": "count",
}
_SERVED_NAMES = {stored: served for served, stored in _STORED_NAMES.items()}
_IMMUTABLE = (
    *("involvedObject", "reason", "message", "source", "firstTimestamp", "lastTimestamp", "count", "type"),
    *("eventTime", "action", "related", "reportingComponent", "reportingInstance"),
)


class EventStrategy(core.EventStrategy):
    metadata_checked_last = False
    converts = True
    standard_finalizers = True
    selectable_fields = {
        **{f"regarding.{key}": text_at("regarding", key) for key in core.REFERENCE_FIELDS},
        **{key: text_at(key) for key in ("reason", "reportingController", "type")},
    }

    def __init__(self, resource: Resource[Any]) -> None:
        super().__init__(resource)
        self.collection = EVENTS.qualified_name

    async def to_storage(self, obj: Obj) -> Obj:
        return _stored(obj)

    async def from_storage(self, objects: Sequence[Obj]) -> Sequence[Obj]:
        return [self._served(obj) for obj in objects]

    def _served(self, stored: Obj) -> Obj:
        event = {key: value for key, value in _renamed(stored, _SERVED_NAMES).items() if value != ""}
        if "series" in event:
            event["series"] = {"count": 0, **event["series"]}
        return event | self.header

    def validate(self, obj: Obj, old: Obj | None) -> Iterator[FieldError]:
        """As upstream, errors name the fields of the stored form."""
        event = _stored(obj)
        yield from core.validate_event(event, "reportingController")
        if "series" in event and (old is None or obj["series"] != old.get("series")):
            if event["series"].get("count", 0) < 2:
                yield FieldError.invalid("series.count", "", "should be at least 2")
            if event["series"]["lastObservedTime"] is None:
                yield FieldError.required("series.lastObservedTime")
        yield from _validate_new(event) if old is None else _validate_changes(event, _stored(old))

    def cells(self, obj: Obj, now: float) -> Cells:
        return super().cells(_stored(obj), now)


def _validate_new(event: Obj) -> Iterator[FieldError]:
    yield from metadata.validate_new(event["metadata"], names.dns_subdomain, namespaced=True)
    if event["eventTime"] is None:
        yield FieldError.required("eventTime")
    if event.get("type") not in ("Normal", "Warning"):
        yield FieldError.invalid("type", "", f"has invalid value: {event.get('type', '')}")
    for key in ("firstTimestamp", "lastTimestamp", "count", "source"):
        if event.get(key):
            yield FieldError.invalid(key, "", "needs to be unset")


def _validate_changes(event: Obj, old: Obj) -> Iterator[FieldError]:
    for key in _IMMUTABLE:
        if event.get(key) != old.get(key):
            shown = event.get(key, "" if type(old.get(key)) is str else None)
            yield FieldError.immutable("reportingController" if key == "reportingComponent" else key, shown)


def _renamed(event: Obj, new_names: Mapping[str, str]) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in event.items()}


def _stored(served: Obj) -> Obj:
    event = _renamed(served, _STORED_NAMES)
    event["apiVersion"] = EVENTS.api_version
    event.setdefault("reportingComponent", "")
    event.setdefault("reportingInstance", "")
    if "series" in event and not event["series"]["count"]:
        event["series"] = {"lastObservedTime": event["series"]["lastObservedTime"]}
    return event
