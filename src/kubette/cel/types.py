"""Static types, and the rules by which one may stand in for another."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Type:
    name: str
    params: tuple[Type, ...] = ()
    # For an object: by the name in expressions, the key in the data and its type.
    fields: Mapping[str, tuple[str, Type]] | None = field(default=None, compare=False)
    max_size: int = field(default=0, compare=False)  # in a type that a schema declares

    def __str__(self) -> str:
        name = {"?": "dyn", "null_type": "null", DURATION.name: "duration", TIMESTAMP.name: "timestamp"}.get(self.name)
        return name or (f"{self.name}({', '.join(map(str, self.params))})" if self.params else self.name)

    @property
    def is_variable(self) -> bool:
        return self.name in ("K", "T")

    @property
    def is_open(self) -> bool:
        return self.name in ("dyn", "?")


DYN, NULL, TYPE = Type("dyn"), Type("null_type"), Type("type")
UNDECIDED = Type("?")  # of the items of an empty list: it takes on whichever type it meets
BOOL, INT, UINT, DOUBLE, STRING, BYTES = map(Type, ("bool", "int", "uint", "double", "string", "bytes"))
DURATION, TIMESTAMP = Type("google.protobuf.Duration"), Type("google.protobuf.Timestamp")
OPTIONAL = "optional_type"
_NEVER_NULL = frozenset(("bool", "int", "uint", "double", "string", "bytes", "list", "map", "type"))
_SHORT_NAMES = {
    "duration": DURATION.name,
    "timestamp": TIMESTAMP.name,
    "optional": OPTIONAL,
    **{name: f"net.{name}" for name in ("IP", "CIDR")},
}


def list_of(item: Type) -> Type:
    return Type("list", (item,))


def map_of(key: Type, value: Type) -> Type:
    return Type("map", (key, value))


def optional_of(value: Type) -> Type:
    return Type(OPTIONAL, (value,))


def object_of(name: str, /, **fields: Type) -> Type:
    return Type(name, fields={key: (key, each) for key, each in fields.items()})


@functools.cache
def parse_type(text: str) -> Type:
    """From the notation of signatures, such as "map<string;list<T>>". Other capitalized names are Kubernetes'."""
    name, _, inside = text.partition("<")
    name = _SHORT_NAMES.get(name) or (f"kubernetes.{name}" if re.match("[A-Z].|authorization", name) else name)
    return Type(name, tuple(map(parse_type, inside[:-1].split(";", name == "map"))) if inside else ())


def common(left: Type, right: Type) -> Type | None:
    """The type that covers both, if they are compatible."""
    if UNDECIDED in (left, right):
        return right if left == UNDECIDED else left
    if DYN in (left, right):
        return DYN
    if left.name != right.name:
        other = right if left == NULL else left if right == NULL else None
        return other if other and other.name not in _NEVER_NULL else None
    params = [common(*pair) for pair in zip(left.params, right.params, strict=True)]
    return None if None in params else Type(left.name, tuple(filter(None, params))) if params else left


def accepts(parameter: Type, argument: Type, bound: dict[str, Type]) -> bool:
    """`bound` gathers what the parameter's variables stand for."""
    if parameter.is_variable:
        if found := common(bound.get(parameter.name, UNDECIDED), argument):
            bound[parameter.name] = found
        return found is not None
    if argument.is_open:
        return all(accepts(inner, argument, bound) for inner in parameter.params)
    if parameter.name == argument.name:
        return all(accepts(*pair, bound) for pair in zip(parameter.params, argument.params, strict=True))
    return common(parameter, argument) is not None


def substituted(template: Type, bound: Mapping[str, Type]) -> Type:
    if template.is_variable:
        return bound.get(template.name, UNDECIDED)
    return Type(template.name, tuple(substituted(each, bound) for each in template.params))
