"""The structure of a value, as decoding, patching, field ownership and protobuf walk it.

Built-in kinds and CRDs both get theirs from an OpenAPI schema, through `shape_of`.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from kubette.api import schema_data

Type = Literal[
    "object", "array", "string", "int32", "int64", "number", "boolean",
    "bytes", "int-or-string", "quantity", "time", "microtime", "any",
]  # fmt: skip
OBJECT_META = "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"
_SPECIAL_TYPES: dict[str, Type] = {
    "Quantity": "quantity",
    "Time": "time",
    "MicroTime": "microtime",
    "IntOrString": "int-or-string",
    "FieldsV1": "any",
    "RawExtension": "any",
}


@dataclass(frozen=True, eq=False)
class Field:
    shape: Schema
    default: Any  # the schema's, which a list key falls back on
    pointer: bool  # a zero is kept, and differs from an absent value
    omit_empty: bool
    omit_zero: bool
    proto: tuple[int, ...]
    patch_strategies: tuple[str, ...]
    merge_key: str


@dataclass(frozen=True, eq=False)
class Schema:
    """An "object" has named `fields`, or `items` for the values of a map; an "array" has `items`."""

    type: Type
    schema: Mapping[str, Any]
    name: str = ""  # the OpenAPI name of a built-in type
    atomic: bool = False  # one manager owns the whole value

    @functools.cached_property
    def fields(self) -> Mapping[str, Field]:
        fields = {name: _field_of(schema) for name, schema in (self.schema.get("properties") or {}).items()}
        if self.schema.get("x-kubernetes-embedded-resource"):
            header = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"$ref": OBJECT_META}}
            fields |= {name: _field_of(schema) for name, schema in header.items()}
        return fields

    @functools.cached_property
    def items(self) -> Schema | None:
        schema = self.schema.get("items" if self.type == "array" else "additionalProperties")
        if isinstance(schema, Mapping):
            return shape_of(schema)
        return (
            ANY if schema or self.type == "array" or self.schema.get("x-kubernetes-preserve-unknown-fields") else None
        )

    @functools.cached_property
    def list_keys(self) -> tuple[str, ...]:
        """The fields that identify an item. Empty for a set of scalars and for an atomic list."""
        merge_key = self.schema.get("x-kubernetes-patch-merge-key")
        keys = self.schema.get("x-kubernetes-list-map-keys") or ([merge_key] if merge_key else [])
        return () if self.atomic else tuple(keys)

    def child(self, key: str) -> Schema | None:
        """The shape of an object's value under this key; None if the key is unknown."""
        field = self.fields.get(key)
        return field.shape if field else self.items


ANY = Schema("any", {"x-kubernetes-preserve-unknown-fields": True})


@functools.cache
def named_shape(name: str) -> Schema:
    schema = schema_data.schema(name)
    if special := _SPECIAL_TYPES.get(name.rpartition(".")[2]):
        return Schema(special, ANY.schema if special == "any" else schema, name, atomic=special == "any")
    return replace(shape_of(schema), name=name)


def shape_of(schema: Mapping[str, Any]) -> Schema:
    """For a CRD, mark the root with x-kubernetes-embedded-resource to give it apiVersion, kind and metadata."""
    map_type = schema.get("x-kubernetes-map-type")
    if reference := (schema.get("allOf") or [schema])[0].get("$ref"):
        shape = named_shape(reference.rpartition("/")[2])
        return replace(shape, atomic=map_type == "atomic") if map_type else shape
    match schema.get("type"):
        case "object":
            return Schema("object", schema, atomic=map_type == "atomic")
        case "array":
            merged = "merge" in schema.get("x-kubernetes-patch-strategy", "")
            list_type = schema.get("x-kubernetes-list-type") or ("map" if merged else "atomic")
            return Schema("array", schema, atomic=list_type == "atomic")
        case "string":
            return Schema("bytes" if schema.get("format") == "byte" else "string", schema)
        case "integer":
            return Schema("int32" if schema.get("format") == "int32" else "int64", schema)
        case "number" | "boolean" as scalar:
            return Schema(scalar, schema)
    if schema.get("x-kubernetes-int-or-string"):
        return Schema("int-or-string", schema)
    return Schema("any", {**schema, **ANY.schema})


def _field_of(schema: Mapping[str, Any]) -> Field:
    go = schema.get("x-go", {})
    strategies = schema.get("x-kubernetes-patch-strategy")
    return Field(
        shape_of(schema),
        default=schema.get("default"),
        pointer=go.get("pointer", False),
        omit_empty=go.get("omitempty", False),
        omit_zero=go.get("omitzero", False),
        proto=tuple(go.get("proto", ())),
        patch_strategies=tuple(strategies.split(",")) if strategies else (),
        merge_key=schema.get("x-kubernetes-patch-merge-key", ""),
    )
