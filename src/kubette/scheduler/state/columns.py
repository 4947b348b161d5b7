"""Holds facts about nodes as NumPy arrays, so that a plugin can filter or score all nodes in a few operations.

Each node has a fixed row. A column is one value for each row, such as a node's free CPU. It is built when a plugin
first asks for it. Later calls recompute only the rows that the cache has logged as changed since.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kubette.api.selectors import Requirement
from kubette.scheduler.state.cache import CHANGE_LOG_LENGTH, Cache, ChangeLog
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.terms import NodeTerm, NodeTerms

Mask = NDArray[np.bool_]
Vector = NDArray[np.float64]  # of whole numbers, which are exact up to 2**53 and divide faster than integers do
REMEMBERED = 256
PATCHED_ROWS = 24  # with more to catch up on, whole-column arithmetic is quicker


@dataclass(slots=True)
class _Column:
    values: NDArray[Any]
    position: int


class Domains:
    """The nodes grouped by some value, such as that of a label. Group 0 has those with none."""

    def __init__(self, ids: NDArray[np.intp], id_of: dict[Any, int]) -> None:
        self.ids, self.id_of, self.count = ids, id_of, len(id_of)

    @cached_property
    def present(self) -> Mask:
        present: Mask = self.ids != 0
        return present

    @cached_property
    def presence(self) -> Vector:
        return self.present.astype(np.float64)

    @cached_property
    def one_node_each(self) -> bool:
        return bool(np.bincount(self.ids)[1:].max(initial=0) <= 1)

    def sums(self, per_node: Vector, among: Mask | None = None) -> Vector:
        """For each group, the sum over its nodes."""
        if among is not None:
            per_node = per_node * among
        return np.bincount(self.ids, per_node, self.count).astype(np.float64, copy=False)

    def totals(self, per_node: Vector) -> Vector:
        """For each node, the sum over its group; 0 for a node in none."""
        if self.one_node_each:
            return per_node * self.presence
        sums = self.sums(per_node)
        sums[0] = 0
        return sums.take(self.ids)

    def reached(self, nodes: Mask) -> Mask:
        """For each group, whether it has any of these nodes."""
        if self.count <= 8:
            return np.asarray((self._members & nodes).any(axis=1))
        reached = np.zeros(self.count, bool)
        reached[self.ids[nodes]] = True
        return reached

    @cached_property
    def _members(self) -> Mask:
        members: Mask = np.arange(self.count)[:, None] == self.ids
        return members

    def map(self, function: Callable[[Any], object], dtype: type = bool) -> NDArray[Any]:
        """The function of each node's value, called once for each distinct one."""
        return np.array([function(value) for value in self.id_of], dtype).take(self.ids)

    def among(self, values: Iterable[Hashable]) -> Mask:
        wanted = [self.id_of[value] for value in values if value in self.id_of]
        if len(wanted) == 1:
            equal: Mask = self.ids == wanted[0]
            return equal
        table = np.zeros(self.count, bool)
        table[wanted] = True
        return table.take(self.ids)


