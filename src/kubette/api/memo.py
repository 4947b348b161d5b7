"""Remembers results for shared subtrees. Objects are never mutated, so identity stands for content."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

A = TypeVar("A")
B = TypeVar("B", bound=Hashable)
R = TypeVar("R")
CAPACITY = 2048
_TABLES: list[dict[Any, Any]] = []


def forget_all() -> None:
    """So that the objects of a closed cluster do not stay alive here."""
    for table in _TABLES:
        table.clear()


def by_identity(function: Callable[[A], R]) -> Callable[[A], R]:
    """For a pure function of one value, such as a container that many pods share. Never mutate its results."""
    results: dict[int, tuple[A, R]] = {}  # holding the argument keeps its id from being reused
    _TABLES.append(results)

    @functools.wraps(function)
    def remembered(value: A) -> R:
        known = results.get(id(value))
        if known is None:
            if len(results) >= CAPACITY:
                results.clear()
            known = results[id(value)] = value, function(value)
        return known[1]

    return remembered


def by_identity_and_value(function: Callable[[A, B], R]) -> Callable[[A, B], R]:
    """As `by_identity`, with a second argument that is compared by value."""
    results: dict[tuple[int, B], tuple[A, R]] = {}
    _TABLES.append(results)

    @functools.wraps(function)
    def remembered(value: A, detail: B) -> R:
        known = results.get(key := (id(value), detail))
        if known is None:
            if len(results) >= CAPACITY:
                results.clear()
            known = results[key] = value, function(value, detail)
        return known[1]

    return remembered
