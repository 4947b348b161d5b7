"""Which fields a value has, and which differ between two values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import msgspec

from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY
from kubette.api.schema import ANY, Schema
from kubette.fieldmanager.fieldsets import LEAF, FieldSet

_encode = msgspec.json.Encoder(order="sorted").encode
_ABSENT: Any = object()
_CONTAINERS = (dict, list)
# Fields of the object itself and of its metadata that no manager ever owns.
_UNOWNED = frozenset(("apiVersion", "kind", "metadata"))
_UNOWNED_METADATA = frozenset(
    ("name", "namespace", "creationTimestamp", "selfLink", "uid", "generation", "managedFields", "resourceVersion")
)
_NO_KEY = "k:{}"
_NO_DEFAULTS = "(and doesn't have default values for any key fields)"


class Unownable(Exception):
    """A list has an item that no path can name, so nobody can own it."""


def is_granular(schema: Schema, value: Any) -> bool:
    """Whether the parts of this value can have different owners."""
    if type(value) is dict:
        return not schema.atomic
    return type(value) is list and schema.type == "array" and not schema.atomic


def item_key(schema: Schema, item: Any) -> str:
    """The path element of a list's item."""
    if not schema.list_keys or type(item) is not dict:
        return f"v:{_encode(item).decode()}"
    if len(names := schema.list_keys) == 1 and type(value := item.get(names[0])) is str:
        return _text_key(names[0], value)
    key = {}
    for name in names:
        if name in item:
            key[name] = item[name]
        elif schema.items and (field := schema.items.fields.get(name)) and field.default is not None:
            key[name] = field.default
    return f"k:{_encode(key).decode()}"


@functools.lru_cache(maxsize=4096)
def _text_key(name: str, value: str) -> str:
    return f"k:{_encode({name: value}).decode()}"


def item_problem(schema: Schema, item: Any) -> str:
    """Why no path can name this item of a keyed list or a set, if that is so."""
    if not schema.list_keys:
        what = {dict: "a map type", type(None): "an explicit null"}.get(type(item))
        if type(item) is list:
            return "not supported: associative list with lists as elements"
        return f"associative list without keys has an element that's {what}" if what else ""
    if type(item) is not dict:
        return f"associative list with keys may not have {'a null element' if item is None else 'non-map elements'}"
    if item_key(schema, item) == _NO_KEY:
        keys = " ".join(f'"{key}"' for key in schema.list_keys)
        return f"associative list with keys has an element that omits all key fields [{keys}] {_NO_DEFAULTS}"
    return ""


def parts(schema: Schema, value: Any) -> dict[str, Any]:
    """The children of a granular value, by path element. Items that share a key count as one atom, a tuple."""
    if type(value) is dict:
        return {f"f:{key}": item for key, item in value.items()}
    items = {item_key(schema, item): item for item in value}
    if _NO_KEY in items or (not schema.list_keys and any(item_problem(schema, item) for item in value)):
        raise Unownable
    if len(items) == len(value):
        return items
    alike: dict[str, list[Any]] = {}
    for item in value:
        alike.setdefault(item_key(schema, item), []).append(item)
    return {element: group[0] if len(group) == 1 else tuple(group) for element, group in alike.items()}


def part_schema(schema: Schema, element: str) -> Schema:
    return (schema.child(element[2:]) if element[0] == "f" else schema.items) or ANY


def everything(schema: Schema, value: Any) -> FieldSet:
    """The node of a value that is new: it is a member, and so is all below it."""
    kind = type(value)
    if (kind is dict or (kind is list and schema.type == "array")) and value and not schema.atomic:
        node_of = schema.derived.get(_node_maker) or schema.derived.setdefault(_node_maker, _node_maker(schema))
        node: FieldSet = node_of(value)
        return node
    return LEAF


def _node_maker(schema: Schema) -> Callable[[Any], FieldSet]:
    known = {name: (f"f:{name}", field.schema) for name, field in schema.fields.items()}
    item_schema = schema.items or ANY

    def node_of(value: Any) -> FieldSet:
        node = {".": LEAF}
        if type(value) is list:
            for element, item in parts(schema, value).items():
                node[element] = everything(item_schema, item)
            return node
        for key, item in value.items():
            element, child = known.get(key) or (_element(key), item_schema)
            node[element] = everything(child, item) if type(item) in _CONTAINERS else LEAF
        return node

    return by_identity(node_of) if schema.is_shared else node_of


