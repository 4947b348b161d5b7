"""Keeps `metadata.managedFields`: who last set each field.

Each entry names its fields as they are called in the API version that its manager wrote through. So to learn what a
write takes from a manager of another version, the old and the new object are both converted and compared there.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from kubette.api import errors
from kubette.api.objects import Obj, dig
from kubette.api.resource import split_api_version
from kubette.api.schema import Schema
from kubette.fieldmanager import fieldsets
from kubette.fieldmanager.compare import Unownable, compare_objects, fitted
from kubette.fieldmanager.fieldsets import FieldSet
from kubette.fieldmanager.merging import type_problems

MAX_UPDATERS = 10
ANCIENT = "ancient-changes"


class Versions(Protocol):
    """The other versions of a kind, and the earlier schemas of this one."""

    untracked_in_every_version: bool

    def schema_in(self, api_version: str) -> Schema | None:
        """None for a version that no longer exists, whose managers are forgotten."""

    async def convert(self, obj: Obj, api_version: str) -> Obj:
        """With no defaulting or pruning. The object may be incomplete."""

    def may_not_fit(self, obj: Obj) -> bool:
        """Whether this live object may have been written under another schema."""


class OneVersion:
    """The `Versions` of a kind that has only one."""

    untracked_in_every_version = True

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def schema_in(self, api_version: str) -> Schema | None:
        return self._schema

    async def convert(self, obj: Obj, api_version: str) -> Obj:
        return obj

    def may_not_fit(self, obj: Obj) -> bool:
        return False


class Changes(NamedTuple):
    changed: FieldSet  # added or modified
    removed: FieldSet


class FieldManager(NamedTuple):
    """Who writes, when, and through which version and subresource of a kind."""

    name: str
    time: str
    subresource: str
    header: Obj  # kind and apiVersion
    schema: Schema
    blank: Obj  # what a new object is compared with, to find the fields that its creator set
    versions: Versions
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
        return entry

    def trackable(self, fields: FieldSet) -> FieldSet:
        return (
            fieldsets.only_subtrees(fields, self.only)
            if self.only
            else fieldsets.without_subtrees(fields, self.untracked)
        )

    async def in_version(self, obj: Obj, api_version: str) -> tuple[Schema, Obj]:
        """Raises a 500 if the object cannot be converted, or does not fit that version's schema."""
        schema = self.versions.schema_in(api_version) or self.schema
        if obj.get("apiVersion", api_version) != api_version:
            obj = await self.versions.convert(obj, api_version)
            if problems := type_problems(schema, obj, duplicates=True):
                raise errors.unclassified(problems)
        return schema, obj

    async def current_entries(self, entries: Sequence[Obj], live: Obj) -> Sequence[Obj]:
        """Without those of versions that are gone, and with the others' fields fitted to today's schemas."""
        own, versions = self.header["apiVersion"], self.versions
        for entry in entries:
            if entry["apiVersion"] != own:
                entries = [each for each in entries if versions.schema_in(each["apiVersion"])]
                break
        if not versions.may_not_fit(live):
            return entries
        self.require_fit(live)
        wanted = dict.fromkeys(entry["apiVersion"] for entry in entries)
        schemas = {api_version: (await self.in_version(live, api_version))[0] for api_version in wanted}
        return [
            {**entry, "fieldsV1": fitted(schemas[entry["apiVersion"]], entry.get("fieldsV1", fieldsets.LEAF))}
            for entry in entries
        ]

    def require_fit(self, live: Obj) -> None:
        if problems := type_problems(self.schema, live, duplicates=True):
            raise errors.unclassified(f"failed to create typed live object ({self.described(live)}): {problems}")

    def described(self, obj: Obj) -> str:
        namespace, name = (dig(obj, "metadata", key) or "" for key in ("namespace", "name"))
        return f"{namespace}/{name}; {kind_text(obj)}"

    async def changes(self, old: Obj, new: Obj, entries: Sequence[Obj]) -> dict[str, Changes]:
        """What differs, in the manager's own version and in that of each entry."""
        changed, removed = compare_objects(self.schema, old, new)
        found = {self.header["apiVersion"]: Changes(self.trackable(changed), self.trackable(removed))}
        for entry in entries:
            if (api_version := entry["apiVersion"]) not in found:
                with failing_to("convert old object"):
                    schema, before = await self.in_version(old, api_version)
                with failing_to("convert new object"):
                    _, after = await self.in_version(new, api_version)
                both: Iterable[FieldSet] = compare_objects(schema, before, after)
                found[api_version] = Changes(
                    *map(self.trackable, both) if self.versions.untracked_in_every_version else both
                )
        return found


