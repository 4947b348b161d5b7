"""Reading and changing objects: JSON-shaped dicts that are shared, and so never mutated."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

import msgspec

from kubette.api.types import OwnerReference

Obj = Mapping[str, Any]
Key = tuple[str, str]  # namespace ("" if cluster-scoped) and name
T = TypeVar("T", bound=Obj)
V = TypeVar("V")
EMPTY: Obj = {}
MAX_ANNOTATION_BYTES = 256 << 10  # of all the keys and values of one object


def name_of(obj: Obj) -> str:
    name: str = obj["metadata"].get("name", "")
    return name


def namespace_of(obj: Obj) -> str:
    namespace: str = obj["metadata"].get("namespace", "")
    return namespace


def key_of(obj: Obj) -> Key:
    metadata = obj["metadata"]
    return metadata.get("namespace", ""), metadata["name"]


def key_text(key: Key) -> str:
    return f"{key[0]}/{key[1]}" if key[0] else key[1]


def uid_of(obj: Obj) -> str:
    uid: str = obj["metadata"].get("uid", "")
    return uid


def revision_of(obj: Obj) -> int:
    return int(obj["metadata"].get("resourceVersion") or 0)


def labels_of(obj: Obj) -> Mapping[str, str]:
    labels: Mapping[str, str] = obj["metadata"].get("labels", EMPTY)
    return labels


def annotations_of(obj: Obj) -> Mapping[str, str]:
    annotations: Mapping[str, str] = obj["metadata"].get("annotations", EMPTY)
    return annotations


def finalizers_of(obj: Obj) -> Sequence[str]:
    finalizers: Sequence[str] = obj["metadata"].get("finalizers", ())
    return finalizers


def is_terminating(obj: Obj) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def controller_of(obj: Obj) -> OwnerReference | None:
    owners: Sequence[OwnerReference] = obj["metadata"].get("ownerReferences", ())
    for owner in owners:
        if owner.get("controller"):
            return owner
    return None


def controller_reference(owner: Obj) -> OwnerReference:
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": name_of(owner),
        "uid": uid_of(owner),
        "controller": True,
        "blockOwnerDeletion": True,
    }


def newest(objects: Iterable[T]) -> T | None:
    """Of those created in the same second, the first by name."""
    return max(
        sorted(objects, key=name_of), key=lambda obj: obj["metadata"].get("creationTimestamp") or "", default=None
    )


def dig(obj: Obj | None, *path: str) -> Any:
    """The value at the path, or None if any step is absent."""
    value: Any = obj
    for step in path:
        if value is None:
            return None
        value = value.get(step)
    return value


def with_value(obj: T, path: Sequence[str], value: Any) -> T:
    """A copy with `value` at the path, sharing everything off the path. None removes the key."""
    head = path[0]
    if len(path) > 1:
        if value is None and head not in obj:
            return obj
        value = with_value(obj.get(head) or EMPTY, path[1:], value)
    changed = {**obj, head: value}
    if value is None:
        del changed[head]
    return cast(T, changed)


def with_metadata(obj: T, **values: Any) -> T:
    """A copy with these metadata fields set. None removes one."""
    metadata = {**obj["metadata"], **values}
    for key, value in values.items():
        if value is None:
            del metadata[key]
    return cast(T, {**obj, "metadata": metadata})


def condition_of(obj: Obj, condition_type: str) -> Obj | None:
    conditions: Iterable[Obj] = obj.get("status", EMPTY).get("conditions") or ()
    for condition in conditions:
        if condition.get("type") == condition_type:
            return condition
    return None


def has_condition(obj: Obj, condition_type: str) -> bool:
    """Whether the condition is there and "True"."""
    condition = condition_of(obj, condition_type)
    return condition is not None and condition.get("status") == "True"


def with_condition(conditions: Iterable[T] | None, condition: T, now: str) -> list[T]:
    """The conditions with this one replaced or appended. lastTransitionTime moves only with the status."""
    result = list(conditions or ())
    for index, old in enumerate(result):
        if old["type"] == condition["type"]:
            since = old.get("lastTransitionTime") if old["status"] == condition["status"] else None
            result[index] = cast(T, {**condition, "lastTransitionTime": since or now})
            return result
    return [*result, cast(T, {**condition, "lastTransitionTime": now})]


def deep_copy(value: V) -> V:
    """For values that cross the public API. A JSON round trip is several times faster than `copy.deepcopy`."""
    return cast(V, msgspec.json.decode(msgspec.json.encode(value)))
