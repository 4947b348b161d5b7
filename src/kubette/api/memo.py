"""Remembers results for shared subtrees. Objects are never mutated, so identity stands for content."""

import functools
from collections.abc import Callable
from typing import TypeVar

A = TypeVar("A")
R = TypeVar("R")
CAPACITY = 2048


def by_identity(function: Callable[[A], R]) -> Callable[[A], R]:
    """For a pure function of one value, such as a container that many pods share. Never mutate its results."""
    results: dict[int, tuple[A, R]] = {}  # holding the argument keeps its id from being reused

    @functools.wraps(function)
    def remembered(value: A) -> R:
        known = results.get(id(value))
        if known is None:
            if len(results) >= CAPACITY:
                results.clear()
            known = results[id(value)] = value, function(value)
        return known[1]

    return remembered
