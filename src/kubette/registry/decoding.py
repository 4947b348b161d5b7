"""Turns a request's document into the canonical, defaulted object of a built-in type.

The result is what upstream's Go structs would give back: unknown fields and omittable zeros are gone,
and fields that Go always writes are there, as `{}`, `0`, `""` or None.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from kubette.api import quantities
from kubette.api.objects import EMPTY, Obj
from kubette.api.schema import ZEROS, Schema, as_object
from kubette.registry.scalars import SCALARS, Mismatch

# Takes the value, the stored value at the same place (whose shared parts need no work), and a list
# that becomes non-empty if a field is unknown.
Decoder = Callable[[Any, Any, list[None]], Any]
# Sets keys of a new dict whose children are already decoded and defaulted. The children are shared, so it replaces
# them and never mutates them. It must be idempotent.
Defaulter = Callable[[dict[str, Any]], None]

_INTERNED_COUNT, _INTERNED_BYTES = 1024, 16 << 10
_ONLY_STRINGS = frozenset([str])
_encode = msgspec.json.Encoder().encode


class Defaults:
    """One kind's defaults, by the name of the type that they fill, such as "core.v1.Container".

    Plain values are given as `constants`, and the rest are functions registered with `of`. A kind that contains
    another's types, as a Deployment contains a pod's, names that kind's defaults in `embeds`.
    """

    def __init__(self, constants: Mapping[str, Obj] = EMPTY, *, embeds: Sequence[Defaults] = ()) -> None:
        self.defaulters: dict[str, Defaulter] = {}
        self.embedded: dict[str, Defaults] = {}
        for other in embeds:
            self.embedded |= other.embedded | dict.fromkeys(other.defaulters, other)
        for name, values in constants.items():
            self.of(name)(functools.partial(_fill, values))

    def of(self, *type_names: str) -> Callable[[Defaulter], Defaulter]:
        def register(defaulter: Defaulter) -> Defaulter:
            for name in type_names:
                self.defaulters[name if name.startswith("io.k8s.") else f"io.k8s.api.{name}"] = defaulter
            return defaulter

        return register


NO_DEFAULTS = Defaults()


def _fill(values: Obj, target: dict[str, Any]) -> None:
    for key, value in values.items():
        if target.get(key) is None:
            target[key] = value


def decode(
    schema: Schema, document: Any, defaults: Defaults = NO_DEFAULTS, old: Any = None
) -> tuple[dict[str, Any], list[str]]:
    """The object, whose top level is the caller's own, and the paths of unknown fields. Raises `Mismatch`."""
    unknown: list[None] = []
    obj = dict(_decoder(schema, defaults, False)(document, old, unknown))
    return obj, list(unknown_fields(schema, document)) if unknown else []


def unknown_fields(schema: Schema, value: Any, path: str = "") -> Iterator[str]:
    if type(value) is dict:
        schema = as_object(schema)
        for key, item in value.items():
            if (child := schema.child(key)) is None:
                yield f"{path}.{key}".removeprefix(".")
            else:
                yield from unknown_fields(child, item, f"{path}.{key}")
    elif type(value) is list and schema.items:
        for index, item in enumerate(value):
            yield from unknown_fields(schema.items, item, f"{path}[{index}]")


@functools.cache
def _decoder(schema: Schema, defaults: Defaults, rounded: bool) -> Decoder:
    if embedded := defaults.embedded.get(schema.name):
        return _decoder(schema, embedded, rounded)  # so that a template and its pods share their decoded values
    if schema.is_struct:
        struct = _struct_decoder(schema, defaults)
        return _interning(struct) if schema.is_shared else struct
    if schema.type in ("array", "object") and schema.items:
        item = _item_decoder(schema.items, defaults, rounded)
        if schema.type == "object":
            return _map_decoder(schema, item)
        return _interning(_list_decoder(schema, item)) if schema.is_shared else _list_decoder(schema, item)
    if (resolved := as_object(schema)) is not schema:
        return lambda value, old, unknown: (
            _decoder(resolved, defaults, False)(value, old, unknown) if type(value) is dict else value
        )
    convert = SCALARS[schema.type]
    if rounded:
        return lambda value, old, unknown: quantities.rounded_to_millis(convert(value))
    return lambda value, old, unknown: convert(value)


