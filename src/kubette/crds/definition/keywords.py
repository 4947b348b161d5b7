"""Validates the keywords of each node of a CRD's schema, and above all Kubernetes' own extensions."""

from collections.abc import Iterator

from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.crds.structural import (
    EMBEDDED,
    HEADER_FIELDS,
    LIST_KEYS,
    LIST_TYPE,
    MAP_TYPE,
    PRESERVE,
    RULES,
    Structural,
    resolve,
)

_UNSUPPORTED_MAPS = ("patternProperties", "definitions", "dependencies")
_UNSUPPORTED = ("id", "additionalItems", *_UNSUPPORTED_MAPS, "$ref")
# Of the keywords that may be empty, upstream's structural schema keeps only these when they are.
_KEPT_IF_EMPTY = ("required", "properties", LIST_KEYS, RULES, "not", "additionalProperties", "default")
_TYPES = ("array", "boolean", "integer", "number", "object", "string")
_REASONS = ("FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired")


def children(schema: Structural, path: str) -> Iterator[tuple[Structural, str]]:
    if schema.items:
        yield schema.items, f"{path}.items"
    if schema.values:
        yield schema.values, f"{path}.additionalProperties"
    for name, child in schema.properties.items():
        yield child, f"{path}.properties[{name}]"


def alternatives(schema: Structural, path: str) -> Iterator[tuple[Structural, str]]:
    for word, choices in schema.junctors.items():
        for index, choice in enumerate(choices):
            yield choice, f"{path}.not" if word == "not" else f"{path}.{word}[{index}]"


def wrong(source: Obj, key: str, path: str, why: str) -> FieldError:
    at = f"{path}.{key}"
    return FieldError.invalid(at, source[key], why) if key in source else FieldError.required(at, why)


def structural_part(source: Obj) -> Obj:
    """The keywords of one node that count in the rules for structural schemas."""
    return {
        key: value
        for key, value in source.items()
        if key not in ("example", "externalDocs") and (key in _KEPT_IF_EMPTY or value not in ([], {}))
    }


def first_unsupported(schema: Structural) -> str | None:
    """Why the schema cannot even be judged as structural."""
    source = schema.source
    for key in (*_UNSUPPORTED, "$schema"):
        if key in source and (source[key] or key not in _UNSUPPORTED_MAPS):
            return f"OpenAPIV3Schema '{key}' is not supported"
    if type(source.get("items")) is list and source["items"]:
        return "OpenAPIV3Schema 'items' must be a schema, but is an array"
    if source.get(PRESERVE) is False:
        return f"'{PRESERVE}' must be true or undefined"
    below = (*schema.children(), *(choice for choice, _ in alternatives(schema, "")))
    return next(filter(None, map(first_unsupported, below)), None)


def validate_keywords(
    schema: Structural, path: str, *, in_header: bool = False, no_defaults: str = ""
) -> Iterator[FieldError]:
    source = schema.source
    yield from _validate_plain(schema, path)
    if no_defaults and schema.default is not None:
        yield FieldError.forbidden(f"{path}.default", f"must not be set {no_defaults}")
    if in_header and source.get(EMBEDDED):
        yield FieldError.forbidden(f"{path}.{EMBEDDED}", "must not be used inside of resource meta")
    header = {schema.properties.get(key): key for key in HEADER_FIELDS} if schema.is_resource else {}
    for child, at in (*children(schema, path), *alternatives(schema, path)):
        why = no_defaults
        if schema.root and child in header:
            why = f"in top-level {header[child]}"
        elif in_header and child is schema.values:
            why = "inside additionalProperties applying to object metadata"
        yield from validate_keywords(child, at, in_header=in_header or child in header, no_defaults=why)
    for key, kind, choices in (
        (MAP_TYPE, "object", ("atomic", "granular")),
        (LIST_TYPE, "array", ("atomic", "set", "map")),
    ):
        if key in source and schema.type != kind:
            yield wrong(source, "type", path, f"must be {kind} if {key} is specified")
        if source.get(key, "atomic") not in choices:
            yield FieldError.not_supported(f"{path}.{key}", source[key], choices)
    yield from _validate_list(schema, path)
    for index, rule in enumerate(source.get(RULES, ())):
        yield from _validate_rule(schema, rule, f"{path}.{RULES}[{index}]")


