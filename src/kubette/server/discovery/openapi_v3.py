"""OpenAPI v3, one document for each group and version, and the single document of v2.

Documents are built off the loop, and kept by the strategies that they describe. A CRD that changes gets new strategies,
so only its own part is built again.
"""

from __future__ import annotations

import asyncio
import functools
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from kubette.api import schema_data
from kubette.api.objects import Obj
from kubette.api.requests import Reply
from kubette.api.resource import Resource, built_ins
from kubette.api.schema import OBJECT_META
from kubette.api.schema_data import schemas_by_kind
from kubette.api.version import VERSION
from kubette.registry.catalog import Catalog
from kubette.registry.strategy import Strategy
from kubette.server.discovery import openapi_v2
from kubette.server.discovery.openapi_paths import META, SCHEMAS, reference, resource_paths
from kubette.server.outbound.aggregation import Aggregator
from kubette.server.wire.encoding import encode
from kubette.server.wire.exchange import Document, Exchange, page_not_found
from kubette.server.wire.negotiation import JSON, not_acceptable, offers
from kubette.tasks import Scope

_REFERENCE = re.compile(rb'"\$ref":"%b([^"]+)"' % SCHEMAS.encode())
_INFO = {"title": "Kubernetes", "version": schema_data.KUBERNETES_VERSION}
_TYPE_FIELDS = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}
_METADATA = {"metadata": {"allOf": [reference(OBJECT_META)]}}
_EMBEDDED = "x-kubernetes-embedded-resource"
_V2_PROTOBUF = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
_SECURITY = {"BearerToken": {"type": "apiKey", "name": "authorization", "in": "header"}}
_VARY = {"Vary": "Accept"}


class OpenApi:
    def __init__(self, catalog: Catalog, aggregator: Aggregator, scope: Scope) -> None:
        self._catalog, self._aggregator, self._scope = catalog, aggregator, scope
        self._generation = -1
        self._custom: dict[str, tuple[Strategy, ...]] = {}  # by path, such as "apis/example.com/v1"
        # By path for v3, and by media type for v2.
        self._documents: dict[str, tuple[tuple[Strategy, ...], Document]] = {}
        self._v2_parts: dict[str, WeakKeyDictionary[Strategy, openapi_v2.Part]] = {
            media: WeakKeyDictionary() for media in (JSON, _V2_PROTOBUF)
        }
        self._building = asyncio.Lock()

    async def serve(self, exchange: Exchange, parts: Sequence[str]) -> Reply:
        if self._generation != self._catalog.generation:
            self._refresh()
        if parts == ["v2"]:
            return Reply(200, await self._v2(exchange.accept))
        if parts == ["v3"]:
            return Reply(200, await self._index())
        path = "/".join(parts[1:]) if parts[:1] == ["v3"] else ""
        if path in self._aggregator.remote_paths() and (route := self._aggregator.route(*parts[2:])):
            return await route(exchange)
        if path not in self._custom and path not in _built_in_paths():
            return page_not_found()
        custom = self._custom.get(path, ())
        document = await self._v3(path, custom)
        if exchange.request.options.get("hash") == await self._hash(path, custom):
            document = replace(document, headers={**_VARY, "Cache-Control": "public, immutable, max-age=31536000"})
        return Reply(200, document)

    def _refresh(self) -> None:
        self._generation, self._custom = self._catalog.generation, {}
        for strategy in self._catalog.custom():
            path = _path_of(strategy.resource)
            self._custom[path] = (*self._custom.get(path, ()), strategy)
        self._documents = {key: kept for key, kept in self._documents.items() if kept[0] == self._custom.get(key)}

    async def _document(self, key: str, custom: tuple[Strategy, ...], build: Callable[[], Document]) -> Document:
        def kept() -> Document | None:
            found = self._documents.get(key)
            return found[1] if found and found[0] == custom else None

        if document := kept():
            return document
        async with self._building:
            document = kept() or await self._scope.compute(build)
            self._documents[key] = custom, document
        return document

    async def _index(self) -> Document:
        served = {**dict.fromkeys(_built_in_paths(), ()), **self._custom}
        urls = {path: f"/openapi/v3/{path}?hash={await self._hash(path, custom)}" for path, custom in served.items()}
        urls |= {path: f"/openapi/v3/{path}" for path in self._aggregator.remote_paths()}
        return Document(encode({"paths": {path: {"serverRelativeURL": urls[path]} for path in sorted(urls)}}))

    async def _hash(self, path: str, custom: tuple[Strategy, ...]) -> str:
        """A built-in document is fixed by the release, so the index can name it without building it."""
        if custom:
            return (await self._v3(path, custom)).etag.strip('"')
        return hashlib.sha256(f"{VERSION} {path}".encode()).hexdigest().upper()

    async def _v3(self, path: str, custom: tuple[Strategy, ...]) -> Document:
        return await self._document(path, custom, lambda: _v3_document(path, custom) if custom else _built_in_v3(path))

    async def _v2(self, accept: str) -> Document:
        known = {JSON: JSON, "*/*": JSON, "application/*": JSON, _V2_PROTOBUF: _V2_PROTOBUF}
        media = next(filter(None, (known.get(offer.media.replace("@", ".")) for offer in offers(accept))), None)
        if media is None:
            raise not_acceptable(JSON, _V2_PROTOBUF)
        custom = tuple(self._catalog.custom())
        return await self._document(media, custom, lambda: _v2_document(custom, media, self._v2_parts[media]))


def _path_of(resource: Resource[Any]) -> str:
    return f"{'apis' if resource.group else 'api'}/{resource.api_version}"


