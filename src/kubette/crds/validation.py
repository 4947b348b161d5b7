"""Checks a value against the OpenAPI keywords of its schema. What an update leaves unchanged is not checked again."""

import math
from collections.abc import Iterator
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError, quote
from kubette.api.objects import Obj
from kubette.cel import regex
from kubette.cel.formats import FORMATS
from kubette.crds.structural import (
    ABSENT,
    INT_OR_STRING,
    Structural,
    canonical,
    field_path,
    keyed_path,
    old_field,
    same,
)
from kubette.registry import checks, metadata

NO_FIELD = "<nil>"  # how upstream prints the path of an error that has none
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}


def violations(schema: Structural, value: Any, old: Any = ABSENT, path: str = "") -> list[FieldError]:
    problems: list[FieldError] = []
    _check(schema, value, old, path, problems)
    return list(dict.fromkeys(problems))


def _check(schema: Structural, value: Any, old: Any, path: str, problems: list[FieldError]) -> None:
    if old is not ABSENT and same(value, old):
        return
    source, found = schema.source, _TYPES.get(type(value), "null")
    if found != schema.type and not _fits(schema, found):
        wanted = "integer,string" if INT_OR_STRING in source else schema.type
        problems.append(_not_of_type(path, wanted, found))
    if schema.junctors and value is not None:
        problems += _junctor_violations(schema, value, path)
    if found == "string":
        problems += _string_violations(source, value, path)
    elif found in ("integer", "number"):
        problems += _number_violations(source, value, path)
    elif found == "array":
        if schema.items:
            for index, (item, before) in enumerate(zip(value, schema.old_items(value, old), strict=True)):
                _check(schema.items, item, before, f"{path}[{index}]", problems)
        _check_count(source, "Items", len(value), path, problems)
    elif found == "object":
        _check_object(schema, value, old, path, problems)
    if (choices := source.get("enum")) and (value is None or not any(same(value, each) for each in choices)):
        shown = (each if type(each) is str else canonical(each).decode() for each in choices)
        problems.append(FieldError.not_supported(path or NO_FIELD, value, shown))


def _fits(schema: Structural, found: str) -> bool:
    if found == "null" and schema.nullable:
        return True
    if INT_OR_STRING in schema.source:
        return found in ("integer", "string")
    return not schema.type or (found, schema.type) == ("integer", "number")


def _not_of_type(path: str, wanted: str, found: str) -> FieldError:
    return FieldError.type_invalid(path or NO_FIELD, found, f"{path} in body must be of type {wanted}: {quote(found)}")


def _should(path: str, value: object, what: str) -> FieldError:
    return FieldError.invalid(path or NO_FIELD, value, f"{path} in body should {what}")


def _check_object(schema: Structural, value: Obj, old: Any, path: str, problems: list[FieldError]) -> None:
    _check_count(schema.source, "Properties", len(value), path, problems)
    for key, item in value.items():
        if child := schema.child(key):
            _check(child, item, old_field(old, key), field_path(path, key), problems)
        elif schema.source.get("additionalProperties") is False:
            why = f"{path}.{key} in body is a forbidden property"
            problems.append(FieldError.invalid(path or NO_FIELD, key, why))
    for key in schema.source.get("required", ()):
        if key not in value:
            problems.append(FieldError.required(field_path(path, key)))


def _check_count(source: Obj, things: str, count: int, path: str, problems: list[FieldError]) -> None:
    if count < (least := source.get(f"min{things}", 0)):
        problems.append(_should(path, count, f"have at least {least} {things.lower()}"))
    if count > (most := source.get(f"max{things}", count)):
        problems.append(FieldError.too_many(path or NO_FIELD, count, most))


def _string_violations(source: Obj, value: str, path: str) -> Iterator[FieldError]:
    if len(value) > source.get("maxLength", math.inf):
        yield FieldError.too_long(path, source["maxLength"])
    elif len(value) < source.get("minLength", 0):
        yield _should(path, value, f"be at least {source['minLength']} chars long")
    elif "pattern" in source and not regex.matches(value, source["pattern"]):
        yield _should(path, value, f"match '{source['pattern']}'")
    if (form := source.get("format")) and (check := FORMATS.get(form.replace("-", ""))) and not check(value):
        yield _not_of_type(path, form, value)