def _validate_plain(schema: Structural, path: str) -> Iterator[FieldError]:
    source = schema.source
    for key in _UNSUPPORTED:
        if key in source and (source[key] or key not in _UNSUPPORTED_MAPS or key == "dependencies"):
            yield FieldError.forbidden(f"{path}.{key}", f"{key} is not supported")
    if schema.type and schema.type not in _TYPES:
        yield FieldError.not_supported(f"{path}.type", schema.type, _TYPES)
    if schema.type == "null":
        yield FieldError.forbidden(f"{path}.type", "type cannot be set to null, use nullable as an alternative")
    if type(source.get("items")) is list and source["items"]:
        yield FieldError.forbidden(f"{path}.items", "items must be a schema object and not an array")
    if source.get("uniqueItems"):
        why = "uniqueItems cannot be set to true since the runtime complexity becomes quadratic"
        yield FieldError.forbidden(f"{path}.uniqueItems", why)
    if schema.properties and source.get("additionalProperties", True) is not True:
        why = "additionalProperties and properties are mutual exclusive"
        yield FieldError.forbidden(f"{path}.additionalProperties", why)
    if source.get(PRESERVE) is False:
        yield FieldError.invalid(f"{path}.{PRESERVE}", False, "must be true or undefined")


def _validate_list(schema: Structural, path: str) -> Iterator[FieldError]:
    items, kind = schema.items, schema.list_type
    if schema.list_keys and kind != "map":
        yield wrong(schema.source, LIST_TYPE, path, f"must be map if {LIST_KEYS} is non-empty")
    if items and items.nullable and kind in ("set", "map"):
        yield FieldError.forbidden(f"{path}.items.nullable", f"cannot be nullable when {LIST_TYPE} is {kind}")
    if kind == "set" and items and schema.type == "array":
        why = f"must be atomic as item of a list with {LIST_TYPE}=set"
        if items.type == "array" and items.list_type != "atomic":
            yield FieldError.invalid(f"{path}.items.{LIST_TYPE}", items.list_type, why)
        elif items.type == "object" and items.source.get(MAP_TYPE) != "atomic":
            yield FieldError.invalid(f"{path}.items.{MAP_TYPE}", items.source.get(MAP_TYPE), why)
    if kind != "map":
        return
    if not schema.list_keys:
        yield FieldError.required(f"{path}.{LIST_KEYS}", f"must not be empty if {LIST_TYPE} is map")
    if items is None:
        yield wrong(schema.source, "items", path, f"must have a single schema if {LIST_TYPE} is map")
    elif items.type != "object":
        yield FieldError.invalid(
            f"{path}.items.type", items.type, f"must be object if parent array's {LIST_TYPE} is map"
        )
    if items:
        yield from _validate_list_keys(schema, items, path)


def _validate_list_keys(schema: Structural, items: Structural, path: str) -> Iterator[FieldError]:
    keys, is_object = schema.list_keys, items.type == "object"
    if is_object and len(set(keys)) < len(keys):
        yield FieldError.invalid(f"{path}.{LIST_KEYS}", keys, "must not contain duplicate entries")
    for key in keys:
        at, because = f"{path}.items.properties[{key}]", f"this property is in {LIST_KEYS}, so it"
        if (field := items.properties.get(key)) is None:
            if is_object:
                yield FieldError.invalid(f"{path}.{LIST_KEYS}", keys, "entries must all be names of item properties")
            continue
        if is_object and field.type in ("array", "object"):
            why = f"must be a scalar type if parent array's {LIST_TYPE} is map"
            yield FieldError.invalid(f"{at}.type", field.type, why)
        if field.default is None and key not in items.source.get("required", ()):
            yield FieldError.required(f"{at}.default", f"{because} must have a default or be a required property")
        if field.nullable:
            yield FieldError.forbidden(f"{at}.nullable", f"{because} cannot be nullable")


def _validate_rule(schema: Structural, rule: Obj, path: str) -> Iterator[FieldError]:
    text, message = rule["rule"].strip(), rule.get("message", "").strip()
    if not text:
        yield FieldError.required(f"{path}.rule", "rule is not specified")
    elif "message" in rule and not message:
        yield FieldError.invalid(f"{path}.message", rule["message"], "must be non-empty if specified")
    elif "\n" in message or "\r" in message:
        yield FieldError.invalid(f"{path}.message", rule["message"], "must not contain line breaks")
    elif "\n" in text and not message:
        yield FieldError.required(f"{path}.message", "message must be specified if rule contains line breaks")
    if not rule.get("messageExpression", "absent").strip():
        yield FieldError.required(f"{path}.messageExpression", "messageExpression must be non-empty if specified")
    if rule.get("reason", "FieldValueInvalid") not in _REASONS:
        yield FieldError.not_supported(f"{path}.reason", rule["reason"], _REASONS)
    try:
        resolve(schema, rule.get("fieldPath", ""))
    except ValueError:
        yield FieldError.invalid(f"{path}.fieldPath", rule["fieldPath"], "must be a valid path")