@functools.cache
def _built_in_paths() -> Mapping[str, Sequence[Resource[Any]]]:
    paths: dict[str, list[Resource[Any]]] = {}
    for resource in built_ins().values():
        paths.setdefault(_path_of(resource), []).append(resource)
    return paths


@functools.cache
def _built_in_v3(path: str) -> Document:
    return _v3_document(path, ())


def _v3_document(path: str, custom: Sequence[Strategy]) -> Document:
    paths, schemas = _describe(_built_in_paths().get(path, ()), custom)
    components = {"schemas": _with_referenced(paths, schemas), "securitySchemes": _SECURITY}
    specification = {"openapi": "3.0.0", "info": _INFO, "paths": paths, "components": components}
    return Document.tagged(encode(specification), JSON, _VARY)


@functools.cache
def _built_in_v2(media: str) -> openapi_v2.Part:
    """It also has every built-in schema that a custom resource can refer to."""
    paths, schemas = _describe(list(built_ins().values()), ())
    return openapi_v2.part_from_v3(paths, _with_referenced(paths, schemas), protobuf=media != JSON)


def _v2_document(
    custom: Sequence[Strategy], media: str, known: WeakKeyDictionary[Strategy, openapi_v2.Part]
) -> Document:
    for strategy in custom:
        if strategy not in known:
            paths, schemas = _describe((), [strategy])
            known[strategy] = openapi_v2.part_from_v3(paths, schemas, protobuf=media != JSON)
    parts = [_built_in_v2(media), *(known[strategy] for strategy in custom)]
    data = openapi_v2.as_json(parts, _INFO, _SECURITY) if media == JSON else openapi_v2.as_protobuf(parts, _INFO)
    return Document.tagged(data, media, _VARY)


def _describe(resources: Sequence[Resource[Any]], custom: Sequence[Strategy]) -> tuple[Obj, Obj]:
    """The paths of all these resources, and the schemas of the custom ones."""
    schemas: dict[str, Obj] = {}
    names: dict[tuple[str, str, str], str] = {}
    for strategy in custom:
        for kind, schema in _custom_schemas(strategy).items():
            name = names[strategy.resource.group, strategy.resource.version, kind] = _custom_name(
                strategy.resource, kind
            )
            schemas[name] = schema

    def schema_name(group: str, version: str, kind: str) -> str | None:
        return names.get((group, version, kind)) or schemas_by_kind().get((group, version, kind))

    listed = [(resource, f"{resource.kind}List") for resource in resources]
    listed += [(strategy.resource, strategy.list_kind) for strategy in custom]
    paths = {path: item for entry in listed for path, item in resource_paths(*entry, schema_name)}
    return dict(sorted(paths.items())), schemas


def _with_referenced(paths: Obj, own: Obj) -> Obj:
    schemas, pending = dict(own), _references([paths, own])
    while pending:
        if (name := pending.pop()) not in schemas and name in schema_data.schema_names():
            schemas[name] = _published(name)
            pending += _references(schemas[name])
    return dict(sorted(schemas.items()))


def _references(value: Any) -> list[str]:
    return [name.decode() for name in dict.fromkeys(_REFERENCE.findall(encode(value)))]


def _published(name: str) -> Obj:
    """A built-in schema without the keys that are for our own use."""
    schema = schema_data.schema(name)
    if "properties" not in schema:
        return schema
    fields = schema["properties"].items()
    return {
        **schema,
        "properties": {name: {key: field[key] for key in field if key != "x-go"} for name, field in fields},
    }


def _custom_name(resource: Resource[Any], kind: str) -> str:
    return ".".join((*reversed(resource.group.split(".")), resource.version, kind))


def _custom_schemas(strategy: Strategy) -> dict[str, Obj]:
    """Of a custom kind and of its list."""
    resource = strategy.resource
    root = _as_published({key: value for key, value in strategy.schema.source.items() if key != _EMBEDDED})
    root["properties"] = {**root.get("properties", {}), **_TYPE_FIELDS, **_METADATA}
    items = {"type": "array", "items": reference(_custom_name(resource, resource.kind))}
    fields = {**_TYPE_FIELDS, "items": items, "metadata": {"allOf": [reference(META + "ListMeta")]}}
    schemas = {resource.kind: root, strategy.list_kind: {"type": "object", "required": ["items"], "properties": fields}}
    if strategy.selectable_fields:
        for schema in schemas.values():
            schema["x-kubernetes-selectable-fields"] = [{"fieldPath": path} for path in strategy.selectable_fields]
    return {
        kind: {
            **schema,
            "x-kubernetes-group-version-kind": [{"group": resource.group, "kind": kind, "version": resource.version}],
        }
        for kind, schema in schemas.items()
    }


def _as_published(schema: Obj) -> dict[str, Any]:
    """With what Kubernetes' extensions imply spelt out, for clients that do not know them."""
    changed = {key: value for key, value in schema.items() if key not in ("example", "externalDocs")}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            changed[key] = _as_published(schema[key])
    fields = {name: _as_published(field) for name, field in (schema.get("properties") or {}).items()}
    if schema.get(_EMBEDDED):
        fields |= {**_TYPE_FIELDS, **_METADATA}
        changed["required"] = list(dict.fromkeys((*schema.get("required", ()), "kind", "apiVersion")))
    if schema.get("x-kubernetes-int-or-string") and not schema.keys() & {"anyOf", "allOf"}:
        changed["anyOf"] = [{"type": "integer"}, {"type": "string"}]
    return changed | {"properties": fields} if fields else changed
