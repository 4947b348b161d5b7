"""`Structural`: one node of a structural schema, with what every walk over a custom resource needs to know."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec

from kubette.api.objects import EMPTY, Obj
from kubette.api.schema import Schema, schema_of

EMBEDDED = "x-kubernetes-embedded-resource"
PRESERVE = "x-kubernetes-preserve-unknown-fields"
INT_OR_STRING = "x-kubernetes-int-or-string"
LIST_TYPE = "x-kubernetes-list-type"
LIST_KEYS = "x-kubernetes-list-map-keys"
MAP_TYPE = "x-kubernetes-map-type"
RULES = "x-kubernetes-validations"
HEADER_FIELDS = ("apiVersion", "kind", "metadata")
ABSENT: Any = object()  # in place of an old value, since None is one
_STEP = re.compile(r"\.([^.\[\]]+)|\['((?:\\.|[^'\\])*+)'\]")
canonical = msgspec.json.Encoder(order="sorted").encode


class Structural:
    def __init__(self, source: Obj, *, root: bool = False) -> None:
        self.source, self.root = source, root
        self.type: str = source.get("type", "")
        self.is_resource = root or bool(source.get(EMBEDDED))
        self.preserves = bool(source.get(PRESERVE))
        self.nullable = bool(source.get("nullable"))
        self.list_type: str = source.get(LIST_TYPE, "atomic")
        self.list_keys: Sequence[str] = source.get(LIST_KEYS, ())
        self.default: Any = source.get("default")
        self.compiled_rules: Sequence[Any] | None = None  # kept here by `cel_rules`, so that they end with the CRD

    @cached_property
    def properties(self) -> Mapping[str, Structural]:
        return {name: Structural(source) for name, source in self.source.get("properties", EMPTY).items()}

    @cached_property
    def managed(self) -> Schema:
        """A whole resource's schema, as the field manager reads it."""
        return schema_of({**self.source, EMBEDDED: True})

    @cached_property
    def items(self) -> Structural | None:
        return self._child("items")

    @cached_property
    def values(self) -> Structural | None:
        """For the values of a map."""
        return self._child("additionalProperties")

    @cached_property
    def defaulted(self) -> Sequence[tuple[str, Structural]]:
        return [(name, schema) for name, schema in self.properties.items() if schema.default is not None]

    @cached_property
    def junctors(self) -> Mapping[str, Sequence[Structural]]:
        """The schemas under allOf, anyOf, oneOf and not."""
        found = {word: self.source[word] for word in ("anyOf", "oneOf", "allOf", "not") if word in self.source}
        choices = {word: [given] if word == "not" else given for word, given in found.items()}
        return {word: list(map(Structural, given)) for word, given in choices.items() if given}

    @cached_property
    def has_rules(self) -> bool:
        """Whether there is a CEL rule here or below."""
        return bool(self.source.get(RULES)) or any(child.has_rules for child in self.children())

    @cached_property
    def has_identities(self) -> bool:
        """Whether there is a set, a keyed list or an embedded resource here or below."""
        own = self.list_type != "atomic" or EMBEDDED in self.source
        return own or any(child.has_identities for child in self.children())

    def children(self) -> Iterator[Structural]:
        yield from self.properties.values()
        yield from filter(None, (self.items, self.values))

    def child(self, key: str) -> Structural | None:
        return self.properties.get(key) or self.values

    def key_of(self, item: Any) -> bytes:
        """What identifies an item of a set or a keyed list."""
        keyed = self.list_keys and type(item) is dict
        return canonical([item.get(key) for key in self.list_keys] if keyed else item)

    def old_items(self, items: Sequence[Any], old: Any) -> Sequence[Any]:
        """For each item, what it was before. Only the items of a keyed list can be told apart."""
        if self.list_type != "map" or type(old) is not list:
            return [ABSENT] * len(items)
        earlier = {self.key_of(item): item for item in reversed(old)}
        return [earlier.get(self.key_of(item), ABSENT) for item in items]

    def _child(self, keyword: str) -> Structural | None:
        source = self.source.get(keyword)
        return Structural(source) if type(source) is dict else None


def old_field(old: Any, key: str) -> Any:
    return old.get(key, ABSENT) if type(old) is dict else ABSENT


def same(value: Any, old: Any) -> bool:
    """As JSON, in which 1 is not true."""
    return value is old or (value == old and canonical(value) == canonical(old))


def field_path(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def keyed_path(schema: Structural, path: str, key: str) -> str:
    """A map's keys go in brackets."""
    return field_path(path, key) if key in schema.properties else f"{path}[{key}]"


def resolve(schema: Structural, text: str, *, brackets: bool = True) -> tuple[str, Structural]:
    """Follow a simple path, such as `.spec.ports['http']`, of a rule's fieldPath or a selectable field.

    Returns the path as an error shows it, and the schema that it leads to. Raises ValueError.
    """
    path, position = "", 0
    while position < len(text):
        if not (step := _STEP.match(text, position)):
            raise ValueError(f"expected [ or . but got: {text[position:]}")
        if step[1] is None and not brackets:
            raise ValueError("array notation is not allowed")
        name, position = step[1] or re.sub(r"\\(.)", r"\1", step[2]), step.end()
        if (child := schema.child(name)) is None:
            raise ValueError("does not refer to a valid field")
        path, schema = path + (f".{name}" if name in schema.properties else f"[{name}]"), child
    return path, schema
