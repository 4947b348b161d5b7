"""Finds the few selectors that may match a pod, without trying them all."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Generic, TypeVar

from kubette.api.selectors import Selector

T = TypeVar("T", bound=Hashable)
_Anchor = tuple[str | None, str, str]  # namespace (None for any), label key and value (empty for any labels)


class SelectorIndex(Generic[T]):
    def __init__(self) -> None:
        self._anchored: dict[_Anchor, dict[T, None]] = {}
        self._anchors: dict[T, list[_Anchor]] = {}

    def __len__(self) -> int:
        return len(self._anchors)

    def add(self, item: T, namespaces: Collection[str] | None, selector: Selector) -> None:
        """File the item under the label that it requires and shares with the fewest others."""
        scopes = [None] if namespaces is None else list(dict.fromkeys(namespaces))
        choices = [
            [(scope, each.key, value) for scope in scopes for value in dict.fromkeys(each.values)]
            for each in selector.requirements
            if each.operator == "In"
        ] or [[(scope, "", "") for scope in scopes]]
        anchors: list[_Anchor] = min(choices, key=lambda each: sum(len(self._anchored.get(one, ())) for one in each))
        self._anchors[item] = anchors
        for anchor in anchors:
            self._anchored.setdefault(anchor, {})[item] = None

    def discard(self, item: T) -> None:
        for anchor in self._anchors.pop(item, ()):
            del self._anchored[anchor][item]
            if not self._anchored[anchor]:
                del self._anchored[anchor]

    def candidates(self, namespace: str, labels: Mapping[str, str]) -> list[T]:
        """Every item that matches, once, and perhaps some that do not."""
        found: list[T] = []
        if anchored := self._anchored:
            for key, value in (("", ""), *labels.items()):
                if items := anchored.get((namespace, key, value)):
                    found += items
                if items := anchored.get((None, key, value)):
                    found += items
        return found