def compare_objects(schema: Schema, old: Any, new: Any) -> tuple[FieldSet, FieldSet]:
    """The fields that were added or modified, and those that were removed."""
    changed, removed = _compare_maps(schema, old, new, _UNOWNED)
    metadata = schema.child("metadata") or ANY
    before, after = old.get("metadata") or EMPTY, new.get("metadata") or EMPTY
    for total, fields in zip(
        (changed, removed), _compare_maps(metadata, before, after, _UNOWNED_METADATA), strict=True
    ):
        if fields:
            total["f:metadata"] = fields
    return changed, removed


def _compare_maps(
    schema: Schema, old: Any, new: Any, skipped: frozenset[str] = frozenset()
) -> tuple[dict[str, Any], dict[str, Any]]:
    changed: dict[str, Any] = {}
    removed: dict[str, Any] = {}
    for key, after in new.items():
        if (before := old.get(key, _ABSENT)) is not after and key not in skipped:
            if type(after) is str:
                if before != after:
                    changed[_element(key)] = LEAF
            elif before is _ABSENT:
                is_whole = type(after) not in _CONTAINERS
                changed[_element(key)] = LEAF if is_whole else everything(schema.child(key) or ANY, after)
            else:
                _compare_part(schema.child(key) or ANY, _element(key), before, after, changed, removed)
    for key, before in old.items():
        if key not in new and key not in skipped:
            removed[f"f:{key}"] = everything(schema.child(key) or ANY, before)
    return changed, removed


@functools.lru_cache(maxsize=4096)
def _element(key: str) -> str:
    """One string for all the objects that have this field."""
    return f"f:{key}"


def _compare_lists(schema: Schema, old: Any, new: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    changed: dict[str, Any] = {}
    removed: dict[str, Any] = {}
    earlier, item_schema = parts(schema, old), schema.items or ANY
    for element, after in parts(schema, new).items():
        if (before := earlier.pop(element, _ABSENT)) is not after:
            _compare_part(item_schema, element, before, after, changed, removed)
    for element, before in earlier.items():
        removed[element] = everything(item_schema, before)
    return changed, removed


def _compare_part(
    schema: Schema, element: str, before: Any, after: Any, changed: dict[str, Any], removed: dict[str, Any]
) -> None:
    if before is _ABSENT:
        changed[element] = everything(schema, after)
        return
    sample = before if after is None else after
    comparable = before is None or after is None or type(before) is type(after)
    if comparable and (before or after) and is_granular(schema, sample):
        empty = type(sample)()
        inside = (_compare_maps if type(sample) is dict else _compare_lists)(schema, before or empty, after or empty)
        for total, fields in zip((changed, removed), inside, strict=True):
            if fields:
                total[element] = fields
    elif before != after or (type(before) is bool) != (type(after) is bool):
        changed[element] = LEAF
        if type(before) is not type(after):
            changed[element] = everything(schema, after)
            if lost := everything(schema, before):
                removed[element] = lost


def specified(schema: Schema, config: Any) -> FieldSet:
    """The fields that an applied configuration claims. A struct that merely leads to them is not claimed."""
    fields = {}
    for element, value in parts(schema, config).items():
        child = part_schema(schema, element)
        if not is_granular(child, value) or value == {}:
            fields[element] = LEAF
        elif element[0] == "f" and element[2:] in schema.fields:
            if below := specified(child, value):
                fields[element] = below
        else:
            below = specified(child, value)
            fields[element] = {".": LEAF, **below} if below else LEAF
    return fields


def fitted(schema: Schema, fields: FieldSet) -> FieldSet:
    """Whoever owned a part of what the schema has since made atomic now owns the whole. Returns `fields` if none."""
    if not fields or not (schema.fields or schema.type in ("object", "array")):
        return fields
    if schema.atomic:
        return LEAF
    below = {element: fitted(part_schema(schema, element), node) for element, node in fields.items()}
    return fields if all(below[element] is node for element, node in fields.items()) else below


def owned_part(fields: FieldSet) -> FieldSet:
    """Without the fields that no manager ever owns."""
    result = {element: node for element, node in fields.items() if element[2:] not in _UNOWNED}
    metadata = fields.get("f:metadata", LEAF).items()
    if kept := {element: node for element, node in metadata if element != "." and element[2:] not in _UNOWNED_METADATA}:
        result["f:metadata"] = kept
    return result
