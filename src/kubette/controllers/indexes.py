"""Indexes that find pods, owners and selectors without a scan. Informers share an index by its function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from kubette.api.objects import Key, Obj, controller_of, key_of, labels_of, name_of, namespace_of
from kubette.api.references import pvc_names
from kubette.api.selectors import Selector
from kubette.api.types import Pod
from kubette.client.informer import Informer

T = TypeVar("T", bound=Obj)
Words = tuple[str, ...]


def by_node(obj: Obj) -> Words:
    """For pods and VolumeAttachments."""
    return (name,) if (name := obj["spec"].get("nodeName")) else ()


def by_label(obj: Obj) -> list[Words]:
    namespace = namespace_of(obj)
    return [(namespace, key, value) for key, value in labels_of(obj).items()]


def by_pvc(pod: Pod) -> list[Key]:
    return [(namespace_of(pod), name) for name in pvc_names(pod)]


def select_pods(pods: Informer[Pod], namespace: str, selector: Selector) -> list[Pod]:
    """In the order of their names."""
    if selector.nothing:
        return []
    if choices := [
        [(namespace, requirement.key, value) for value in dict.fromkeys(requirement.values)]
        for requirement in selector.requirements
        if requirement.operator == "In"
    ]:
        index = pods.index(by_label)
        rarest = min(choices, key=lambda labels: sum(map(index.count, labels)))
        candidates = [pod for label in rarest for pod in index[label]]
    else:
        candidates = pods.list(namespace)
    return sorted((pod for pod in candidates if selector.matches(labels_of(pod))), key=name_of)


class SelectorIndex(Generic[T]):
    """Finds the Services or PodDisruptionBudgets that select a pod, with one look-up for each set of label keys."""

    def __init__(self, informer: Informer[T], selector_of: Callable[[T], Selector]) -> None:
        self._selector_of = selector_of
        self._key_sets: dict[str, Counter[Words]] = {}
        self._selectors: dict[tuple[str, Words, Words], dict[Key, Selector]] = {}
        informer.subscribe(self._changed)

    def __bool__(self) -> bool:
        return bool(self._key_sets)

    def of(self, pod: Pod) -> Iterator[Key]:
        namespace, labels = namespace_of(pod), labels_of(pod)
        for keys in self._key_sets.get(namespace, ()):
            if found := self._selectors.get((namespace, keys, tuple(labels.get(key, "") for key in keys))):
                yield from (key for key, selector in found.items() if selector.matches(labels))

    def _changed(self, old: T | None, new: T | None) -> None:
        if old and new and old["spec"] == new["spec"]:
            return
        if old and not (selector := self._selector_of(old)).nothing:
            namespace, keys, _ = place = _index_key(old, selector)
            if self._selectors.get(place, {}).pop(key_of(old), None):
                if not self._selectors[place]:
                    del self._selectors[place]
                self._key_sets[namespace] -= Counter([keys])
                if not self._key_sets[namespace]:
                    del self._key_sets[namespace]
        if new and not (selector := self._selector_of(new)).nothing:
            namespace, keys, _ = place = _index_key(new, selector)
            self._selectors.setdefault(place, {})[key_of(new)] = selector
            self._key_sets.setdefault(namespace, Counter())[keys] += 1


def _index_key(obj: Obj, selector: Selector) -> tuple[str, Words, Words]:
    exact = [each for each in selector.requirements if each.operator == "In" and len(each.values) == 1]
    return namespace_of(obj), tuple(each.key for each in exact), tuple(each.values[0] for each in exact)


IndexFunction = Callable[[Any], Sequence[Hashable]]


def by_controller(obj: Obj) -> Sequence[Hashable]:
    """An index by the controller's uid. An orphan is under its namespace, alone and with each of its labels."""
    if owner := controller_of(obj):
        return (owner["uid"],)
    return label_keys(obj)


def label_keys(obj: Obj) -> list[Hashable]:
    namespace = namespace_of(obj)
    return [(namespace,), *((namespace, *label) for label in labels_of(obj).items())]


def selector_keys(namespace: str, selector: Selector) -> list[Hashable]:
    """Whatever the selector matches has one of these among its `label_keys`."""
    for requirement in selector.requirements:
        if requirement.operator == "In":
            return [(namespace, requirement.key, value) for value in dict.fromkeys(requirement.values)]
    return [(namespace,)]
