"""The table of functions. The modules of `libraries` fill it, each overload with its signature and cost."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from kubette.cel.types import Type, parse_type

F = TypeVar("F", bound=Callable[..., Any])
# From the sizes of the arguments: their largest possible ones for an estimate, and their real ones in a run.
Measure = Callable[..., int]
MAX_RESULT_SIZE = 10_000_000  # of a string or list that one call builds
_SIGNATURE = re.compile(r"(?:(\S+) \.)?(\S+)\((.*)\) (\S+)")


@dataclass(frozen=True, eq=False)
class Overload:
    is_method: bool
    params: tuple[Type, ...]
    result: Type
    function: Callable[..., Any]
    cost: Measure | None  # None for a constant 1
    result_size: Measure | None  # None if it is unknown, or a scalar's


OVERLOADS: dict[str, list[Overload]] = {}


def define(
    signature: str, function: Callable[..., Any], cost: Measure | None = None, size: Measure | None = None
) -> None:
    """A signature reads "size(list<T>) int", or for a method "string .contains(string) bool"."""
    parts = _SIGNATURE.fullmatch(signature)
    assert parts, signature
    receiver, name, params, result = parts.groups()
    listed = tuple(parse_type(each) for each in (receiver, *params.split(", ")) if each)
    OVERLOADS.setdefault(name, []).append(Overload(bool(receiver), listed, parse_type(result), function, cost, size))


def defines(*signatures: str, cost: Measure | None = None, size: Measure | None = None) -> Callable[[F], F]:
    def register(function: F) -> F:
        for signature in signatures:
            define(signature, function, cost, size)
        return function

    return register


def scan(size: int, *_: int) -> int:
    """The cost of reading through the first argument."""
    return math.ceil(size * 0.1)


def scan_twice(size: int, *_: int) -> int:
    return math.ceil(size * 0.2)


def scan_second(_: int, size: int) -> int:
    return scan(size)


def scan_shorter(left: int, right: int) -> int:
    return scan(min(left, right))


def first(size: int, *_: int) -> int:
    return size


def regex_cost(text: int, pattern: int, *_: int) -> int:
    return scan(text + 1) * math.ceil(pattern * 0.25)
