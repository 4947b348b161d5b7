"""What the kinds of dynamic resource allocation share: bounded lists, names and opaque settings."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import msgspec

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.cel.devices import MAX_COST, worst_cost
from kubette.cel.program import InvalidExpression
from kubette.kinds.core.pod.storage_sources import validate_driver_name
from kubette.registry import checks
from kubette.registry.checks import Errors

Check = Callable[[Any, str], Errors]
MAX_ITEMS = 32
_MAX_TEXT_BYTES, _MAX_POOL_LENGTH, _MAX_IDENTIFIER_LENGTH = 10 << 10, 253, 32
_identifier = names.name_rule(
    "[A-Za-z_][A-Za-z0-9_]*",
    1 << 30,
    "a valid C identifier must start with alphabetic character or '_', "
    "followed by a string of alphanumeric characters or '_'",
    *("my_name", "MY_NAME", "MyName"),
)
_MAX_EXPRESSION_BYTES = 10 << 10


def each(
    parent: Obj,
    key: str,
    path: str,
    check: Check,
    *,
    most: int = MAX_ITEMS,
    unique: str | Callable[[Any], Hashable] | None = None,
) -> Errors:
    """Checks the list `parent[key]`. `unique` is the field that tells its items apart, or a function that does."""
    seen: set[Hashable] = set()
    for item, at in checks.items(parent, key, path):
        yield from check(item, at)
        if isinstance(unique, str):
            yield from checks.unique(item[unique], seen, f"{at}.{unique}")
        elif unique:
            yield from checks.unique(unique(item), seen, at)
    yield from checks.max_items(parent, key, most, path)


def validate_pool_name(name: str, path: str) -> Errors:
    if not name:
        yield FieldError.required(path)
        return
    yield from checks.max_bytes(name, _MAX_POOL_LENGTH, path)
    for part in name.split("/"):
        yield from checks.follows(names.dns_subdomain, part, path)


def validate_attribute_name(name: str, path: str) -> Errors:
    """An identifier, with an optional domain before it."""
    *domain, identifier = name.split("/")
    if not name:
        yield FieldError.required(path, "name required")
        return
    if len(domain) > 1:
        return  # upstream lets these through
    if domain == [""]:
        yield FieldError.required(path, "the domain must not be empty")
    elif domain:
        yield from validate_driver_name(domain[0], path)
    if not identifier:
        yield FieldError.required(path, "the name must not be empty")
        return
    yield from checks.max_bytes(identifier, _MAX_IDENTIFIER_LENGTH, path)
    yield from checks.follows(_identifier, identifier, path)


def validate_configuration(configuration: Obj, path: str) -> Errors:
    if (opaque := configuration.get("opaque")) is None:
        yield FieldError.required(f"{path}.opaque")
        return
    yield from validate_driver_name(opaque["driver"], f"{path}.opaque.driver")
    if opaque["parameters"] is None:
        yield FieldError.required(f"{path}.opaque.parameters")
    else:
        yield from validate_driver_data(opaque["parameters"], f"{path}.opaque.parameters")


def validate_driver_data(data: object, path: str) -> Errors:
    if len(msgspec.json.encode(data)) > _MAX_TEXT_BYTES:
        yield FieldError.too_long(path, _MAX_TEXT_BYTES)
    elif type(data) is not dict:
        yield FieldError.invalid(path, "<value omitted>", "must be a valid JSON object")


def validate_selector(selector: Obj, path: str) -> Errors:
    if "cel" not in selector:
        yield FieldError.required(f"{path}.cel")
        return
    expression, at = selector["cel"]["expression"], f"{path}.cel.expression"
    try:
        if len(expression.encode()) > _MAX_EXPRESSION_BYTES:
            yield FieldError.too_long(at, _MAX_EXPRESSION_BYTES)
        elif worst_cost(expression) > MAX_COST:
            yield FieldError.forbidden(at, "too complex, exceeds cost limit")
    except InvalidExpression as error:
        yield FieldError.invalid(at, expression, str(error))


def without(value: Any, path: Sequence[str], *keys: str) -> Any:
    """A copy without these keys in what is at the path. A list on the way stands for each of its items."""
    if type(value) is list:
        return [without(item, path, *keys) for item in value]
    if not path:
        return {key: item for key, item in value.items() if key not in keys}
    return {**value, path[0]: without(value[path[0]], path[1:], *keys)} if value.get(path[0]) else value
