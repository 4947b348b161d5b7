"""Sets of field paths, held just as FieldsV1 writes them, so that nothing is ever parsed or encoded.

A set maps each path element ("f:name", "k:{…}", "v:…") to a node. A node `{}` is a member with nothing
below it; a node with children is a member only if it also has the key ".". Sets are shared, never mutated.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

FieldSet = Mapping[str, Any]
LEAF: FieldSet = {}
_SELF: FieldSet = {".": LEAF}


def _opened(node: FieldSet) -> FieldSet:
    return node or _SELF


def _closed(node: FieldSet) -> FieldSet:
    return LEAF if len(node) == 1 and "." in node else node


def is_member(node: FieldSet) -> bool:
    return not node or "." in node


def union(left: FieldSet, right: FieldSet) -> FieldSet:
    if not left or not right or left is right:
        return left or right
    result = dict(left)
    for key, node in right.items():
        if (mine := left.get(key)) is None:
            result[key] = node
        elif mine or node:
            result[key] = _closed(union(_opened(mine), _opened(node)))
    return result


def difference(left: FieldSet, right: FieldSet) -> FieldSet:
    """Returns `left` itself if they share nothing."""
    result = None
    for key, node in right.items():
        if (mine := left.get(key)) is None:
            continue
        before = _opened(mine)
        rest = difference(before, _opened(node)) if mine or node else LEAF
        if rest is not before:
            result = dict(left) if result is None else result
            if rest:
                result[key] = _closed(rest)
            else:
                del result[key]
    return left if result is None else result


def intersection(left: FieldSet, right: FieldSet) -> FieldSet:
    return difference(left, difference(left, right))


def without_subtrees(fields: FieldSet, paths: Iterable[Sequence[str]]) -> FieldSet:
    """Without the named fields and all below them."""
    for head, *rest in paths:
        if (node := fields.get(key := f"f:{head}")) is not None and (node or not rest):
            remaining = without_subtrees(node, [rest]) if rest else LEAF
            if remaining is not node or not rest:
                fields = {name: child for name, child in fields.items() if name != key}
                if remaining:
                    fields[key] = _closed(remaining)
    return fields


def only_subtrees(fields: FieldSet, paths: Sequence[Sequence[str]]) -> FieldSet:
    """Only the named fields and all below them. A step "*" stands for any list item."""
    if any(not path for path in paths):
        return fields
    result = {}
    for key, node in fields.items():
        tails = [path[1:] for path in paths if key == f"f:{path[0]}" or (path[0] == "*" and key != ".")]
        if tails and ((kept := only_subtrees(node, tails)) or not all(tails)):
            result[key] = kept
    return result


def paths(fields: FieldSet, prefix: str = "") -> Iterator[str]:
    """Each member as a conflict names it, such as `.spec.containers[name="web"].image`."""
    for key, node in sorted(fields.items()):
        if key != ".":
            path = prefix + step_text(key)
            if is_member(node):
                yield path
            yield from paths(node, path)


def step_text(key: str) -> str:
    if key.startswith("k:"):
        pairs = msgspec.json.decode(key[2:]).items()
        return f"[{','.join(f'{name}={msgspec.json.encode(value).decode()}' for name, value in pairs)}]"
    return f".{key[2:]}" if key.startswith("f:") else f"[={key[2:]}]"


def is_well_formed(fields: Any) -> bool:
    return type(fields) is dict and all(
        (key == "." or key[1:2] == ":") and is_well_formed(node) for key, node in fields.items()
    )
