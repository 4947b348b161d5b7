"""Decodes the protobuf bodies of Go clients into the JSON form of the same object, by the schema's field numbers."""

from __future__ import annotations

import base64
import functools
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kubette.api.resource import split_api_version
from kubette.api.schema import Field, Schema, named_schema
from kubette.api.schema_data import schemas_by_kind
from kubette.api.times import micro_timestamp, timestamp
from kubette.formats.json_text import MAX_DEPTH, TOO_DEEP, check_depth, parse_json

MAGIC = b"k8s\0"
_DELETE_OPTIONS = "io.k8s.apimachinery.pkg.apis.meta.v1.DeleteOptions"
_GO_ZERO_TIME = -62_135_596_800
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type
_INTEGERS = ("int32", "int64", "boolean")

Value = int | bytes


class Leaf(NamedTuple):
    name: str
    field: Field


Layout = dict[int, "Leaf | Layout"]  # a nested layout is a message that JSON inlines


def decode(data: bytes) -> dict[str, Any]:
    """Raises ValueError."""
    if not data.startswith(MAGIC):
        raise ValueError("provided data does not appear to be a protobuf message, expected prefix [107 56 115 0]")
    envelope = _message(data[len(MAGIC) :])
    header = _message(envelope.get(1, b""))
    api_version, kind = _text(header.get(1, b"")), _text(header.get(2, b""))
    name = (
        _DELETE_OPTIONS if kind == "DeleteOptions" else schemas_by_kind().get((*split_api_version(api_version), kind))
    )
    if name is None:
        raise ValueError(f'no kind "{kind}" is registered for version "{api_version}"')
    try:
        obj = {"kind": kind, "apiVersion": api_version, **_struct(named_schema(name), envelope.get(2, b""), 0)}
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    if kind == "CustomResourceDefinition":  # the only recursive type
        check_depth(obj)
    return obj


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * shift)
        if byte < 0x80:
            return value, position + shift + 1
    raise ValueError("proto: unexpected end of a number")


def _fields(message: Value) -> Iterator[tuple[int, Value]]:
    data, position = _bytes(message), 0
    end = len(data)
    while position < end:
        if position + 1 < end and data[position] < 0x80 > data[position + 1] and not data[position] & 5:
            tag, size, position = data[position], data[position + 1], position + 2  # most are this short
        else:
            tag, position = _varint(data, position)
            if tag & 7 in _FIXED_SIZES:
                size = _FIXED_SIZES[tag & 7]
            elif tag & 5:
                raise ValueError(f"proto: illegal wireType {tag & 7}")
            else:
                size, position = _varint(data, position)
        if not tag & 7:
            yield tag >> 3, size
        elif (position := position + size) > end:
            raise ValueError("proto: unexpected EOF")
        else:
            yield tag >> 3, data[position - size : position]


def _message(value: Value) -> dict[int, Value]:
    return dict(_fields(value))


def _bytes(value: Value) -> bytes:
    if isinstance(value, int):
        raise ValueError("proto: wrong wireType = 0 for a string or message")
    return value


def _text(value: Value) -> str:
    return _bytes(value).decode(errors="replace")


def _signed(value: Value) -> int:
    if not isinstance(value, int):
        raise ValueError("proto: wrong wireType = 2 for a number")
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


def _double(value: Value) -> float | int:
    if len(data := _bytes(value)) != 8 or (number := struct.unpack("<d", data)[0]) - number != 0:
        raise ValueError("proto: not a finite double")
    return int(number) if number.is_integer() and abs(number) < 1 << 63 else float(number)


def _time(value: Value, precise: bool) -> str | None:
    parts = _message(value)
    if not parts or (seconds := _signed(parts.get(1, 0))) == _GO_ZERO_TIME:
        return None
    try:
        if precise:
            return f"{timestamp(seconds)[:-1]}{micro_timestamp(_signed(parts.get(2, 0)) // 1000 / 1e6)[19:]}"
        return timestamp(seconds)
    except OverflowError:
        raise ValueError("proto: a time is out of range") from None


def _int_or_string(value: Value) -> int | str:
    parts = _message(value)
    return _text(parts.get(3, b"")) if parts.get(1) else _signed(parts.get(2, 0))


def _embedded_json(value: Value) -> Any:
    raw = _bytes(_message(value).get(1, b""))
    return parse_json(raw) if raw else None


_SCALARS: dict[str, Callable[[Value], Any]] = {
    "string": _text,
    "int32": _signed,
    "int64": _signed,
    "boolean": lambda value: bool(_signed(value)),
    "number": _double,
    "bytes": lambda value: base64.b64encode(_bytes(value)).decode(),
    "quantity": lambda value: _text(_message(value).get(1, b"0")),
    "int-or-string": _int_or_string,
    "time": functools.partial(_time, precise=False),
    "microtime": functools.partial(_time, precise=True),
}


@functools.cache
def layout_of(schema: Schema) -> Layout:
    layout: Layout = {}
    for name, field in schema.fields.items():
        level: Any = layout
        for number in field.proto[:-1]:
            level = level.setdefault(number, {})
        if field.proto:
            level[field.proto[-1]] = Leaf(name, field)
    return layout


def _struct(schema: Schema, message: Value, depth: int) -> dict[str, Any]:
    if depth > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    result: dict[str, Any] = {}
    _fill(result, layout_of(schema), message, depth + 1)
    return result


def _fill(result: dict[str, Any], layout: Layout, message: Value, depth: int) -> None:
    for number, value in _fields(message):
        entry = layout.get(number)
        if entry is None:
            continue  # a field of a newer Kubernetes
        if isinstance(entry, dict):
            _fill(result, entry, value, depth)
            continue
        name, field = entry
        schema = field.schema
        if schema.type == "array" and schema.items:
            result.setdefault(name, []).extend(_items(schema.items, value, depth))
        elif schema.type == "object" and schema.items:
            pair = _message(value)
            result.setdefault(name, {})[_text(pair.get(1, b""))] = _value(schema.items, pair.get(2, b""), depth)
        elif not value and field.omit_empty and not field.pointer and schema.type != "object":
            continue  # Go writes every field that is not a pointer, so this zero means that it was not set
        elif (decoded := _value(schema, value, depth)) is not None:
            result[name] = decoded


def _items(schema: Schema, value: Value, depth: int) -> Iterator[Any]:
    if schema.type in _INTEGERS and isinstance(value, bytes):
        position = 0
        while position < len(value):
            number, position = _varint(value, position)
            yield _SCALARS[schema.type](number)
    else:
        yield _value(schema, value, depth)


def _value(schema: Schema, value: Value, depth: int) -> Any:
    if convert := _SCALARS.get(schema.type):
        return convert(value)
    if schema.type == "object":
        return _struct(schema, value, depth)
    if schema.type == "array":  # as a map's value, a list of strings is wrapped in a message
        return [_text(item) for _, item in _fields(value)]
    package, _, name = schema.name.rpartition(".")
    if name.startswith("JSONSchemaPropsOr"):
        return _schema_union(name, named_schema(f"{package}.JSONSchemaProps"), value, depth)
    return _embedded_json(value)


def _schema_union(name: str, schema: Schema, value: Value, depth: int) -> Any:
    parts = list(_fields(value))
    first, second = ([item for number, item in parts if number == wanted] for wanted in (1, 2))
    if name.endswith("Bool"):
        return _struct(schema, second[-1], depth) if second else any(first)
    if second:
        return [_text(item) if name.endswith("StringArray") else _struct(schema, item, depth) for item in second]
    return _struct(schema, first[-1], depth) if first else None
