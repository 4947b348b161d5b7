"""Server-side apply.

A manager sends only the fields that it cares about. They are merged into the live object, and the fields that it sent
last time but not now are removed, unless another manager owns them too. Changing a field that another manager owns is a
conflict. `merging` works on the values, `compare` finds what changed, and this module keeps the managedFields.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import msgspec

from kubette.api import errors
from kubette.api.errors import quote
from kubette.api.objects import MAX_ANNOTATION_BYTES, Obj, annotations_of, dig, with_metadata, with_value
from kubette.fieldmanager import fieldsets, managed_fields, merging
from kubette.fieldmanager.compare import compare_objects, owned_part, specified
from kubette.fieldmanager.fieldsets import LEAF, FieldSet
from kubette.fieldmanager.managed_fields import FieldManager
from kubette.formats.json_text import parse_json

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_LAST_APPLIED_PATH = ("metadata", "annotations", LAST_APPLIED)


def apply(manager: FieldManager, config: Any, old: Obj | None, key: str, *, force: bool) -> Obj:
    """The object after the apply, with its managedFields, but not yet defaulted. Errors name it by `key`."""
    _check_configuration(manager, config, key)
    schema, live = manager.schema, old or manager.blank
    claimed = specified(schema, config)
    mine = manager.entry("Apply", manager.trackable(owned_part(claimed)))
    entries = _entries_of(manager, old)
    others = [entry for entry in entries if managed_fields.identity(entry) != managed_fields.identity(mine)]
    earlier = next(
        (entry for entry in entries if managed_fields.identity(entry) == managed_fields.identity(mine)), None
    )

    obj = merging.merged(schema, {"metadata": {}, **live}, config)
    if earlier and earlier["fieldsV1"] != mine["fieldsV1"]:
        owned = functools.reduce(fieldsets.union, (entry["fieldsV1"] for entry in others), claimed)
        obj = merging.pruned(schema, obj, earlier["fieldsV1"], fieldsets.union(owned, {"f:metadata": {"f:uid": LEAF}}))
    changed, removed = (manager.trackable(fields) for fields in compare_objects(schema, live, obj))
    if old and not force:
        _refuse_conflicts(others, fieldsets.difference(changed, _client_side_fields(manager, old)))
    if not changed and not removed:  # an entry gets a new time only when the object changes
        mine.pop("time", None)
        mine |= {"time": earlier["time"]} if earlier and "time" in earlier else {}
    entries = [
        *managed_fields.without_fields(others, fieldsets.union(changed, removed)),
        *([mine] if mine["fieldsV1"] else []),
    ]
    result: Obj = with_metadata(obj, managedFields=managed_fields.in_order(entries))
    return _with_last_applied(result, config) if manager.name == "kubectl" else result


def _check_configuration(manager: FieldManager, config: Any, object_key: str) -> None:
    if type(config) is not dict:
        raise errors.bad_request("error decoding YAML: the configuration is not an object")
    header = manager.header
    if (given := {key: config.get(key) for key in header}) != header:
        raise errors.bad_request(f"invalid object type: {given['apiVersion'] or ''}, Kind={given['kind'] or ''}")
    if problems := list(itertools.islice(merging.type_errors(manager.schema, config), 20)):
        summary = problems[0] if len(problems) == 1 else "errors:\n  " + "\n  ".join(problems)
        subject = f"{object_key}; {header['apiVersion']}, Kind={header['kind']}"
        raise errors.unclassified(f"failed to create typed patch object ({subject}): {summary}")
    if dig(config, "metadata", "managedFields") is not None:
        raise errors.bad_request("metadata.managedFields must be nil")


def _entries_of(manager: FieldManager, old: Obj | None) -> Sequence[Obj]:
    if old is None:
        return ()
    if entries := old["metadata"].get("managedFields"):
        return [entry for entry in entries if entry.get("fieldsV1")]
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
    if type(last) is not dict or last.get("apiVersion") != old["apiVersion"] or any(merging.type_errors(schema, last)):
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


def _refuse_conflicts(others: Sequence[Obj], changed: FieldSet) -> None:
    conflicts = {
        _described(entry): found
        for entry in sorted(others, key=managed_fields.identity)
        if (found := list(fieldsets.paths(fieldsets.intersection(entry["fieldsV1"], changed))))
    }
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