@contextlib.contextmanager
def failing_to(step: str, prefix: str = "") -> Iterator[None]:
    try:
        yield
    except errors.ApiError as error:
        raise errors.unclassified(f"{prefix}failed to {step}: {error}") from None


def kind_text(obj: Obj) -> str:
    """As Go prints a group, version and kind."""
    group, version = split_api_version(str(obj.get("apiVersion") or ""))
    return f"{group}/{version}, Kind={obj.get('kind') or ''}"


def identity(entry: Obj) -> tuple[str, str, str, str]:
    """An applier is the same in every version; an updater is not."""
    operation = entry["operation"]
    version = "" if operation == "Apply" else entry["apiVersion"]
    return entry.get("manager", ""), operation, entry.get("subresource", ""), version


async def track_update(manager: FieldManager, obj: Obj, old: Obj | None, document: Any = None) -> None:
    """Give the manager the fields that this write changes, in `obj`'s own metadata. `document` is `obj` undecoded."""
    entries = _starting_entries(manager, obj, old, document)
    # An object that has lost its managers stays untracked until somebody applies.
    if entries or old is None:
        try:
            if old:
                entries = await manager.current_entries(entries, old)
            elif entries:
                entries = [entry for entry in entries if manager.versions.schema_in(entry["apiVersion"])]
            changes = await manager.changes(old or manager.blank, obj, entries)
        except (Unownable, errors.ApiError):  # upstream then stores the object with no managers at all
            entries = ()
        else:
            entries = without_changes(entries, changes) if entries else entries
            if changed := changes[manager.header["apiVersion"]].changed:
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
    return stored if problem_with(given) else in_order(given)


def problem_with(entries: Sequence[Obj]) -> str:
    """Why these are not valid managedFields, if they are not."""
    for index, entry in enumerate(entries):
        if entry.get("operation") not in ("Apply", "Update"):
            return "operation must be `Apply` or `Update`"
        if "apiVersion" not in entry:
            return "apiVersion must not be empty"
        if (given := entry.get("fieldsType")) != "FieldsV1":
            what = f"invalid fieldsType {errors.quote(given)}" if given else "missing fieldsType"
            return f"{what} in managed fields entry {index}"
        if not fieldsets.is_well_formed(entry.get("fieldsV1", {})):
            return f"error decoding versioned set from managed fields entry {index}"
    return ""


def without_changes(entries: Sequence[Obj], changes: Mapping[str, Changes]) -> Sequence[Obj]:
    """Returns `entries` itself if none of them owns a field that was changed or removed."""
    taken = {api_version: fieldsets.union(*each) for api_version, each in changes.items()}
    remaining = [
        fieldsets.difference(entry.get("fieldsV1", fieldsets.LEAF), taken[entry["apiVersion"]]) for entry in entries
    ]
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
    others, updater = [], identity(update)
    for entry in entries:
        if identity(entry) == updater:
            update["fieldsV1"] = fieldsets.union(entry["fieldsV1"], update["fieldsV1"])
        else:
            others.append(entry)
    return _capped(in_order([*others, update])) if others else [update]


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


def differ_only_in_time(left: Sequence[Obj], right: Sequence[Obj]) -> bool:
    return len(left) == len(right) and all(
        {**one, "time": None} == {**other, "time": None} for one, other in zip(left, right, strict=True)
    )
