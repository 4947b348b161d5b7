"""Encodes built-in objects as protobuf, byte for byte as Go does.

Go writes the fields in the order of their numbers and the keys of a map in sorted order. It writes every field that is
not a pointer, list or map, even when it is zero. A writer is built from each type's schema when the type is first met.
"""

from __future__ import annotations

import base64
import functools
import struct
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from kubette.api.objects import EMPTY, Obj
from kubette.api.resource import split_api_version
from kubette.api.schema import OBJECT_META, Field, Schema, named_schema, schema_of
from kubette.api.schema_data import schemas_by_kind
from kubette.api.times import parse_time
from kubette.server.wire.protobuf import MAGIC, Layout, layout_of

Writer = Callable[[Any], bytes]
ITEMS = 2  # the number of every list's `items`
_META = OBJECT_META.removesuffix("ObjectMeta")
_ONE_BYTE = [bytes([number]) for number in range(0x80)]
_EMPTY_ENCODING_AND_TYPE = b'\x1a\x00"\x00'  # the envelope's last two fields
_ZEROS = {"string": "", "int32": 0, "int64": 0, "boolean": False, "number": 0, "quantity": "0", "int-or-string": 0}
_json = msgspec.json.Encoder().encode


def varint(number: int) -> bytes:
    if 0 <= number < 0x80:
        return _ONE_BYTE[number]
    number %= 1 << 64
    data = bytearray()
    while number > 0x7F:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    data.append(number)
    return bytes(data)


def field(number: int, *parts: bytes | str) -> bytes:
    """A string or a nested message."""
    data = b"".join([part.encode() if isinstance(part, str) else part for part in parts])
    return varint(number << 3 | 2) + varint(len(data)) + data


def encode(obj: Obj) -> bytes:
    message = message_writer(obj.get("apiVersion", ""), obj["kind"])(obj)
    head, tail = envelope(obj, len(message))
    return head + message + tail


def envelope(obj: Obj, size: int) -> tuple[bytes, bytes]:
    """What comes before and after an object's message of this size."""
    header = field(1, field(1, obj.get("apiVersion", "")), field(2, obj["kind"]))
    return MAGIC + header + b"\x12" + varint(size), _EMPTY_ENCODING_AND_TYPE


def watch_event(event_type: str, obj: Obj) -> bytes:
    return field(1, event_type) + field(2, field(1, encode(obj)))


@functools.cache
def message_writer(api_version: str, kind: str) -> Writer:
    if source := _unpublished_kinds().get(kind):
        return _struct_writer(schema_of(source))
    if kind in ("Status", "APIResourceList"):
        return _struct_writer(named_schema(_META + kind))
    return _struct_writer(named_schema(schemas_by_kind()[(*split_api_version(api_version), kind)]))


def _unpublished_kinds() -> Mapping[str, Obj]:
    """The kinds that are not in the schema data."""

    def message(**fields: Obj) -> Obj:
        numbered = {name: {**fields[name], "x-go": {"proto": [number]}} for number, name in enumerate(fields, 1)}
        return {"type": "object", "properties": numbered}

    def repeated(item: Obj) -> Obj:
        return {"type": "array", "items": item}

    text = {"type": "string"}
    metadata = message(metadata={"$ref": OBJECT_META})
    version = message(groupVersion=text, version=text)
    group = message(name=text, versions=repeated(version), preferredVersion=version)
    addresses = repeated(message(clientCIDR=text, serverAddress=text))
    return {
        "PartialObjectMetadata": metadata,
        "PartialObjectMetadataList": message(metadata={"$ref": _META + "ListMeta"}, items=repeated(metadata)),
        "APIVersions": message(versions=repeated(text), serverAddressByClientCIDRs=addresses),
        "APIGroup": group,
        "APIGroupList": message(groups=repeated(group)),
    }


@functools.cache
def _struct_writer(schema: Schema) -> Writer:
    # Built on first use, since a CRD's schema contains itself.
    built = functools.cache(lambda: _layout_writer(layout_of(schema), schema.name))
    return lambda value: built()(value)