class Columns:
    """Never write to a column that this hands out, and keep none beyond the cycle."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._columns: OrderedDict[Hashable, _Column] = OrderedDict()
        self._domains: dict[Hashable, tuple[Domains, int]] = {}

    def of_nodes(
        self,
        key: Hashable,
        one: Callable[[NodeInfo], object],
        dtype: type = np.float64,
        every: Callable[[], NDArray[Any]] | None = None,
    ) -> NDArray[Any]:
        """`one(node)` for each node, where that depends on the node alone. `every()` is the same, all at once."""
        return self._column(self._cache.node_changes, key, one, dtype, every, PATCHED_ROWS)

    def of_usage(
        self,
        key: Hashable,
        one: Callable[[NodeInfo], object],
        dtype: type = np.float64,
        every: Callable[[], NDArray[Any]] | None = None,
        patch: int = PATCHED_ROWS,
    ) -> NDArray[Any]:
        """As `of_nodes`, for values that also depend on the node's pods. Past `patch` changes, `every` is called."""
        return self._column(self._cache.all_changes, key, one, dtype, every, patch)

    def codes_among(self, key: Hashable, one: Callable[[NodeInfo], int], among: Mask) -> NDArray[np.int8]:
        """As `of_usage`, for a costly `one` that gives a small number above 0. Nodes outside `among` may show 0."""
        rows = self._cache.rows
        codes = self.of_usage(key, lambda node: 0, np.int8, lambda: np.zeros(len(rows), np.int8), len(rows))
        for row in (among & (codes == 0)).nonzero()[0].tolist():
            codes[row] = one(rows[row])
        return codes

    def _column(
        self,
        changes: ChangeLog,
        key: Hashable,
        one: Callable[[NodeInfo], object],
        dtype: type,
        every: Callable[[], NDArray[Any]] | None,
        patch: int,
    ) -> NDArray[Any]:
        rows, column = self._cache.rows, self._columns.get(key)
        if column is not None and len(values := column.values) == len(rows):
            self._columns.move_to_end(key)
            if column.position == changes.position:
                return values
            if changed := changes.since(column.position, patch if every else len(rows)):
                for row in changed if len(changed) < 3 else dict.fromkeys(changed):
                    values[row] = one(rows[row])
                column.position = changes.position
                return values
        values = every() if every else np.fromiter(map(one, rows), dtype, len(rows))
        self._columns[key] = _Column(values, changes.position)
        if len(self._columns) > REMEMBERED:
            self._columns.popitem(last=False)
        return values

    def domains(self, key: Hashable, value_of: Callable[[NodeInfo], Hashable]) -> Domains:
        rows, changes = self._cache.rows, self._cache.node_changes
        known, position = self._domains.get(key, (None, 0))
        changed: Iterable[int] | None = None
        # Values that no node has any longer pile up, so now and then the numbering starts afresh.
        if known is not None and len(known.ids) == len(rows) and known.count <= 2 * len(rows):
            if position == changes.position:
                return known
            changed, ids, id_of = changes.since(position, CHANGE_LOG_LENGTH), known.ids, known.id_of
        if changed is None:
            changed, ids, id_of = range(len(rows)), np.zeros(len(rows), np.intp), {None: 0}
            if len(self._domains) >= REMEMBERED:
                self._domains.clear()
        for row in changed:
            ids[row] = id_of.setdefault(value_of(rows[row]), len(id_of))
        self._domains[key] = (domains := Domains(ids, id_of)), changes.position
        return domains

    def label(self, key: str) -> Domains:
        return self.domains(key, lambda node: node.labels.get(key))

    def exists(self) -> Mask:
        return self.of_nodes("exists", _exists, bool)

    def nothing(self) -> Mask:
        return np.zeros(len(self._cache.rows), bool)

    def zeros(self) -> Vector:
        return np.zeros(len(self._cache.rows))

    def named(self, names: Iterable[str]) -> Mask:
        mask, nodes = self.nothing(), self._cache.nodes
        for name in names:
            if name in nodes:
                mask[nodes[name].row] = True
        return mask

    def matching(self, terms: NodeTerms) -> Mask:
        """The nodes that match any of the terms."""
        mask = self._matching_term(terms[0]) if terms else self.nothing()
        for term in terms[1:]:
            mask = mask | self._matching_term(term)
        return mask

    def _matching_term(self, term: NodeTerm) -> Mask:
        mask = self.exists()
        for requirement in term.labels:
            mask = mask & self._meeting(requirement)
        for requirement in term.names:
            named = self.named(requirement.values)
            mask = mask & (named if requirement.operator == "In" else ~named)
        return mask

    def _meeting(self, requirement: Requirement) -> Mask:
        key, domains = requirement.key, self.label(requirement.key)
        match requirement.operator:
            case "In":
                return domains.among(requirement.values)
            case "NotIn":
                return ~domains.among(requirement.values)
            case "Exists":
                return domains.present
            case "DoesNotExist":
                return ~domains.present
        return self.of_nodes(
            requirement,
            lambda node: requirement.matches(node.labels),
            bool,
            lambda: domains.map(lambda value: value is not None and requirement.matches({key: value})),
        )


def _exists(node: NodeInfo) -> bool:
    return node.exists
