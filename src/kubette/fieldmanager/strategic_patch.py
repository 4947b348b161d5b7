"""Strategic merge patch: a merge patch whose lists merge by key, with `$` directives."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from kubette.api import errors
from kubette.api.objects import EMPTY
from kubette.api.schema import ANY, Field, Schema
from kubette.fieldmanager.go_values import go_text, go_type

_ORDER, _DELETE_VALUES = "$setElementOrder/", "$deleteFromPrimitiveList/"
_Identify = Callable[[Any], Hashable]


def strategic_patch(schema: Schema, target: Any, patch: dict[str, Any]) -> dict[str, Any]:
    if "$patch" in patch:
        if patch["$patch"] not in ("replace", "delete"):
            raise errors.unclassified(f"unknown patch type: {patch['$patch']} in map: {go_text(patch)}")
        replacement = {key: value for key, value in patch.items() if key != "$patch"}
        return replacement if patch["$patch"] == "replace" else {}
    result = _retained(target or EMPTY, patch)
    for key, value in patch.items():
        if key.startswith("$"):
            if _apply_directive(schema, result, patch, key):
                continue
        elif _ORDER + key in patch:
            continue
        current: Any = result.get(key)
        if value is None:
            result.pop(key, None)
        elif type(value) is not type(current):
            if not _has_directive(value):
                result[key] = _as_new(value)
        elif type(value) is dict:
            field = schema.fields.get(key)
            replaced = field is not None and "replace" in field.patch_strategies
            result[key] = value if replaced else strategic_patch(schema.child(key) or ANY, current, value)
        else:
            result[key] = _patched_list(schema.fields.get(key), current, value) if type(value) is list else value
    return result


def _has_directive(value: Any) -> bool:
    return type(value) is dict and "$patch" in value


def _as_new(value: Any) -> Any:
    """A part of the patch with nothing to merge into: its nulls and directives have nothing to act on."""
    if type(value) is list:
        return [_as_new(item) for item in value if not _has_directive(item)]
    if type(value) is dict:
        return {
            key: _as_new(item)
            for key, item in value.items()
            if item is not None
            and not _has_directive(item)
            and not key.startswith(("$retainKeys", _ORDER, _DELETE_VALUES))
        }
    return value


def _retained(target: Any, patch: dict[str, Any]) -> dict[str, Any]:
    if "$retainKeys" not in patch:
        return dict(target)
    kept = patch["$retainKeys"]
    if type(kept) is not list or any(
        value is not None and not key.startswith("$") and key not in kept for key, value in patch.items()
    ):
        raise errors.bad_request("invalid patch format of retainKeys")
    return {key: value for key, value in target.items() if key in kept}


def _apply_directive(schema: Schema, result: dict[str, Any], patch: dict[str, Any], key: str) -> bool:
    """False if the key is no directive."""
    value, name = patch[key], key.partition("/")[2]
    if key.startswith(_DELETE_VALUES):
        if type(value) is list and type(result.get(name)) is list:
            result[name] = [item for item in result[name] if item not in value]
    elif key.startswith(_ORDER):
        current, changes = result.get(name), patch.get(name)
        for part in (value, result.get(name) or [], patch.get(name, [])):
            if type(part) is not list:
                found = "%!s(<nil>)" if part is None else go_type(part)
                raise errors.unclassified(f"expected a []interface {{}}, but received a {found}")
        if current is not None or changes is not None:
            result[name] = _in_given_order(schema.fields.get(name), current or [], changes, value)
    else:
        return key == "$retainKeys"
    return True


def _identifier(merge_key: str) -> _Identify:
    def identify(item: Any) -> Hashable:
        if merge_key and (type(item) is not dict or merge_key not in item):
            raise errors.unclassified(f"map: {go_text(item)} does not contain declared merge key: {merge_key}")
        identity: Hashable = item[merge_key] if merge_key else item
        return repr(identity) if isinstance(identity, dict | list) else identity

    return identify


def _patched_list(field: Field | None, current: list[Any], changes: list[Any]) -> list[Any]:
    if field is None or "merge" not in field.patch_strategies:
        return changes
    if len(set(map(type, [*current, *changes]))) > 1:
        raise errors.unclassified(f"list element types are not identical: {go_text([current, changes])}")
    identify = _identifier(field.merge_key)
    wanted = [item for item in changes if not _has_directive(item)]
    directives = [item for item in changes if _has_directive(item)]
    for directive in directives:
        if directive["$patch"] == "merge":
            raise errors.unclassified("merging lists cannot yet be specified in the patch")
        if directive["$patch"] not in ("replace", "delete"):
            raise errors.unclassified(f"unknown patch type: {directive['$patch']} in map: {go_text(directive)}")
    if any(directive["$patch"] == "replace" for directive in directives):
        return wanted
    deleted = set(map(identify, directives))
    merged = [item for item in current if identify(item) not in deleted]
    survivors = list(map(identify, merged))
    places = _first_places(survivors)
    for item in wanted:
        if (place := places.setdefault(identify(item), len(merged))) == len(merged):
            merged.append(item)
        elif field.merge_key:
            merged[place] = strategic_patch(field.schema.items or ANY, merged[place], item)
    return _interleaved(merged, list(map(identify, wanted)), survivors, identify)


def _in_given_order(field: Field | None, current: list[Any], changes: list[Any] | None, order: list[Any]) -> list[Any]:
    identify = _identifier(field.merge_key if field else "")
    ordered = list(map(identify, order))
    remaining = iter(ordered)
    if ordered and not all(identify(item) in remaining for item in changes or () if not _has_directive(item)):
        raise errors.unclassified(
            f"The order in patch list:\n{go_text(changes)}\n doesn't match setElementOrder list:\n{go_text(order)}\n"
        )
    merged = current if changes is None else _patched_list(field, current, changes)
    return _interleaved(merged, ordered, list(map(identify, current)), identify)


def _first_places(identities: list[Hashable]) -> dict[Hashable, int]:
    return {identity: place for place, identity in reversed(list(enumerate(identities)))}


def _interleaved(items: list[Any], named: list[Hashable], stored: list[Hashable], identify: _Identify) -> list[Any]:
    """Items that the patch names come in its order. Another goes ahead of one only if it was stored ahead of it."""
    wish, was = _first_places(named), _first_places(stored)
    others = deque(item for item in items if identify(item) not in wish)
    result = []
    for item in sorted((item for item in items if identify(item) in wish), key=lambda item: wish[identify(item)]):
        while others and was.get(identify(others[0]), len(stored)) < was.get(identify(item), -1):
            result.append(others.popleft())
        result.append(item)
    return [*result, *others]