def _layout_writer(layout: Layout, type_name: str) -> Writer:
    """Starts from the message of an empty value, and replaces the fields that are set."""
    unset: list[bytes] = []
    named: dict[str, tuple[int, Writer]] = {}
    inlined: list[tuple[int, Writer]] = []
    for position, (number, entry) in enumerate(sorted(layout.items())):
        if isinstance(entry, dict):
            inlined.append((position, _delimited(number, _layout_writer(entry, type_name))))
            unset.append(b"")
        elif (type_name, entry.name) == (_META + "APIResource", "verbs"):
            named[entry.name] = position, _delimited(number, _strings)
            unset.append(b"")
        else:
            write = _field_writer(number, entry.field.schema)
            named[entry.name] = position, write
            unset.append(_unset_field(number, entry.field, write))

    def write_struct(value: Obj) -> bytes:
        parts = unset.copy()
        for name, item in value.items():
            if item is not None and (found := named.get(name)):
                parts[found[0]] = found[1](item)
        for position, write in inlined:
            parts[position] = write(value)
        return b"".join(parts)

    return write_struct


def _unset_field(number: int, described: Field, write: Writer) -> bytes:
    schema = described.schema
    if described.pointer or schema.type in ("array", "bytes") or (schema.type == "object" and schema.items):
        return b""
    if schema.type in _ZEROS:
        return write(_ZEROS[schema.type])
    return write(EMPTY) if schema.type == "object" else field(number)


def _field_writer(number: int, schema: Schema) -> Writer:
    if schema.type == "array" and schema.items:
        write_item = _field_writer(number, schema.items)
        return lambda items: b"".join(map(write_item, items))
    if schema.type == "object" and schema.items:
        return _map_writer(number, schema.items)
    if schema.type in ("int32", "int64", "boolean"):
        tag = varint(number << 3)
        return lambda value: tag + varint(value)
    if schema.type == "number":
        tag = varint(number << 3 | 1)
        return lambda value: tag + struct.pack("<d", value)
    return _delimited(number, _content_writer(schema))


def _map_writer(number: int, values: Schema) -> Writer:
    write_key = _delimited(1, str.encode)
    write_value = _delimited(2, _strings) if values.type == "array" else _field_writer(2, values)

    def entry(pair: tuple[str, Any]) -> bytes:
        return write_key(pair[0]) + (b"" if pair[1] is None else write_value(pair[1]))

    write_entry = _delimited(number, entry)
    return lambda mapping: b"".join(map(write_entry, sorted(mapping.items())))


def _delimited(number: int, content: Writer) -> Writer:
    tag = varint(number << 3 | 2)

    def write(value: Any) -> bytes:
        data = content(value)
        return tag + varint(len(data)) + data

    return write


def _content_writer(schema: Schema) -> Writer:
    if schema.type == "object":
        return _struct_writer(schema)
    package, _, name = schema.name.rpartition(".")
    if name.startswith("JSONSchemaPropsOr"):
        return functools.partial(_schema_union, name, _struct_writer(named_schema(f"{package}.JSONSchemaProps")))
    return _SCALARS[schema.type]


def _schema_union(name: str, write_schema: Writer, value: Any) -> bytes:
    if name.endswith("Bool"):
        return b"\x08\x01" + field(2, write_schema(value)) if isinstance(value, dict) else b"\x08" + varint(value)
    if isinstance(value, dict):
        return field(1, write_schema(value))
    return b"".join(field(2, item if isinstance(item, str) else write_schema(item)) for item in value)


def _strings(values: list[str] | None) -> bytes:
    """A list that Go has given a type of its own is wrapped in a message."""
    return b"".join(field(1, value) for value in values or ())


@functools.lru_cache(maxsize=256)
def _time(text: str) -> bytes:
    """Stored times are in UTC, with no fraction or with six digits."""
    seconds = int(parse_time(text[:19] + "Z"))
    return b"\x08" + varint(seconds) + b"\x10" + varint(int(text[20:-1].ljust(9, "0")))


def _int_or_string(value: int | str) -> bytes:
    if isinstance(value, str):
        return b"\x08\x01\x10\x00" + field(3, value)
    return b"\x08\x00\x10" + varint(value) + field(3)


_SCALARS: dict[str, Writer] = {
    "string": str.encode,
    "bytes": base64.b64decode,
    "quantity": lambda value: field(1, str(value)),
    "int-or-string": _int_or_string,
    "time": _time,
    "microtime": _time,
    "any": lambda value: b"" if value is None else field(1, _json(value)),
}
