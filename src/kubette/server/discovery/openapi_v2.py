"""OpenAPI v2, derived from v3: as JSON, and as the protobuf message (gnostic's `openapi.v2.Document`) that Go reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kubette.api.objects import Obj
from kubette.server.discovery.openapi_paths import SCHEMAS
from kubette.server.wire.encoding import encode
from kubette.server.wire.protobuf_replies import field

DEFINITIONS = "#/definitions/"
_NOT_IN_V2 = ("allOf", "anyOf", "oneOf", "not", "nullable", "default")
_KEEPS_UNKNOWN, _KINDS = "x-kubernetes-preserve-unknown-fields", "x-kubernetes-group-version-kind"
_METHOD_FIELDS = {"get": 2, "put": 3, "post": 4, "delete": 5, "patch": 8}


class Part(NamedTuple):
    """Some of the document's paths and definitions, encoded, so that joining parts costs little."""

    paths: bytes
    definitions: bytes


def part_from_v3(v3_paths: Obj, schemas: Obj, *, protobuf: bool) -> Part:
    paths = {
        path: {key: _parameters(value) if key == "parameters" else _operation(value) for key, value in item.items()}
        for path, item in v3_paths.items()
    }
    definitions = {name: _definition(schema) for name, schema in schemas.items()}
    if not protobuf:
        return Part(encode(paths)[1:-1], encode(definitions)[1:-1])
    return Part(
        _named(2, ((path, _path_message(item)) for path, item in paths.items())),
        _named(1, ((name, _schema_message(schema)) for name, schema in definitions.items())),
    )


def as_json(parts: Sequence[Part], info: Obj, security: Obj) -> bytes:
    head = {"swagger": "2.0", "info": info, "securityDefinitions": security, "security": [{"BearerToken": []}]}
    paths, definitions = (b",".join(filter(None, pieces)) for pieces in zip(*parts, strict=True))
    return b'%b,"paths":{%b},"definitions":{%b}}' % (encode(head)[:-1], paths, definitions)


def as_protobuf(parts: Sequence[Part], info: Obj) -> bytes:
    """With what Go clients read: the definitions, and each operation's kind, media types and query parameters."""
    paths, definitions = zip(*parts, strict=True)
    head = field(1, "2.0") + field(2, field(1, info["title"]), field(2, info["version"]))
    return b"".join((head, field(8, *paths), field(9, *definitions)))


def _parameters(parameters: Iterable[Obj]) -> list[Obj]:
    return [{key: value for key, value in each.items() if key != "schema"} | each["schema"] for each in parameters]


def _first_schema(holder: Obj) -> Obj:
    return {"schema": _schema(next(iter(holder["content"].values()))["schema"])} if "content" in holder else {}


def _operation(operation: Obj) -> Obj:
    converted = {key: value for key, value in operation.items() if key != "requestBody"}
    converted["parameters"] = _parameters(operation["parameters"])
    converted["responses"] = {
        code: {"description": response["description"], **_first_schema(response)}
        for code, response in operation["responses"].items()
    }
    if body := operation.get("requestBody"):
        converted["consumes"] = list(body["content"])
        required = body.get("required", False)
        converted["parameters"].insert(0, {"name": "body", "in": "body", "required": required, **_first_schema(body)})
    return converted


def _definition(schema: Obj) -> Obj:
    """Of a custom resource that keeps unknown fields at its top, v2 says only that it is an object."""
    if schema.get(_KEEPS_UNKNOWN):
        kept = {key: schema[key] for key in (_KINDS, "x-kubernetes-selectable-fields") if key in schema}
        return {"type": "object", **kept}
    return _schema(schema)


def _schema(schema: Obj) -> Obj:
    """Where v2 cannot say what v3 does, it says less, so that no client refuses a valid object."""
    converted = {key: value for key, value in schema.items() if key not in _NOT_IN_V2}
    if target := (schema.get("allOf") or [schema])[0].get("$ref"):
        return converted | {"$ref": target.replace(SCHEMAS, DEFINITIONS)}
    if "type" not in schema and any(choice.get("type") == "string" for choice in schema.get("oneOf", ())):
        converted["type"] = "string"  # a Quantity or an IntOrString
    if schema.get("nullable") or schema.get(_KEEPS_UNKNOWN):
        converted.pop("items", None)
        converted.pop("properties", None)
        if schema.get("nullable") or schema.get("type") in ("object", "array"):
            converted.pop("type", None)
    if schema.get(_KEEPS_UNKNOWN) and schema.get("x-kubernetes-embedded-resource"):
        converted.pop("required", None)
    if isinstance(values := schema.get("additionalProperties"), dict) and values.get("nullable"):
        converted.pop("required", None)
    for key in ("items", "additionalProperties"):
        if isinstance(converted.get(key), dict):
            converted[key] = _schema(schema[key])
    if fields := converted.get("properties"):
        converted["properties"] = {name: _schema(child) for name, child in fields.items()}
        if required := schema.get("required"):
            converted["required"] = [name for name in required if not fields.get(name, {}).get("nullable")]
    return converted


def _each(number: int, values: Iterable[bytes | str]) -> bytes:
    return b"".join(field(number, value) for value in values)


def _named(number: int, pairs: Iterable[tuple[str, bytes]]) -> bytes:
    return _each(number, (field(1, name) + field(2, value) for name, value in pairs))


def _extensions(number: int, holder: Obj) -> bytes:
    """Each value travels as YAML text, which JSON is."""
    return _named(number, ((key, field(2, encode(value))) for key, value in holder.items() if key.startswith("x-")))


def _path_message(item: Obj) -> bytes:
    operations = ((number, item[method]) for method, number in _METHOD_FIELDS.items() if method in item)
    return b"".join(field(number, _operation_message(operation)) for number, operation in operations)


def _operation_message(operation: Obj) -> bytes:
    # ParametersItem.parameter.non_body_parameter.query_parameter_sub_schema
    queries = (
        field(1, field(2, field(3, field(2, "query"), field(4, parameter["name"]), field(6, parameter["type"]))))
        for parameter in operation["parameters"]
        if parameter["in"] == "query"
    )
    identity = field(5, operation["operationId"]) + _each(7, operation.get("consumes", ()))
    return identity + _each(8, queries) + _extensions(13, operation)


def _schema_message(schema: Any) -> bytes:
    texts = ((1, "$ref"), (2, "format"), (4, "description"))
    message = b"".join(field(number, schema[key]) for number, key in texts if key in schema)
    message += _each(19, schema.get("required", ()))
    if isinstance(values := schema.get("additionalProperties"), dict):
        message += field(21, field(1, _schema_message(values)))
    if "type" in schema:
        message += field(22, field(1, schema["type"]))
    if isinstance(schema.get("items"), dict):
        message += field(23, field(1, _schema_message(schema["items"])))
    if fields := schema.get("properties"):
        message += field(25, _named(1, ((name, _schema_message(child)) for name, child in fields.items())))
    return message + _extensions(31, schema)
