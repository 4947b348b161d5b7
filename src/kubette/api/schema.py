"""The structure of a value, as decoding, patching, field ownership and protobuf walk it.

Built-in kinds and CRDs both get theirs from an OpenAPI schema, through `schema_of`.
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
_SCHEMA_UNIONS = ("JSONSchemaPropsOrArray", "JSONSchemaPropsOrBool", "JSONSchemaPropsOrStringArray")
_SPECIAL_TYPES: dict[str, Type] = {
    "Quantity": "quantity",
    "Time": "time",
    "MicroTime": "microtime",
    "IntOrString": "int-or-string",
    "FieldsV1": "any",
    "RawExtension": "any",
}

ZEROS: dict[Type, Any] = {
    "string": "", "boolean": False, "int32": 0, "int64": 0, "number": 0, "int-or-string": 0, "quantity": "0",
}  # fmt: skip
# The pods of one workload repeat these types.
_SHARED_TYPES = {
    f"io.k8s.api.core.v1.{name}"
    for name in (
        *("PodSpec", "Container", "Volume", "Affinity", "Toleration", "TopologySpreadConstraint", "PodCondition"),
        *("Probe", "ResourceRequirements", "EnvVar", "ContainerPort", "VolumeMount", "SecurityContext"),
    )
}


@dataclass(frozen=True, eq=False)
class Field:
    schema: Schema
    default: Any  # the schema's, which a list key falls back on
    pointer: bool  # a zero is kept, and differs from an absent value
    omit_empty: bool
    omit_zero: bool
    proto: tuple[int, ...]
    patch_strategies: tuple[str, ...]
    merge_key: str

    @property
    def always_written(self) -> bool:
        """Whether Go writes this field even when nobody has set it."""
        if not self.omit_empty or self.omit_zero:
            return not self.omit_zero
        # Go's omitempty has no effect on a struct, and these scalars are structs too.
        struct_like = self.schema.type in ("quantity", "time", "microtime", "int-or-string", "any")
        return not self.pointer and (struct_like or self.schema.is_struct)


@dataclass(frozen=True, eq=False)
class Schema:
    """An "object" has named `fields`, or `items` for the values of a map; an "array" has `items`."""

    type: Type
    source: Mapping[str, Any]  # the OpenAPI schema
    name: str = ""  # the OpenAPI name of a built-in type
    atomic: bool = False  # one manager owns the whole value

    @functools.cached_property
    def fields(self) -> Mapping[str, Field]:
        fields = {name: _field_of(source) for name, source in (self.source.get("properties") or {}).items()}
        if self.source.get("x-kubernetes-embedded-resource"):
            header = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"$ref": OBJECT_META}}
            fields |= {name: _field_of(source) for name, source in header.items()}
        return fields

    @functools.cached_property
    def items(self) -> Schema | None:
        source = self.source.get("items" if self.type == "array" else "additionalProperties")
        if isinstance(source, Mapping):
            return schema_of(source)
        return (
            ANY if source or self.type == "array" or self.source.get("x-kubernetes-preserve-unknown-fields") else None
        )

    @functools.cached_property
    def list_keys(self) -> tuple[str, ...]:
        """The fields that identify an item. Empty for a set of scalars and for an atomic list."""
        merge_key = self.source.get("x-kubernetes-patch-merge-key")
        keys = self.source.get("x-kubernetes-list-map-keys") or ([merge_key] if merge_key else [])
        return () if self.atomic else tuple(keys)

    @property
    def is_struct(self) -> bool:
        return self.type == "object" and self.items is None

    @property
    def is_shared(self) -> bool:
        """Whether equal values decode to one instance, so that later steps can remember results by identity."""
        # Containers differ too often for their list to be worth sharing.
        listed = (
            self.items if self.type == "array" and self.items and not self.items.name.endswith(".Container") else None
        )
        return (listed or self).name in _SHARED_TYPES

    @functools.cached_property
    def zero(self) -> Any:
        """What Go writes for a value of this type that nobody has set or defaulted."""
        if not self.is_struct:
            return ZEROS.get(self.type)
        written = ((name, field) for name, field in self.fields.items() if field.always_written)
        return {name: None if field.pointer else field.schema.zero for name, field in written}

    @functools.cached_property
    def derived(self) -> dict[object, Any]:
        """What other modules build from this schema. In a cache of their own, it would outlive its CRD."""
        return {}

    def child(self, key: str) -> Schema | None:
        """The schema of an object's value under this key; None if the key is unknown."""
        field = self.fields.get(key)
        return field.schema if field else self.items


ANY = Schema("any", {"x-kubernetes-preserve-unknown-fields": True})


@functools.cache
def named_schema(name: str) -> Schema:
    source = schema_data.schema(name)
    if special := _SPECIAL_TYPES.get(name.rpartition(".")[2]):
        return Schema(special, ANY.source if special == "any" else source, name, atomic=special == "any")
    return replace(schema_of(source), name=name)


def schema_of(source: Mapping[str, Any]) -> Schema:
    """For a CRD, mark the root with x-kubernetes-embedded-resource to give it apiVersion, kind and metadata."""
    map_type = source.get("x-kubernetes-map-type")
    if reference := (source.get("allOf") or [source])[0].get("$ref"):
        schema = named_schema(reference.rpartition("/")[2])
        return replace(schema, atomic=map_type == "atomic") if map_type else schema
    match source.get("type"):
        case "object":
            return Schema("object", source, atomic=map_type == "atomic")
        case "array":
            merged = "merge" in source.get("x-kubernetes-patch-strategy", "")
            list_type = source.get("x-kubernetes-list-type") or ("map" if merged else "atomic")
            return Schema("array", source, atomic=list_type == "atomic")
        case "string":
            return Schema("bytes" if source.get("format") == "byte" else "string", source)
        case "integer":
            return Schema("int32" if source.get("format") == "int32" else "int64", source)
        case "number" | "boolean" as scalar:
            return Schema(scalar, source)
    if source.get("x-kubernetes-int-or-string"):
        return Schema("int-or-string", source)
    return Schema("any", {**source, **ANY.source})


def _field_of(source: Mapping[str, Any]) -> Field:
    go = source.get("x-go", {})
    strategies = source.get("x-kubernetes-patch-strategy")
    return Field(
        schema_of(source),
        default=source.get("default"),
        pointer=go.get("pointer", False),
        omit_empty=go.get("omitempty", False),
        omit_zero=go.get("omitzero", False),
        proto=tuple(go.get("proto", ())),
        patch_strategies=tuple(strategies.split(",")) if strategies else (),
        merge_key=source.get("x-kubernetes-patch-merge-key", ""),
    )


def as_object(schema: Schema) -> Schema:
    """What a value of this type is if it is an object. Only the unions in a CRD's schema are then another type."""
    package, _, name = schema.name.rpartition(".")
    return named_schema(f"{package}.JSONSchemaProps") if name in _SCHEMA_UNIONS else schema
