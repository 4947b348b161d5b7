"""Index values that bring owners and dependents together without a scan."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from kubette.api.objects import (
    Obj,
    controller_of,
    labels_of,
    namespace_of,
)
from kubette.api.selectors import Selector

Slots = Callable[[Obj], Sequence[Hashable]]


def by_controller(obj: Obj) -> Sequence[Hashable]:
    """An index by the controller's uid. An orphan is under its namespace, alone and with each of its labels."""
    if owner := controller_of(obj):
        return (owner["uid"],)
    return label_slots(obj)


def label_slots(obj: Obj) -> list[Hashable]:
    namespace = namespace_of(obj)
    return [(namespace,), *((namespace, *label) for label in labels_of(obj).items())]


def selector_slots(namespace: str, selector: Selector) -> list[Hashable]:
    """Whatever the selector matches has one of these among its `label_slots`."""
    for requirement in selector.requirements:
        if requirement.operator == "In":
            return [(namespace, requirement.key, value) for value in dict.fromkeys(requirement.values)]
    return [(namespace,)]
