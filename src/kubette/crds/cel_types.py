"""How CEL sees a schema: the type of `self`, the largest sizes that it can have, and its values."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec

from kubette.cel import types
from kubette.cel.formats import loose_duration
from kubette.cel.libraries.times import parse_timestamp
from kubette.cel.type_checking import identifiers
from kubette.cel.types import Type
from kubette.cel.values import Duration, EvalError, UnorderedList
from kubette.crds.structural import INT_OR_STRING, Structural

MAX_REQUEST_BYTES = 3 << 20
_ROOM = MAX_REQUEST_BYTES - 2  # inside a pair of quotes or brackets
_TEXT = {"type": "string"}
_HEADER: dict[str, Any] = {
    "apiVersion": _TEXT,
    "kind": _TEXT,
    "metadata": {"type": "object", "properties": {"name": _TEXT, "generateName": _TEXT}},
}
_SCALARS = {"boolean": types.BOOL, "integer": types.INT, "number": types.DOUBLE}
_encode = msgspec.json.Encoder(order="sorted").encode


def _duration(text: str) -> Duration:
    if (nanos := loose_duration(text)) is None:
        raise ValueError(text)
    return Duration(nanos)


# By format: the type, the length of its shortest JSON, and how a string becomes one.
_FORMATS: dict[str, tuple[Type, int, Callable[[str], Any]]] = {
    "byte": (types.BYTES, 2, base64.b64decode),
    "duration": (replace(types.DURATION, max_size=32), 3, _duration),
    "date": (replace(types.TIMESTAMP, max_size=12), 12, lambda text: parse_timestamp(f"{text}T00:00:00Z")),
    "date-time": (replace(types.TIMESTAMP, max_size=32), 21, lambda text: parse_timestamp(text.upper())),
}


class View:
    """One node of a schema. `name` tells its object type from all others."""

    def __init__(self, schema: Structural, name: str = "selfType") -> None:
        self.schema, self._name = schema, name
        self._format = _FORMATS.get(schema.source.get("format", "")) if schema.type == "string" else None

    @cached_property
    def properties(self) -> dict[str, View]:
        declared = dict(self.schema.properties)
        if self.schema.is_resource:
            metadata = declared.get("metadata")
            complete = metadata and {"name", "generateName"} <= metadata.properties.keys()
            if not (complete and "kind" in declared and "apiVersion" in declared):
                declared |= {key: Structural(source) for key, source in _HEADER.items()}
        return {key: View(schema, f"{self._name}.{key}") for key, schema in declared.items()}

    @cached_property
    def element(self) -> View | None:
        """For a list's items or a map's values."""
        schema = self.schema.items if self.schema.type == "array" else self.schema.values
        step = "@idx" if self.schema.type == "array" else "@elem"
        return View(schema, f"{self._name}.{step}") if schema else None

    @cached_property
    def type(self) -> Type | None:
        """None for a value that CEL cannot see, since the schema gives it no type."""
        source, kind = self.schema.source, self.schema.type
        if kind == "string" or INT_OR_STRING in source:
            return self._text_type()
        if self.element:
            if (inner := self.element.type) is None:
                return None
            if kind == "array":
                most = source.get("maxItems", _ROOM // (self.element.min_bytes + 1))
                return Type("list", (inner,), max_size=max(most, 0))
            most = source.get("maxProperties", _ROOM // (self.element.min_bytes + 6))
            return Type("map", (types.STRING, inner), max_size=max(most, 0))
        if kind != "object":
            return _SCALARS.get(kind)
        views = self.properties.items()
        fields = {name: (key, view.type) for key, view in views if view.type for name in identifiers(key)}
        return Type(self._name, fields=fields)

    def _text_type(self) -> Type:
        source = self.schema.source
        if self._format:
            declared = self._format[0]
            return declared if declared.max_size else replace(declared, max_size=source.get("maxLength", _ROOM))
        longest = max((len(each.encode()) for each in source.get("enum", ()) if type(each) is str), default=_ROOM)
        size = 4 * max(source["maxLength"], 0) if "maxLength" in source else longest
        return replace(types.DYN if INT_OR_STRING in source else types.STRING, max_size=size)

    @cached_property
    def min_bytes(self) -> int:
        """The length of the shortest JSON that fits."""
        if self._format:
            return self._format[1]
        if self.schema.type != "object":
            return {"boolean": 4, "string": 2, "array": 2}.get(self.schema.type, 1)
        required = self.schema.source.get("required", ())
        needed = ((key, view) for key, view in self.properties.items() if key in required and view.type)
        return 2 + sum(len(key) + view.min_bytes + 4 for key, view in needed if view.schema.default is None)

    @cached_property
    def _is_plain(self) -> bool:
        """Whether CEL can use the JSON as it is."""
        schema = self.schema
        if self._format or schema.type == "number" or schema.list_type != "atomic":
            return False
        fields_plain = all(view._is_plain and not view.schema.nullable for view in self.properties.values())
        return fields_plain and (self.element is None or self.element._is_plain)

    def value(self, data: Any) -> Any:
        """Data that does not fit the schema stays as it is, and fails the rule that touches it."""
        if self._is_plain:
            return data
        if type(data) is list and self.element:
            items = [self.element.value(item) for item in data]
            return items if self.schema.list_type == "atomic" else UnorderedList(items, self._identify)
        if type(data) is dict:
            if self.element:
                return {key: self.element.value(item) for key, item in data.items()}
            known = self.properties
            return {
                key: known[key].value(item) if key in known else item for key, item in data.items() if item is not None
            }
        if type(data) is str and self._format:
            with contextlib.suppress(ValueError, EvalError):
                return self._format[2](data)
        return float(data) if type(data) is int and self.schema.type == "number" else data

    def _identify(self, item: Any) -> Hashable:
        if self.schema.list_keys and type(item) is dict:
            item = [item.get(key) for key in self.schema.list_keys]
        return _encode(item) if isinstance(item, list | dict) else item
