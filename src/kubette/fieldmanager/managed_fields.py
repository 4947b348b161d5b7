"""Keeps `metadata.managedFields`: who last set each field."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kubette.api.objects import Obj, dig
from kubette.api.schema import Schema
from kubette.fieldmanager import fieldsets
from kubette.fieldmanager.compare import Keyless, compare_objects
from kubette.fieldmanager.fieldsets import FieldSet

MAX_UPDATERS = 10
ANCIENT = "ancient-changes"


class FieldManager(NamedTuple):
    """Who writes, when, and through which version and subresource of a kind."""

    name: str
    time: str
    subresource: str
    header: Obj  # kind and apiVersion
    schema: Schema
    blank: Obj  # what a new object is compared with, to find the fields that its creator set
    untracked: Sequence[Sequence[str]] = ()  # the fields that it never owns
    only: Sequence[Sequence[str]] = ()  # if given, the only fields that it can own

    def entry(self, operation: str, fields: FieldSet) -> dict[str, Any]:
        entry = {
            "manager": self.name or "unknown",
            "operation": operation,
            "apiVersion": self.header["apiVersion"],
            "time": self.time,
            "fieldsType": "FieldsV1",
            "fieldsV1": fields,
        }
        if self.subresource:
            entry["subresource"] = self.subresource
        if self.subresource == "scale":
            del entry["time"]  # upstream loses it on the way from the Scale to its parent
        return entry

    def trackable(self, fields: FieldSet) -> FieldSet:
        return (
            fieldsets.only_subtrees(fields, self.only)
            if self.only
            else fieldsets.without_subtrees(fields, self.untracked)
        )


def identity(entry: Obj) -> tuple[str, str, str, str]:
    """An applier is the same in every version; an updater is not."""
    operation = entry["operation"]
    version = "" if operation == "Apply" else entry["apiVersion"]
    return entry.get("manager", ""), operation, entry.get("subresource", ""), version


def track_update(manager: FieldManager, obj: dict[str, Any], old: Obj | None, document: Any = None) -> None:
    """Give the manager the fields that this write changes. `document` is the object before decoding."""
    entries = _starting_entries(manager, obj, old, document)
    # An object that has lost its owners stays untracked until somebody applies.
    if entries or old is None:
        try:
            changed, removed = compare_objects(manager.schema, old or manager.blank, obj)
        except Keyless:  # upstream then stores the object with no owners at all
            entries, changed, removed = (), fieldsets.LEAF, fieldsets.LEAF
        changed, removed = manager.trackable(changed), manager.trackable(removed)
        if entries:
            entries = without_fields(entries, fieldsets.union(changed, removed))
        if changed:
            entries = _with_update(entries, manager.entry("Update", changed))
    if entries:
        obj["metadata"]["managedFields"] = entries
    else:
        obj["metadata"].pop("managedFields", None)


def _starting_entries(manager: FieldManager, obj: Obj, old: Obj | None, document: Any) -> Sequence[Obj]:
    stored: Sequence[Obj] = old["metadata"].get("managedFields", ()) if old else ()
    given: Sequence[Obj] | None = obj["metadata"].get("managedFields")
    if given is stored or manager.subresource:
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