def _number_violations(source: Obj, value: float, path: str) -> Iterator[FieldError]:
    if source.get("type") == "integer" and type(value) is float:
        yield FieldError.invalid(NO_FIELD, "", f"Checked value must be of type integer (default format) in {path}")
    if (factor := source.get("multipleOf")) is not None:
        factor = int(factor) if type(value) is int else factor  # so upstream refuses 3 as a multiple of 0.1
        if factor <= 0:
            yield FieldError.invalid(path, factor, f"factor MultipleOf declared for {path} must be positive: {factor}")
        elif not _is_multiple(value, factor):
            yield _should(path, value, f"be a multiple of {factor}")
    for keyword, sign, word in (("minimum", -1, "greater"), ("maximum", 1, "less")):
        if (limit := source.get(keyword)) is not None:
            exclusive = source.get(f"exclusive{keyword.title()}")
            if sign * value > sign * limit or (exclusive and value == limit):
                yield _should(path, value, f"be {word} than {'' if exclusive else 'or equal to '}{limit}")


def _is_multiple(value: float, factor: float) -> bool:
    """Upstream allows for rounding only just above a whole quotient. So 1.1 is a multiple of 0.01, and 19.99 is not."""
    if type(value) is int:
        return value % factor == 0
    quotient = 1 / factor * value if factor < 1 else value / factor
    if not abs(quotient) < 1 << 53:
        return False
    whole = math.trunc(quotient)
    return quotient == whole or (whole > 0 and (quotient - whole) / (quotient + whole) < 1e-9)


def _junctor_violations(schema: Structural, value: Any, path: str) -> Iterator[FieldError]:
    for word, choices in schema.junctors.items():
        results = [violations(choice, value, ABSENT, path) for choice in choices]
        passed = results.count([])
        if word == "not" and passed:
            complaint = "not validate the schema (not)"
        elif word == "allOf" and passed < len(results):
            complaint = "validate all the schemas (allOf)" + ("" if passed else ". None validated")
            yield from (problem for result in results for problem in result)
        elif word == "anyOf" and not passed:
            complaint = "validate at least one schema (anyOf)"
        elif word == "oneOf" and passed != 1:
            count = f"{passed} valid alternatives" if passed else "none valid"
            complaint = f"validate one and only one schema (oneOf). Found {count}"
        else:
            continue
        yield FieldError.invalid(NO_FIELD, "", f"{quote(path)} must {complaint}")
        if word in ("anyOf", "oneOf") and not passed:
            # The alternative that came closest explains the failure.
            yield from max(zip(choices, results, strict=True), key=lambda pair: _reach(pair[0], value) - len(pair[1]))[
                1
            ]


def _reach(schema: Structural, value: Any) -> int:
    """How many of the value's fields the schema has something to say about."""
    if type(value) is not dict:
        return 0
    return sum(4 + _reach(child, value[key]) for key, child in schema.properties.items() if key in value)


def _parts(schema: Structural, value: Any, path: str) -> Iterator[tuple[Structural, Any, str]]:
    """The value and all below it, where there may be a set, a keyed list or an embedded resource."""
    yield schema, value, path
    if type(value) is dict:
        for key, item in value.items():
            if (child := schema.child(key)) and child.has_identities:
                yield from _parts(child, item, keyed_path(schema, path, key))
    elif type(value) is list and schema.items and schema.items.has_identities:
        for index, item in enumerate(value):
            yield from _parts(schema.items, item, f"{path}[{index}]")


def duplicates(root: Structural, obj: Any) -> Iterator[FieldError]:
    for schema, items, path in _parts(root, obj, ""):
        if schema.list_type == "atomic" or type(items) is not list:
            continue
        counts: dict[bytes, int] = {}
        for index, item in enumerate(items):
            if schema.list_keys and item is not None and type(item) is not dict:
                yield FieldError.invalid(f"{path}[{index}]", item, "must be an object for an array of list-type map")
                break
            key = schema.key_of(item)
            counts[key] = counts.get(key, 0) + 1
            if counts[key] == 2:
                shown = (
                    {key: item[key] for key in schema.list_keys if key in item} if schema.list_keys and item else item
                )
                yield FieldError.duplicate(f"{path}[{index}]", shown)


def embedded_violations(root: Structural, obj: Any, path: str = "") -> Iterator[FieldError]:
    for schema, value, at in _parts(root, obj, path):
        if not schema.is_resource or not at or type(value) is not dict:
            continue
        for key in ("apiVersion", "kind"):
            if key not in value:
                yield FieldError.required(f"{at}.{key}", "must not be empty")
            elif not value[key]:
                yield FieldError.invalid(f"{at}.{key}", "", "must not be empty")
        if (version := value.get("apiVersion", "")).count("/") > 1:
            yield FieldError.invalid(f"{at}.apiVersion", version, f"unexpected GroupVersion string: {version}")
        if kind := value.get("kind"):
            yield from checks.kind_name(kind, f"{at}.kind")
        if meta := value.get("metadata"):
            named = {"name": "unnamed", **meta}
            yield from metadata.validate_new(
                named, names.path_segment, namespaced="namespace" in meta, path=f"{at}.metadata"
            )
