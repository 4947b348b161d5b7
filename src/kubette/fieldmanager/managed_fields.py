"""Keeps `metadata.managedFields`: who last set each field."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from kubette.api.objects import Obj, dig
from kubette.api.schema import Schema
from kubette.fieldmanager import fieldsets
from kubette.fieldmanager.compare import Keyless, compare_objects
from kubette.fieldmanager.fieldsets import FieldSet
from kubette.registry.call import Call
from kubette.registry.decoding import zero_of
from kubette.registry.strategy import Draft

MAX_UPDATERS = 10
ANCIENT = "ancient-changes"


def entry_for(call: Call, operation: str, fields: FieldSet, manager: str | None = None) -> dict[str, Any]:
    entry = {
        "manager": manager or call.manager or "unknown",
        "operation": operation,
        "apiVersion": call.strategy.resource.api_version,
        "time": call.now(),
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    }
    if call.request.subresource:
        entry["subresource"] = call.request.subresource
        if entry["subresource"] == "scale":
            del entry["time"]  # upstream loses it on the way from the Scale to its parent
    return entry


def identity(entry: Obj) -> tuple[str, str, str, str]:
    """An applier is the same in every version; an updater is not."""
    operation = entry["operation"]
    version = "" if operation == "Apply" else entry["apiVersion"]
    return entry.get("manager", ""), operation, entry.get("subresource", ""), version


def trackable(call: Call, fields: FieldSet) -> FieldSet:
    part = call.strategy.subresources.get(call.request.subresource) or call.strategy.subresources[""]
    if part.only:
        return fieldsets.only_subtrees(fields, part.only)
    return fieldsets.without_subtrees(fields, part.untracked)


def track_update(call: Call, obj: Draft, old: Obj | None, document: Any = None) -> None:
    """Give the caller the fields that this write changes. `document` is the object before decoding."""
    if call.request.user.name in call.registry.trusted_users:
        return
    entries = _starting_entries(call, obj, old, document)
    # An object that has lost its owners stays untracked until somebody applies.
    if entries or old is None:
        try:
            changed, removed = compare_objects(call.strategy.schema, old or call.strategy.blank, obj)
        except Keyless:  # upstream then stores the object with no owners at all
            entries, changed, removed = (), fieldsets.LEAF, fieldsets.LEAF
        changed, removed = trackable(call, changed), trackable(call, removed)
        if entries:
            entries = without_fields(entries, fieldsets.union(changed, removed))
        if changed:
            entries = _with_update(entries, entry_for(call, "Update", changed))
    if entries:
        obj["metadata"]["managedFields"] = entries
    else:
        obj["metadata"].pop("managedFields", None)


def track_unstored(call: Call, schema: Schema, obj: Draft) -> None:
    """For a body of another kind that is only echoed, such as a TokenRequest."""
    changed, _ = compare_objects(schema, zero_of(schema), obj)
    obj["metadata"]["managedFields"] = [{**entry_for(call, "Update", changed), "apiVersion": obj["apiVersion"]}]


def _starting_entries(call: Call, obj: Obj, old: Obj | None, document: Any) -> Sequence[Obj]:
    stored: Sequence[Obj] = old["metadata"].get("managedFields", ()) if old else ()
    given: Sequence[Obj] | None = obj["metadata"].get("managedFields")
    if given is stored or call.request.subresource:
        return stored
    if given is None:
        return () if dig(document, "metadata", "managedFields") == [] else stored
    if given == [{}]:
        return ()
    return given if all(map(_is_valid, given)) else stored


def _is_valid(entry: Obj) -> bool:
    return (
        entry.get("operation") in ("Apply", "Update")
        and "apiVersion" in entry
        and entry.get("fieldsType") == "FieldsV1"
        and fieldsets.is_well_formed(entry.get("fieldsV1", {}))
    )


def without_fields(entries: Sequence[Obj], fields: FieldSet) -> Sequence[Obj]:
    """Returns `entries` itself if none of them owns any of the fields."""
    remaining = [fieldsets.difference(entry.get("fieldsV1", fieldsets.LEAF), fields) for entry in entries]
    if all(rest and rest is entry["fieldsV1"] for entry, rest in zip(entries, remaining, strict=True)):
        return entries
    return [
        entry if rest is entry["fieldsV1"] else {**entry, "fieldsV1": rest}
        for entry, rest in zip(entries, remaining, strict=True)
        if rest
    ]


def _with_update(entries: Sequence[Obj], update: dict[str, Any]) -> list[Obj]:
    if not entries:
        return [update]
    others = []
    for entry in entries:
        if identity(entry) == identity(update):
            update["fieldsV1"] = fieldsets.union(entry["fieldsV1"], update["fieldsV1"])
        else:
            others.append(entry)
    return _capped(in_order([*others, update]))


def in_order(entries: Iterable[Obj]) -> list[Obj]:
    def rank(entry: Obj) -> tuple[str, ...]:
        return (
            entry["operation"],
            entry.get("time", ""),
            entry.get("manager", ""),
            entry["apiVersion"],
            *identity(entry),
        )

    return sorted(entries, key=rank)


def _capped(entries: list[Obj]) -> list[Obj]:
    """The oldest updaters of a version merge into one, so that the list stays short."""
    if len(entries) <= MAX_UPDATERS:
        return entries
    excess = sum(entry["operation"] == "Update" for entry in entries) - MAX_UPDATERS
    result: list[Obj] = []
    oldest: dict[str, int] = {}
    for entry in entries:
        place = oldest.setdefault(entry["apiVersion"], len(result)) if entry["operation"] == "Update" else len(result)
        if place == len(result) or excess <= 0:
            result.append(entry)
            continue
        merged = {
            **entry,
            "manager": ANCIENT,
            "fieldsV1": fieldsets.union(result[place]["fieldsV1"], entry["fieldsV1"]),
        }
        merged.pop("subresource", None)
        result[place], excess = merged, excess - 1
    return in_order(result)


def same_owners(left: Sequence[Obj] | None, right: Sequence[Obj] | None) -> bool:
    if not left or not right or len(left) != len(right):
        return False
    first, second = ({(identity(e), e["apiVersion"]): e.get("fieldsV1") for e in entries} for entries in (left, right))
    return first == second
