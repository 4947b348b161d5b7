"""core/v1 Event, which is also the stored form of events.k8s.io's."""

from collections.abc import Iterable, Iterator

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.kinds.printing import text_at
from kubette.registry import checks
from kubette.registry.strategy import Cells, Strategy, since

REFERENCE_FIELDS = ("kind", "namespace", "name", "uid", "apiVersion", "resourceVersion", "fieldPath")
_MAX_LENGTHS = {"reportingInstance": 128, "action": 128, "reason": 128, "message": 1024}


def _source_of(event: Obj) -> str:
    return text_at("source", "component")(event) or event.get("reportingComponent", "")


class EventStrategy(Strategy):
    name_rule = staticmethod(names.path_segment)
    create_on_update = True
    standard_finalizers = False
    metadata_checked_last = True
    default_propagation = "Unsupported"
    selectable_fields = {
        **{f"involvedObject.{key}": text_at("involvedObject", key) for key in REFERENCE_FIELDS},
        **{key: text_at(key) for key in ("reason", "reportingComponent", "type")},
        "source": _source_of,
    }

    def validate(self, obj: Obj, old: Obj | None) -> Iterable[FieldError]:
        return validate_event(obj, "reportingComponent")

    def cells(self, obj: Obj, now: float) -> Cells:
        first_seen = obj.get("firstTimestamp") or obj.get("eventTime")
        last_seen, count = obj.get("lastTimestamp") or first_seen, obj.get("count", 1)
        if series := obj.get("series"):
            last_seen, count = series["lastObservedTime"], series.get("count", 0)
        subject = obj["involvedObject"]
        instance = text_at("source", "host")(obj) or obj.get("reportingInstance")
        return [
            since(last_seen, now),
            obj.get("type", ""),
            obj.get("reason", ""),
            subject.get("kind", "").lower() + (f"/{subject['name']}" if "name" in subject else ""),
            subject.get("fieldPath", ""),
            f"{_source_of(obj)}, {instance}" if instance else _source_of(obj),
            obj.get("message", "").strip(),
            since(first_seen, now),
            count,
            name_of(obj),
        ]


def validate_event(event: Obj, reporter_path: str) -> Iterator[FieldError]:
    """An event without an eventTime is of the old style, and most of its fields are not checked."""
    namespace, about = event["metadata"].get("namespace"), event["involvedObject"].get("namespace", "")
    if event["eventTime"] is None:
        misplaced = namespace != (about or "default")
    else:
        misplaced = not about and namespace not in ("default", "kube-system")
    if misplaced:
        yield FieldError.invalid("involvedObject.namespace", about, "does not match event.namespace")
    if event["eventTime"] is None:
        return
    if not (reporter := event["reportingComponent"]):
        yield FieldError.required(reporter_path)
    yield from checks.follows(names.qualified_name, reporter, reporter_path)
    for key, limit in _MAX_LENGTHS.items():
        if not (text := event.get(key, "")) and key != "message":
            yield FieldError.required(key)
        elif len(text.encode()) > limit:
            yield FieldError.invalid(key, "", f"can have at most {limit} characters")
