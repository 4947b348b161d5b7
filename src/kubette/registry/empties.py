"""An explicit `[]` or `{}`, which decoding drops, and null in place of bytes, which it turns into "".

Upstream stores an empty list or map as an absent one. But until then Go tells the two apart, and so do a few of
upstream's rules: such a value can raise the generation, count as a change to an immutable field, or fail validation.
These functions put the empty values back for those rules, and for webhooks, from the document that was sent.
"""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from kubette.api.objects import EMPTY, Obj, dig, with_value
from kubette.api.schema import Schema, as_object


def written_lists(schema: Schema) -> Iterator[tuple[str, ...]]:
    """The paths of the lists that Go writes as null even in an object that is otherwise blank."""
    for name, field in schema.fields.items():
        if field.always_written and field.schema.type == "array":
            yield (name,)
        elif field.always_written and field.schema.is_struct and not field.pointer:
            yield from ((name, *path) for path in written_lists(field.schema))


def with_empty_lists(obj: Obj, document: Obj | None, paths: Sequence[Sequence[str]]) -> Obj:
    """With `[]` in place of null at those of the paths where the document has it."""
    for path in paths:
        if dig(obj, *path) is None and dig(document, *path) == []:
            obj = with_value(obj, path, [])
    return obj


def reaches_any(document: Any, paths: Sequence[Sequence[str]]) -> bool:
    """A quick test that most documents fail, so that `restored` has nothing to do."""
    return any(_reaches(document, path) for path in paths)


def _reaches(value: Any, path: Sequence[str]) -> bool:
    for depth, step in enumerate(path):
        if type(value) is list:
            return any(_reaches(item, path[depth:]) for item in value)
        if type(value) is not dict or (value := value.get(step)) is None:
            return False
    return True


def with_null_bytes(obj: Obj, document: Obj | None, name: str) -> Obj:
    """With the document's nulls in the map of bytes that has this name, but for those that stringData replaces."""
    given = document.get(name) if document else None
    if type(given) is not dict or None not in given.values():
        return obj
    stored, texts = obj.get(name, EMPTY), dig(document, "stringData") or EMPTY
    nulls = {key: None for key, value in given.items() if value is None and stored.get(key) == "" and key not in texts}
    return {**obj, name: stored | nulls} if nulls else obj


def restored(
    schema: Schema, value: Any, document: Any, paths: Sequence[Sequence[str]] = ((),), *, written: bool = False
) -> Any:
    """The decoded value with the document's empty lists and maps at or below these paths, or itself if there are none.

    A path passes through lists without a step. With `written`, only in the fields that Go's JSON does not omit.
    """
    if value is document or type(value) is not type(document):
        return value
    if type(value) is list and schema.items:
        items = [restored(schema.items, *pair, paths, written=written) for pair in zip(value, document, strict=False)]
        return value if all(map(operator.is_, items, value)) else [*items, *value[len(items) :]]
    changes = {}
    for key, given in document.items() if type(value) is dict else ():
        below = type(given) in (dict, list) and [path[1:] for path in paths if not path or path[0] == key]
        if not below or not (child := as_object(schema).child(key)):
            continue
        current = value.get(key)
        if given or child.is_struct:
            if (shown := restored(child, current, given, below, written=written)) is not current:
                changes[key] = shown
        elif current is None and not all(below) and (key in value or not written):
            changes[key] = given
    return value | changes if changes else value
