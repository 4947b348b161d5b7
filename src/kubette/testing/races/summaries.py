"""Says in a few words what a write changed, such as "phase=Running, Ready=True"."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from kubette.api.objects import EMPTY, Obj, is_terminating
from kubette.store import Change

MAX_FIELDS, MAX_VALUE_LENGTH = 4, 40
_BOOKKEEPING = ("resourceVersion", "managedFields", "generation", "observedGeneration")


def summarize(change: Change) -> str:
    old, new = change.previous, change.object
    if change.type == "DELETED":
        return "gone"
    if old is None or change.collection == "secrets":
        return ""
    if is_terminating(new) and not is_terminating(old):
        return "terminating"
    fields = list(_differences(old, new))
    if change.collection == "pods":  # these say more than the addresses and containers that change with them
        fields = [field for field in fields if field.startswith(("phase=", "Ready=", "nodeName="))] or fields
    return ", ".join(fields[:MAX_FIELDS]) + ", ..." * (len(fields) > MAX_FIELDS)


def _differences(old: Obj, new: Obj) -> Iterator[str]:
    for name in dict.fromkeys((*new, *old)):
        before, after = _plain(name, old.get(name)), _plain(name, new.get(name))
        if before == after or name in _BOOKKEEPING:
            continue
        if isinstance(before or after, Mapping) and isinstance(after or before, Mapping):
            yield from _differences(before or EMPTY, after or EMPTY)
        elif after is None:
            yield f"no {name}"
        else:
            is_short = len(text := str(after)) <= MAX_VALUE_LENGTH and text.isprintable()
            yield f"{name}={text}" if is_short else name


def _plain(name: str, value: Any) -> Any:
    if name == "claimRef" and isinstance(value, Mapping):
        return value.get("name")
    if isinstance(value, list) and all(isinstance(each, Mapping) for each in value):
        if name == "conditions":
            return {str(each.get("type")): each.get("status") for each in value}
        if name == "ownerReferences":
            return [each["name"] for each in value]
    return value
