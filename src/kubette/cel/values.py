"""Values at run time. JSON's are Python's own; every other class names its type in `cel_type`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from kubette.cel import types

MAX_INT, MAX_UINT = 2**63 - 1, 2**64 - 1
_SIZED = (str, list, dict, bytes)
_JSON_TYPES = {
    bool: "bool", int: "int", float: "double", str: "string", bytes: "bytes", list: "list", dict: "map",
    type(None): "null_type",
}  # fmt: skip


class EvalError(Exception):
    """An error value: `&&`, `||`, `all` and `exists` can still reach a result despite one."""


class CostExceeded(Exception):
    def __str__(self) -> str:
        return "operation cancelled: actual cost limit exceeded"


class Uint(int):
    cel_type = "uint"


@dataclass(frozen=True, order=True, slots=True)
class Duration:
    cel_type = types.DURATION.name
    nanos: int


@dataclass(frozen=True, order=True, slots=True)
class Timestamp:
    cel_type = types.TIMESTAMP.name
    nanos: int
    offset_minutes: int = field(default=0, compare=False)  # as it was written, which only `string()` shows


@dataclass(frozen=True, slots=True)
class TypeValue:
    cel_type = "type"
    name: str


@dataclass(frozen=True, slots=True)
class Optional:
    cel_type = types.OPTIONAL
    value: Any
    present: bool = True


NONE = Optional(None, present=False)


class UnorderedList(list[Any]):
    """A schema's set or keyed list: order does not matter to `==`, and `+` merges."""

    cel_type = "list"

    def __init__(self, items: Iterable[Any], identify: Callable[[Any], Hashable]) -> None:
        super().__init__(items)
        self.identify = identify

    def by_identity(self, items: Iterable[Any]) -> dict[Hashable, Any]:
        return {self.identify(item): item for item in items}


class MapOfMaps(dict[str, Any]):
    """A device's attributes by domain. A domain that it lacks reads as an empty map, but is not `in` it."""

    cel_type = "map"

    def __missing__(self, key: str) -> dict[str, Any]:
        return {}


def type_name(kind: type) -> str:
    return _JSON_TYPES.get(kind) or str(getattr(kind, "cel_type", "unknown"))


def is_number(value: Any) -> bool:
    return type(value) in (int, float, Uint)


def equal(left: Any, right: Any) -> bool:
    if isinstance(left, list):
        if not isinstance(right, list) or len(left) != len(right):
            return False
        if isinstance(left, UnorderedList):
            return equal(left.by_identity(left), left.by_identity(right))
        return all(map(equal, left, right))
    if isinstance(left, dict):
        same_keys = isinstance(right, dict) and left.keys() == right.keys()
        return same_keys and all(equal(item, right[key]) for key, item in left.items())
    if type(left) is not type(right):
        return is_number(left) and is_number(right) and left == right
    if type(left) is Optional:
        return left.present == right.present and equal(left.value, right.value)
    return bool(left == right)


def size_of(value: Any) -> int:
    """For costs: a scalar counts as one."""
    return len(value) if isinstance(value, _SIZED) else 1


def checked_int(number: int) -> int:
    if not -MAX_INT - 1 <= number <= MAX_INT:
        raise EvalError("integer overflow")
    return number


def checked_uint(number: int) -> Uint:
    if not 0 <= number <= MAX_UINT:
        raise EvalError("unsigned integer overflow")
    return Uint(number)


def no_overload() -> EvalError:
    return EvalError("no such overload")
