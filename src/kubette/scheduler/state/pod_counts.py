"""For each node, the number of pods that match a selector, or that hold a host port, claim, disk or affinity term.

A count is built when a plugin first asks for it, and then follows pods as they come and go. So no scheduling cycle
walks all pods.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from kubette.api.objects import EMPTY
from kubette.api.selectors import Selector
from kubette.scheduler.state.cache import Cache
from kubette.scheduler.state.columns import REMEMBERED, Vector
from kubette.scheduler.state.pod_info import PodInfo
from kubette.scheduler.state.selector_index import SelectorIndex
from kubette.scheduler.state.terms import PodTerm

_Rows = dict[str, int]  # pod uid to its node's row


class PodQuery(NamedTuple):
    namespaces: tuple[str, ...] | None  # None for all
    selector: Selector
    with_terminating: bool = True

    def matches(self, pod: PodInfo) -> bool:
        return (
            (self.namespaces is None or pod.namespace in self.namespaces)
            and (self.with_terminating or not pod.terminating)
            and self.selector.matches(pod.labels)
        )


class _Counts:
    __slots__ = ("counts", "query")

    def __init__(self, query: PodQuery | None, counts: Vector) -> None:
        self.query, self.counts = query, counts


class PodCounts:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._size = 0
        self._cached: OrderedDict[Hashable, _Counts] = OrderedDict()  # by query or by mark
        self._queries: SelectorIndex[_Counts] = SelectorIndex()
        self._holders: dict[Hashable, _Rows] = {}  # by mark
        self._terms: SelectorIndex[PodTerm] = SelectorIndex()
        # By label key, value and namespace, for the keys that selectors have used. Every pod has the key "".
        self._labelled: dict[str, dict[str, dict[str, _Rows]]] = {}
        cache.on_pod = self._count

    def matching(self, query: PodQuery) -> Vector:
        if (counted := self._recall(query)) is None:
            rows, pod = self._cache.rows, self._cache.placed
            found = [row for uid, row in self._candidates(query) if query.matches(pod[uid].by_uid[uid])]
            counted = self._remember(query, _Counts(query, _counted(found, len(rows))))
            self._queries.add(counted, query.namespaces, query.selector)
        return counted.counts

    def holders(self, mark: Hashable) -> Mapping[str, int]:
        """The uid and the row of each pod with this mark."""
        return self._holders.get(mark, EMPTY)

    def holding(self, mark: Hashable) -> Vector:
        if (counted := self._recall(mark)) is None:
            counted = self._remember(mark, _Counts(None, _counted(self.holders(mark).values(), len(self._cache.rows))))
        return counted.counts

    def terms_near(self, pod: PodInfo) -> list[PodTerm]:
        """The affinity terms of placed pods that may select this one."""
        return self._terms.candidates(pod.namespace, pod.labels)

    def _recall(self, key: Hashable) -> _Counts | None:
        self._fit_to_rows()
        if (counted := self._cached.get(key)) is not None:
            self._cached.move_to_end(key)
        return counted

    def _remember(self, key: Hashable, counted: _Counts) -> _Counts:
        self._cached[key] = counted
        if len(self._cached) > REMEMBERED:
            self._queries.discard(self._cached.popitem(last=False)[1])
        return counted

    def _fit_to_rows(self) -> None:
        if self._size != len(self._cache.rows):
            self._size, self._queries = len(self._cache.rows), SelectorIndex()
            self._cached.clear()

    def _candidates(self, query: PodQuery) -> Iterator[tuple[str, int]]:
        if query.selector.nothing:
            return
        required = [(each.key, each.values) for each in query.selector.requirements if each.operator == "In"]
        choices = [self._groups(key, values, query.namespaces) for key, values in required or [("", ("",))]]
        for group in min(choices, key=lambda groups: sum(map(len, groups))):
            yield from group.items()

    def _groups(self, key: str, values: Iterable[str], namespaces: Iterable[str] | None) -> list[_Rows]:
        if key not in self._labelled:
            self._labelled[key] = {}
            for node in self._cache.rows:
                for pod in node.pods:
                    self._file(key, pod, node.row, 1)
        by_value = self._labelled[key]
        return [
            by_namespace[namespace]
            for value in dict.fromkeys(values)
            if (by_namespace := by_value.get(value))
            for namespace in (by_namespace if namespaces is None else dict.fromkeys(namespaces))
            if namespace in by_namespace
        ]

    def _file(self, key: str, pod: PodInfo, row: int, sign: int) -> None:
        if (value := pod.labels.get(key) if key else "") is None:
            return
        by_namespace = self._labelled[key].setdefault(value, {})
        if sign > 0:
            by_namespace.setdefault(pod.namespace, {})[pod.uid] = row
            return
        del by_namespace[pod.namespace][pod.uid]
        if not by_namespace[pod.namespace]:
            del by_namespace[pod.namespace]
            if not by_namespace:
                del self._labelled[key][value]

    def _count(self, pod: PodInfo, row: int, sign: int) -> None:
        for key in self._labelled:
            self._file(key, pod, row, sign)
        if self._cached:
            self._fit_to_rows()
            for counted in self._queries.candidates(pod.namespace, pod.labels):
                if counted.query is not None and counted.query.matches(pod):
                    counted.counts[row] += sign
        if pod.marks:
            self._count_marks(pod, row, sign)

    def _count_marks(self, pod: PodInfo, row: int, sign: int) -> None:
        for mark in dict.fromkeys(pod.marks):
            if (counted := self._cached.get(mark)) is not None:
                counted.counts[row] += sign
            holders = self._holders.setdefault(mark, {})
            if sign < 0:
                del holders[pod.uid]
                if not holders:
                    del self._holders[mark]
                    if isinstance(mark, PodTerm):
                        self._terms.discard(mark)
                continue
            if not holders and isinstance(mark, PodTerm):
                self._terms.add(mark, None if mark.namespace_selector else mark.namespaces, mark.selector)
            holders[pod.uid] = row


def _counted(rows: Iterable[int], size: int) -> Vector:
    counts = np.zeros(size)
    np.add.at(counts, np.fromiter(rows, np.intp), 1.0)
    return counts
