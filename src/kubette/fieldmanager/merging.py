"""The value side of server-side apply: check a configuration, merge it in, and prune what it gave up."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

from kubette.api.schema import Schema
from kubette.fieldmanager.compare import is_granular, item_key, item_problem, part_schema, parts
from kubette.fieldmanager.fieldsets import LEAF, FieldSet, is_member, step_text
from kubette.fieldmanager.go_values import go_text, go_type

_MOST_PROBLEMS = 20
_NUMERIC = ("numeric (int or float)", (int, float))
_STRING = ("string", (str,))
_EXPECTED: dict[str, tuple[str, tuple[type, ...]]] = {
    "object": ("map", (dict,)),
    "array": ("list", (list,)),
    "boolean": ("boolean", (bool,)),
    **dict.fromkeys(("int32", "int64", "number"), _NUMERIC),
    **dict.fromkeys(("string", "bytes"), _STRING),
}


def type_problems(schema: Schema, value: Any, *, duplicates: bool = False) -> str:
    """Why a field manager cannot work with the value, if it cannot. Only a live object may have `duplicates`."""
    problems = list(itertools.islice(_type_errors(schema, value, "", duplicates), _MOST_PROBLEMS))
    return "\n  ".join(["errors:", *problems] if len(problems) > 1 else problems)


def _type_errors(schema: Schema, value: Any, path: str, duplicates: bool) -> Iterator[str]:
    if value is None:
        return
    if (expected := _EXPECTED.get(schema.type)) and type(value) not in expected[1]:
        yield f"{path}: expected {expected[0]}, got {_shown(expected[0], value)}"
    elif type(value) is dict:
        for key, item in value.items():
            if child := schema.child(key):
                yield from _type_errors(child, item, f"{path}.{key}", duplicates)
            elif schema.fields or not schema.name:
                yield f"{path}.{key}: field not declared in schema"
                return
    elif type(value) is list and schema.type == "array" and schema.items:
        seen = set()
        for index, item in enumerate(value):
            step = f"[{index}]"
            if not schema.atomic:
                if problem := item_problem(schema, item):
                    yield f"{path}: element {index}: {problem}"
                    return
                if (step := step_text(item_key(schema, item))) in seen and not duplicates:
                    yield f"{path}: duplicate entries for key {step}"
                seen.add(step)
            yield from _type_errors(schema.items, item, path + step, duplicates)


def _shown(expected: str, value: Any) -> str:
    """As upstream prints it: people search the web for these messages."""
    if expected == _NUMERIC[0]:
        return go_type(value)
    if expected == "string":
        return f"&value.valueUnstructured{{Value:{go_text(value, literal=True)}}}"
    return f"&{{{go_text(value)}}}"


def merged(schema: Schema, live: Any, config: Any) -> Any:
    if config is None and live and is_granular(schema, live):
        return live
    if type(live) is not type(config) or not is_granular(schema, config):
        return live if type(config) is str and live == config else config
    if type(config) is dict:
        return live | {
            key: merged(part_schema(schema, f"f:{key}"), live.get(key), item) for key, item in config.items()
        }
    return _merged_list(schema, live, config)


def _merged_list(schema: Schema, live: list[Any], config: list[Any]) -> list[Any]:
    """The configuration's items keep its order. Other items stay ahead of the next shared one that followed them."""
    stored, wanted = parts(schema, live), parts(schema, config)
    unvisited = deque((item_key(schema, item), item) for item in live)
    shared = deque(key for key in wanted if key in stored)
    result = []
    for key, item in wanted.items():
        while unvisited and not (shared and unvisited[0][0] == shared[0]):
            other_key, other = unvisited.popleft()
            if other_key not in wanted:
                result.append(other)
        result.append(merged(part_schema(schema, key), stored.get(key), item))
        if key in stored:
            shared.popleft()
    return result + [item for key, item in unvisited if key not in wanted]


def pruned(schema: Schema, value: Any, given_up: FieldSet, owned: FieldSet) -> Any:
    """Without the fields in `given_up` that are not in `owned`. A struct goes with its last owned field.

    A map or list that is still owned, but has lost all of its content, becomes null.
    """
    children = [(f"f:{key}", item) for key, item in value.items()] if type(value) is dict else _keyed(schema, value)
    kept = []
    for element, item in children:
        if (node := given_up.get(element)) is not None:
            still_owned, child = owned.get(element), part_schema(schema, element)
            named = element[0] == "f" and element[2:] in schema.fields
            if (named or is_member(node)) and (still_owned is None or not (named or is_member(still_owned))):
                continue
            if node and item and is_granular(child, item):
                item = pruned(child, item, node, still_owned or LEAF)
        kept.append((element, item))
    if not kept:
        return None
    return {element[2:]: item for element, item in kept} if type(value) is dict else [item for _, item in kept]


def _keyed(schema: Schema, items: list[Any]) -> list[tuple[str, Any]]:
    return [(item_key(schema, item), item) for item in items]
