"""Lists, maps, sets and optionals."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from kubette.cel.functions import define, defines, first
from kubette.cel.libraries.operators import ORDERED
from kubette.cel.values import (
    NONE,
    Duration,
    EvalError,
    MapOfMaps,
    Optional,
    Uint,
    UnorderedList,
    checked_int,
    checked_uint,
    equal,
    no_overload,
)


@defines("_[_](list<T>, int) T", "_[_](map<K;T>, K) T")
def _at(container: Any, key: Any) -> Any:
    if not (found := _maybe_at(container, key)).present:
        raise EvalError(f"{'index out of bounds' if isinstance(container, list) else 'no such key'}: {key}")
    return found.value


@defines(
    *(f"_[?_]({container}) optional<T>" for container in ("list<T>, int", "map<K;T>, K")),
    *(
        f"{name}(optional<{rest}) optional<T>"
        for name in ("_[_]", "_[?_]")
        for rest in ("list<T>>, int", "map<K;T>>, K")
    ),
)
def _maybe_at(container: Any, key: Any) -> Optional:
    if type(container) is Optional:
        return _maybe_at(container.value, key) if container.present else NONE
    if isinstance(container, list):
        return Optional(container[key]) if 0 <= key < len(container) else NONE
    return Optional(container[key]) if _has_key(key, container) or type(container) is MapOfMaps else NONE


@defines("@in(K, map<K;T>) bool")
def _has_key(key: Any, container: Any) -> bool:
    if not isinstance(container, dict):
        raise no_overload()
    return not isinstance(key, list | dict | Optional) and key in container


@defines("@in(T, list<T>) bool", cost=lambda _, size: size)
def _has_item(item: Any, items: list[Any]) -> bool:
    return item in items if type(item) is str else any(equal(item, each) for each in items)


@defines("_+_(list<T>, list<T>) list<T>", size=operator.add)
def _joined(left: list[Any], right: list[Any]) -> list[Any]:
    if isinstance(left, UnorderedList):
        return UnorderedList(left.by_identity([*left, *right]).values(), left.identify)
    return left + right


def _place(indexes: Iterable[int], items: list[Any], item: Any) -> int:
    return next((index for index in indexes if equal(items[index], item)), -1)


def _extreme(choose: Callable[..., Any], items: list[Any]) -> Any:
    if not items:
        raise EvalError(f"{choose.__name__} called on empty list")
    return choose(items)


def _sum(zero: Any, items: list[Any]) -> Any:
    kind = type(items[0] if items else zero)
    if any(type(item) is not kind for item in items) or kind not in (int, Uint, float, Duration):
        raise no_overload()
    if kind is Duration:
        return Duration(checked_int(sum(item.nanos for item in items)))
    total = functools.reduce(operator.add, items, 0)
    return float(total) if kind is float else checked_int(total) if kind is int else checked_uint(total)


def _contains_all(items: list[Any], wanted: list[Any]) -> bool:
    return all(_has_item(item, items) for item in wanted)


def _define_by_type() -> None:
    for kind in ("string", "bytes", "list<T>", "map<K;T>"):
        define(f"size({kind}) int", len)
        define(f"{kind} .size() int", len)
    for kind in ORDERED:
        define(
            f"list<{kind}> .isSorted() bool", lambda items: not any(a > b for a, b in itertools.pairwise(items)), first
        )
        for choose in (min, max):
            define(f"list<{kind}> .{choose.__name__}() {kind}", functools.partial(_extreme, choose), first)
    for kind, zero in (("int", 0), ("uint", Uint(0)), ("double", 0.0), ("duration", Duration(0))):
        define(f"list<{kind}> .sum() {kind}", functools.partial(_sum, zero), first)


_define_by_type()
define("list<T> .indexOf(T) int", lambda items, item: _place(range(len(items)), items, item), first)
define("list<T> .lastIndexOf(T) int", lambda items, item: _place(reversed(range(len(items))), items, item), first)
define("sets.contains(list<T>, list<T>) bool", _contains_all, lambda left, right: 1 + left * right)
define(
    "sets.equivalent(list<T>, list<T>) bool",
    lambda left, right: _contains_all(left, right) and _contains_all(right, left),
    lambda left, right: 1 + 2 * left * right,
)
define(
    "sets.intersects(list<T>, list<T>) bool",
    lambda left, right: any(_has_item(item, left) for item in right),
    lambda left, right: 1 + left * right,
)
define("optional.of(T) optional<T>", Optional)
define("optional.none() optional<T>", lambda: NONE)
define(
    "optional.ofNonZeroValue(T) optional<T>", lambda value: Optional(value) if getattr(value, "nanos", value) else NONE
)
define("optional<T> .hasValue() bool", lambda optional: optional.present)
# The evaluator calls these two only for an absent value, since their argument is lazy.
define("optional<T> .or(optional<T>) optional<T>", lambda _, other: other)
define("optional<T> .orValue(T) T", lambda _, other: other)
define("list<T> .first() optional<T>", lambda items: _maybe_at(items, 0))
define("list<T> .last() optional<T>", lambda items: _maybe_at(items, len(items) - 1))


@defines("optional<T> .value() T")
def _value(optional: Optional) -> Any:
    if not optional.present:
        raise EvalError("optional.none() dereference")
    return optional.value


@defines("optional.unwrap(list<optional<T>>) list<T>", "list<optional<T>> .unwrapOpt() list<T>")
def _unwrapped(items: list[Any]) -> list[Any]:
    if any(type(item) is not Optional for item in items):
        raise no_overload()
    return [item.value for item in items if item.present]
