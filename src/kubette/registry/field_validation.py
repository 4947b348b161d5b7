"""Reports a body's unknown and duplicate fields as `fieldValidation` asks, in upstream's words and order."""

from collections.abc import Iterator, Sequence
from typing import Any

from kubette.api.errors import quote
from kubette.api.requests import JSON_PATCH, Request

MOST_COMPLAINTS = 100
_OPERATION_KEYS = ("op", "path", "from", "value")


def complaints(request: Request, unknown: Sequence[str], *, is_built_in: bool) -> list[str]:
    """`unknown` is in the document's order for a built-in kind, and in its final order for a custom one."""
    duplicates = request.duplicate_fields
    if request.is_yaml:
        found = [f"line {line}: key {quote(key)} already set in map" for key, line in duplicates]
    elif request.patch_type == JSON_PATCH:
        strange = [
            f"[{at}].{key}" for at, each in enumerate(request.body) for key in each if key not in _OPERATION_KEYS
        ]
        found = [f"json patch {text}" for text in _in_order_of_text(request, strange)]
    elif is_built_in and not request.patch_type:
        return _in_order_of_text(request, unknown)
    else:
        found = [f"duplicate field {quote(path)}" for path, _ in duplicates]
    # YAML and the result of a patch are decoded with their keys sorted.
    paths = sorted(unknown, key=lambda path: path.split(".")) if is_built_in else unknown
    return list(dict.fromkeys([*found, *(f"unknown field {quote(path)}" for path in paths[:MOST_COMPLAINTS])]))


def strict_error(request: Request, found: Sequence[str]) -> str:
    """YAML's duplicates count as one error."""
    lines = [text for text in found if text.startswith("line ")]
    parts = ["\n  ".join(["yaml: unmarshal errors:", *lines])] if lines else []
    if request.is_yaml and request.patch_type:
        return f"error strict decoding YAML: error converting YAML to JSON: {', '.join([*parts, *found[len(lines) :]])}"
    return f"strict decoding error: {', '.join([*parts, *found[len(lines) :]])}"


def _in_order_of_text(request: Request, unknown: Sequence[str]) -> list[str]:
    """An unknown field is skipped whole, so nothing in it counts as a duplicate."""
    unknown = unknown[:MOST_COMPLAINTS]
    places = {path: place for place, path in enumerate(_paths(request.body, ""))} if request.duplicate_fields else {}
    inside = tuple(path + mark for path in unknown for mark in ".[")
    found = [
        (place, f"duplicate field {quote(path)}")
        for path, place in request.duplicate_fields
        if path not in unknown and not path.startswith(inside)
    ]
    found += [(places.get(path, 0), f"unknown field {quote(path)}") for path in unknown]
    return list(dict.fromkeys(text for _, text in sorted(found, key=lambda each: each[0])))[:MOST_COMPLAINTS]


def _paths(value: Any, path: str) -> Iterator[str]:
    if type(value) is dict:
        for key, item in value.items():
            yield (child := f"{path}.{key}" if path else key)
            yield from _paths(item, child)
    elif type(value) is list:
        for index, item in enumerate(value):
            yield from _paths(item, f"{path}[{index}]")
