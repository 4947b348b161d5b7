"""Server-side apply.

A manager sends only the fields that it cares about. They are merged into the live object, and the fields that it sent
last time but not now are removed, unless another manager owns them too. Changing a field that another manager owns is a
conflict. `merging` works on the values, `compare` finds what changed, and this module keeps the managedFields.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from kubette.api import errors
from kubette.api.errors import quote
from kubette.api.objects import MAX_ANNOTATION_BYTES, Obj, annotations_of, dig, with_metadata, with_value
from kubette.fieldmanager import fieldsets, managed_fields, merging
from kubette.fieldmanager.compare import Unownable, compare_objects, owned_part, specified
from kubette.fieldmanager.fieldsets import LEAF, FieldSet
from kubette.fieldmanager.managed_fields import Changes, FieldManager, failing_to, identity
from kubette.formats.json_text import parse_json

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_LAST_APPLIED_PATH = ("metadata", "annotations", LAST_APPLIED)
_ADDING_BACK = "failed add back owned items: "
_METADATA: FieldSet = {"f:metadata": {"f:uid": LEAF}}  # keeps the metadata from being pruned as a whole


async def apply(manager: FieldManager, config: Any, old: Obj | None, *, force: bool) -> Obj:
    """The object after the apply, with its managedFields, but not yet defaulted."""
    _check_configuration(manager, config)
    live = old or manager.blank
    try:
        result = await _applied(manager, config, old, force=force)
    except Unownable:
        manager.require_fit(live)  # which says where
        raise
    return _with_last_applied(result, config) if manager.name == "kubectl" else result


async def _applied(manager: FieldManager, config: Obj, old: Obj | None, *, force: bool) -> Obj:
    schema, live, own_version = manager.schema, old or manager.blank, manager.header["apiVersion"]
    claimed = specified(schema, config)
    mine = manager.entry("Apply", manager.trackable(owned_part(claimed)))
    stored = _entries_of(manager, old) if old else ()
    entries = await manager.current_entries(stored, old) if old else ()
    others = [entry for entry in entries if identity(entry) != identity(mine)]
    earlier = next((entry for entry in entries if identity(entry) == identity(mine)), None)

    obj = merging.merged(schema, {"metadata": {}, **live}, config)
    if earlier and (earlier["apiVersion"], earlier["fieldsV1"]) != (own_version, mine["fieldsV1"]):
        with failing_to("prune fields"):
            obj = await _without_given_up(manager, obj, earlier, [*others, {**mine, "fieldsV1": claimed}])
    changes = await manager.changes(live, obj, others)
    if old and not force:
        _refuse_conflicts(others, changes, _client_side_fields(manager, old))
    if obj == live:  # an entry gets a new time only when the object changes
        times = (entry.get("time") for entry in stored if identity(entry) == identity(mine))
        mine = with_value(mine, ["time"], next(times, None))
    entries = [*managed_fields.without_changes(others, changes), *([mine] if mine["fieldsV1"] else [])]
    result: Obj = with_metadata(obj, managedFields=managed_fields.in_order(entries))
    return result


async def _without_given_up(manager: FieldManager, obj: Obj, earlier: Obj, owners: Sequence[Obj]) -> Obj:
    """Remove the fields of the `earlier` entry that none of the `owners` has, each judged in its own version."""
    first, owned = earlier["apiVersion"], {manager.header["apiVersion"]: _METADATA}
    for entry in owners:
        owned[entry["apiVersion"]] = fieldsets.union(owned.get(entry["apiVersion"], LEAF), entry["fieldsV1"])
    with failing_to("convert merged object to last applied version"):
        schema, whole = await manager.in_version(obj, first)
    if list(owned) == [first]:
        kept = owned[first]
    else:
        # Remove all that was given up, put back what is owned in each version, and see what has survived.
        rest = merging.pruned(schema, whole, earlier["fieldsV1"], LEAF)
        for api_version in sorted(owned, key=lambda each: each != first):
            rest = await _with_owned(manager, obj, rest, api_version, owned[api_version])
        kept = specified(*await manager.in_version(rest, first))
    rest = merging.pruned(schema, whole, earlier["fieldsV1"], kept)
    return (await manager.in_version(rest, manager.header["apiVersion"]))[1]


async def _with_owned(manager: FieldManager, whole: Obj, rest: Obj, api_version: str, owned: FieldSet) -> Obj:
    """`rest` in this version, with those fields of `whole` that are owned there."""
    with failing_to(f"convert merged object at version {api_version}", _ADDING_BACK):
        schema, whole = await manager.in_version(whole, api_version)
    with failing_to(f"convert pruned object at version {api_version}", _ADDING_BACK):
        _, rest = await manager.in_version(rest, api_version)
    kept: Obj = merging.pruned(schema, whole, specified(schema, whole), fieldsets.union(owned, specified(schema, rest)))
    return kept


def _check_configuration(manager: FieldManager, config: Any) -> None:
    if type(config) is not dict:
        raise errors.bad_request("error decoding YAML: the configuration is not an object")
    header = manager.header
    if {key: config.get(key) for key in header} != header:
        raise errors.bad_request(f"invalid object type: {managed_fields.kind_text(config)}")
    meta = config.get("metadata") if type(config.get("metadata")) is dict else None
    if dig(meta, "managedFields") is not None:
        raise errors.bad_request("metadata.managedFields must be nil")
    if problems := merging.type_problems(manager.schema, config):
        subject = manager.described({**header, "metadata": meta})
        raise errors.unclassified(f"failed to create typed patch object ({subject}): {problems}")


def _entries_of(manager: FieldManager, old: Obj) -> Sequence[Obj]:
    if entries := old["metadata"].get("managedFields"):
        return [entry for entry in entries if entry.get("fieldsV1")]
    if manager.versions.may_not_fit(old) and (problems := merging.type_problems(manager.schema, old, duplicates=True)):
        why = f"failed to convert new object ({manager.described(old)}) to smd typed: {problems}"
        raise errors.unclassified(f"failed to create manager for existing fields: {why}")
    existing = manager.trackable(compare_objects(manager.schema, manager.blank, old)[0])
    return [manager._replace(name="before-first-apply").entry("Update", existing)] if existing else []


def _client_side_fields(manager: FieldManager, old: Obj) -> FieldSet:
    """What kubectl set by client-side apply and nobody has changed since: it takes these over without a conflict."""
    if manager.name != "kubectl" or not (text := annotations_of(old).get(LAST_APPLIED)):
        return LEAF
    schema = manager.schema
    try:
        last = parse_json(text.encode())
    except ValueError:
        return LEAF
    if type(last) is not dict or last.get("apiVersion") != old["apiVersion"] or merging.type_problems(schema, last):
        return LEAF
    return fieldsets.difference(specified(schema, last), fieldsets.union(*compare_objects(schema, last, old)))


def _with_last_applied(obj: Obj, config: Obj) -> Obj:
    """Keep the annotation current, so that going back to client-side apply is safe."""
    if not dig(obj, *_LAST_APPLIED_PATH):
        return obj
    text = msgspec.json.encode(with_value(config, _LAST_APPLIED_PATH, None), order="sorted").decode() + "\n"
    updated = with_value(obj, _LAST_APPLIED_PATH, text)
    size = sum(len(key) + len(value or "") for key, value in annotations_of(updated).items())
    return updated if size <= MAX_ANNOTATION_BYTES else with_value(obj, _LAST_APPLIED_PATH, None)


def _refuse_conflicts(others: Sequence[Obj], changes: Mapping[str, Changes], exempt: FieldSet) -> None:
    conflicts = {}
    for entry in sorted(others, key=identity):
        contested = fieldsets.intersection(entry["fieldsV1"], changes[entry["apiVersion"]].changed)
        if found := list(fieldsets.paths(fieldsets.difference(contested, exempt))):
            conflicts[_described(entry)] = found
    causes = [
        {"reason": "FieldManagerConflict", "message": f"conflict with {owner}", "field": path}
        for owner, paths in conflicts.items()
        for path in paths
    ]
    if not causes:
        return
    if len(causes) == 1:
        message = f"Apply failed with 1 conflict: {causes[0]['message']}: {causes[0]['field']}"
    else:
        lines = ("\n- ".join([f"conflicts with {owner}:", *paths]) for owner, paths in conflicts.items())
        message = f"Apply failed with {len(causes)} conflicts: " + "\n".join(lines)
    raise errors.Conflict(409, "Conflict", message, {"causes": causes})


def _described(entry: Obj) -> str:
    text = quote(entry.get("manager", ""))
    if subresource := entry.get("subresource"):
        text += f" with subresource {quote(subresource)}"
    return f"{text} using {entry['apiVersion']}" if entry["operation"] == "Update" else text
