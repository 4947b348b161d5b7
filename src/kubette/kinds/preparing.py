"""Steps that several kinds take to prepare an object for storage."""

from collections.abc import Sequence
from typing import Any

from kubette.api.objects import Obj
from kubette.registry.strategy import Draft


def keep_metadata(obj: Draft, old: Obj) -> None:
    """For a status subresource that changes nothing else."""
    for key in ("labels", "annotations", "finalizers", "ownerReferences", "deletionTimestamp"):
        if key in old["metadata"]:
            obj["metadata"][key] = old["metadata"][key]
        else:
            obj["metadata"].pop(key, None)


def without(value: Any, path: Sequence[str], *keys: str) -> Any:
    """A copy without these keys in what is at the path. A list on the way stands for each of its items."""
    if type(value) is list:
        return [without(item, path, *keys) for item in value]
    if not path:
        return {key: item for key, item in value.items() if key not in keys}
    return {**value, path[0]: without(value[path[0]], path[1:], *keys)} if value.get(path[0]) else value
