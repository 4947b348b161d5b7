"""Reads `schema_data.json`: the resources that Kubernetes serves and their OpenAPI schemas, without prose.

Each property also has `x-go`: whether the field is a pointer or omitted when empty, and its protobuf
numbers (several, where it sits in an inlined message). `make schema` writes the file.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

KUBERNETES_VERSION = "v1.34.3"


class _SchemaData(msgspec.Struct):
    resources: list[dict[str, Any]]
    schemas: dict[str, msgspec.Raw]


@functools.cache
def _load() -> _SchemaData:
    return msgspec.json.decode(Path(__file__).with_name("schema_data.json").read_bytes(), type=_SchemaData)


def resources() -> Sequence[dict[str, Any]]:
    """In discovery order."""
    return _load().resources


def schema_names() -> Iterable[str]:
    return _load().schemas.keys()


@functools.cache
def schema(name: str) -> dict[str, Any]:
    """The schema with this OpenAPI name, such as io.k8s.api.core.v1.Pod."""
    decoded: dict[str, Any] = msgspec.json.decode(_load().schemas[name])
    return decoded


@functools.cache
def schemas_by_kind() -> Mapping[tuple[str, str, str], str]:
    """The schemas' names by group, version and kind. Lists, options and the kinds of subresources are among them."""
    return {
        (kind["group"], kind["version"], kind["kind"]): name
        for name in schema_names()
        for kind in schema(name).get("x-kubernetes-group-version-kind", ())
    }
