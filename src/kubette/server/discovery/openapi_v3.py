"""OpenAPI v3, one document for each group and version, and the single document of v2."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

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

_REFERENCE = re.compile(rb'"\$ref":"%b([^"]+)"' % SCHEMAS.encode())
_INFO = {"title": "Kubernetes", "version": schema_data.KUBERNETES_VERSION}
_TYPE_FIELDS = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}
_V2_PROTOBUF = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
_VARY = {"Vary": "Accept"}


class OpenApi:
    def __init__(self, catalog: Catalog, aggregator: Aggregator) -> None:
        self._catalog, self._aggregator = catalog, aggregator
        self._generation = -1
        self._custom: dict[str, list[Strategy]] = {}  # by path, such as "apis/example.com/v1"
        self._documents: dict[str, Document] = {}  # by path for v3, and by media type for v2

    async def serve(self, exchange: Exchange, parts: Sequence[str]) -> Reply:
        if self._generation != self._catalog.generation:
            self._refresh()
        if parts == ["v2"]:
            return Reply(200, self._v2(exchange.accept))
        if parts == ["v3"]:
            return Reply(200, self._index())
        path = "/".join(parts[1:]) if parts[:1] == ["v3"] else ""
        if path in self._aggregator.remote_paths() and (route := self._aggregator.route(*parts[2:])):
            return await route(exchange)
        if path not in self._custom and path not in _built_in_paths():
            return page_not_found()
        document = self._v3(path)
        if exchange.request.options.get("hash") == self._hash(path):
            document = replace(document, headers={**_VARY, "Cache-Control": "public, immutable, max-age=31536000"})
        return Reply(200, document)

    def _refresh(self) -> None:
        """A CRD that changes gets new rules, so the document of a group whose rules are the same still holds."""
        self._generation, before, self._custom = self._catalog.generation, self._custom, {}
        for strategy in self._catalog.custom():
            self._custom.setdefault(_path_of(strategy.resource), []).append(strategy)
        unchanged = [path for path, strategy in before.items() if strategy == self._custom.get(path)]
        self._documents = {path: self._documents[path] for path in unchanged if path in self._documents}

    def _index(self) -> Document:
        urls = {path: f"/openapi/v3/{path}?hash={self._hash(path)}" for path in (*_built_in_paths(), *self._custom)}
        urls |= {path: f"/openapi/v3/{path}" for path in self._aggregator.remote_paths()}
        return Document(encode({"paths": {path: {"serverRelativeURL": urls[path]} for path in sorted(urls)}}))

    def _hash(self, path: str) -> str:
        """A built-in document is fixed by the release, so the index can name it without building it."""
        if path in self._custom:
            return self._v3(path).etag.strip('"')
        return hashlib.sha256(f"{VERSION} {path}".encode()).hexdigest().upper()

    def _v3(self, path: str) -> Document:
        if path not in self._custom:
            return _built_in_v3(path)
        if path not in self._documents:
            self._documents[path] = _v3_document(_specification(_built_in_paths().get(path, ()), self._custom[path]))
        return self._documents[path]

    def _v2(self, accept: str) -> Document:
        known = {JSON: JSON, "*/*": JSON, "application/*": JSON, _V2_PROTOBUF: _V2_PROTOBUF}
        media = next(filter(None, (known.get(offer.media.replace("@", ".")) for offer in offers(accept))), None)
        if media is None:
            raise not_acceptable(JSON, _V2_PROTOBUF)
        if not self._custom:
            return _built_in_v2(media)
        if media not in self._documents:
            self._documents[media] = _v2_document(self._catalog.custom(), media)
        return self._documents[media]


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
    return _v3_document(_specification(_built_in_paths()[path], ()))


@functools.cache
def _built_in_v2(media: str) -> Document:
    return _v2_document((), media)


def _v3_document(specification: Obj) -> Document:
    return Document(encode(specification), headers=_VARY, tagged=True)


def _v2_document(custom: Sequence[Strategy], media: str) -> Document:
    specification = openapi_v2.from_v3(_specification(list(built_ins().values()), custom))
    data = encode(specification) if media == JSON else openapi_v2.as_protobuf(specification)
    return Document(data, media, _VARY, tagged=True)


def _specification(resources: Sequence[Resource[Any]], custom: Sequence[Strategy]) -> Obj:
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
    pending = _references([paths, schemas])
    while pending:
        if (name := pending.pop()) not in schemas and name in schema_data.schema_names():
            schemas[name] = _published(name)
            pending += _references(schemas[name])
    security = {"BearerToken": {"type": "apiKey", "name": "authorization", "in": "header"}}
    components = {"schemas": dict(sorted(schemas.items())), "securitySchemes": security}
    return {"openapi": "3.0.0", "info": _INFO, "paths": dict(sorted(paths.items())), "components": components}


def _references(value: Any) -> list[str]:
    return [name.decode() for name in dict.fromkeys(_REFERENCE.findall(encode(value)))]


def _published(name: str) -> Obj:
    """A built-in schema without the facts that are for our own use."""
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
    root = dict(_with_headers({**strategy.schema.source, "x-kubernetes-embedded-resource": True}))
    del root["x-kubernetes-embedded-resource"]
    items = {"type": "array", "items": reference(_custom_name(resource, resource.kind))}
    fields = {**_TYPE_FIELDS, "items": items, "metadata": {"allOf": [reference(META + "ListMeta")]}}
    schemas = {resource.kind: root, strategy.list_kind: {"type": "object", "required": ["items"], "properties": fields}}
    return {
        kind: {
            **schema,
            "x-kubernetes-group-version-kind": [{"group": resource.group, "kind": kind, "version": resource.version}],
        }
        for kind, schema in schemas.items()
    }


def _with_headers(schema: Obj) -> Obj:
    """With apiVersion, kind and metadata spelt out in every embedded resource."""
    changed = dict(schema)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            changed[key] = _with_headers(schema[key])
    fields = {name: _with_headers(field) for name, field in (schema.get("properties") or {}).items()}
    if schema.get("x-kubernetes-embedded-resource"):
        fields = {**_TYPE_FIELDS, **fields, "metadata": {"allOf": [reference(OBJECT_META)]}}
    return changed | {"properties": fields} if fields else changed