def _go_type(schema: Schema) -> str:
    if schema.name or not schema.items:
        return ".".join(schema.name.split(".")[-2:]) or {"bytes": "[]uint8"}.get(schema.type, schema.type)
    return ("[]" if schema.type == "array" else "map[string]") + _go_type(schema.items)


def _item_decoder(schema: Schema, defaults: Defaults, rounded: bool) -> tuple[Decoder, Any]:
    """With the value that a null item stands for."""
    zero = EMPTY if schema.is_struct else "" if schema.type == "bytes" else ZEROS.get(schema.type)
    return _decoder(schema, defaults, rounded and schema.type == "quantity"), zero


def _list_decoder(schema: Schema, items: tuple[Decoder, Any]) -> Decoder:
    decode_item, zero = items

    def decode_list(value: Any, old: Any, unknown: list[None]) -> Any:
        if type(value) is not list:
            raise Mismatch.of_type(value, _go_type(schema))
        if zero is not None and None in value:
            value = [zero if item is None else item for item in value]
        if not old:
            return [decode_item(item, None, unknown) for item in value]
        kept = set(map(id, old))
        return [
            item if id(item) in kept else decode_item(item, old[index] if index < len(old) else None, unknown)
            for index, item in enumerate(value)
        ]

    return decode_list


def _map_decoder(schema: Schema, items: tuple[Decoder, Any]) -> Decoder:
    decode_item, zero = items
    of_strings = schema.items is not None and schema.items.type == "string"

    def decode_map(value: Any, old: Any, unknown: list[None]) -> Any:
        if type(value) is not dict:
            raise Mismatch.of_type(value, _go_type(schema))
        if of_strings and _ONLY_STRINGS.issuperset(map(type, value.values())):
            return value
        return {key: zero if item is None else decode_item(item, None, unknown) for key, item in value.items()}

    return decode_map


def _struct_decoder(schema: Schema, defaults: Defaults) -> Decoder:
    # Filled on first use: types are recursive, and most of them never appear.
    table: dict[str, tuple[Decoder | None, bool]] = {}
    always: list[tuple[str, Decoder | None, Any]] = []
    defaulter = defaults.defaulters.get(schema.name)
    rounded = ".core.v1." in schema.name  # the core group's resource lists hold nothing finer than a thousandth

    def learn(key: str) -> tuple[Decoder | None, bool] | None:
        if (field := schema.fields.get(key)) is None:
            return None
        kind = field.schema.type
        keep_empty = field.pointer or field.schema.is_struct or kind in ("int-or-string", "any")
        table[key] = (
            None if kind == "string" else _decoder(field.schema, defaults, rounded and kind == "object"),
            keep_empty,
        )
        return table[key]

    for name, field in schema.fields.items():
        if field.always_written:
            nested = not field.pointer and field.schema.is_struct
            zero = None if field.pointer or nested else field.schema.zero
            always.append((name, _decoder(field.schema, defaults, False) if nested else None, zero))

    def decode_struct(value: Any, old: Any, unknown: list[None]) -> Any:
        if type(value) is not dict:
            raise Mismatch.of_type(value, _go_type(schema))
        result = {}
        try:
            for key, item in value.items():
                if (entry := table.get(key) or learn(key)) is None:
                    unknown.append(None)
                elif item is not None:
                    decoder, keep_empty = entry
                    if decoder is None:
                        if type(item) is not str:
                            raise Mismatch.of_type(item, "string")
                    elif old is None:
                        item = decoder(item, None, unknown)
                    elif item is not (before := old.get(key)):
                        item = decoder(item, before, unknown)
                    if item or (keep_empty and item is not None):
                        result[key] = item
        except Mismatch as mismatch:
            mismatch.path.append(key)
            mismatch.struct = mismatch.struct or schema.name.rpartition(".")[2]
            raise
        for key, decoder, zero in always:
            if key not in result:
                result[key] = decoder(EMPTY, None, unknown) if decoder else zero
        if defaulter:
            defaulter(result)
        return result

    return decode_struct


def _interning(decoder: Decoder) -> Decoder:
    known: dict[bytes, Any] = {}

    def decode_once(value: Any, old: Any, unknown: list[None]) -> Any:
        text = _encode(value)
        if (result := known.get(text)) is None:
            before = len(unknown)
            result = decoder(value, old, unknown)
            if len(unknown) == before and len(text) <= _INTERNED_BYTES:
                if len(known) >= _INTERNED_COUNT:
                    known.clear()
                known[text] = result
        return result

    return decode_once
