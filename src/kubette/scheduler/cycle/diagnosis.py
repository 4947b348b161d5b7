"""Why nodes were refused, kept as masks so that thousands of them can be counted without visiting each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from kubette.scheduler.framework import Status
from kubette.scheduler.plugins.base import Rejections
from kubette.scheduler.state.cache import Cache
from kubette.scheduler.state.columns import Mask
from kubette.scheduler.state.node_info import NodeInfo


class Rejection(NamedTuple):
    plugin: str
    status: Status


def unavailable(node_count: int, reasons: Mapping[str, int]) -> str:
    """Upstream sorts the reasons as text, count included."""
    listed = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items() if count))
    return f"0/{node_count} nodes are available:" + (f" {listed}." if listed else "")


class Diagnosis(Mapping[str, Status]):
    """Each refused node's status, by name."""

    def __init__(self, cache: Cache, nodes: Mask) -> None:
        self._cache, self._nodes = cache, nodes
        self.feasible = nodes
        self.plugins: dict[str, bool] = {}  # those that refused some node, and whether with Pending
        self._unresolvable = np.zeros(len(nodes), bool)
        self._reasons: Counter[str] = Counter()
        self._masks: list[tuple[Mask, Rejection]] = []
        self._before_filtering: Status | None = None

    def refuse(self, plugin: str, masks: Rejections, *, all_reasons: bool = False) -> None:
        """Those that are still feasible."""
        before = self.feasible
        for mask, status in list(masks):
            hit = mask & (before if all_reasons else self.feasible)
            if count := int(np.count_nonzero(hit)):
                self.feasible = self.feasible > hit
                self._masks.append((hit, Rejection(plugin, status)))
                self.plugins[plugin] = status.code == "Pending" or self.plugins.get(plugin, False)
                for reason in status.reasons:
                    self._reasons[reason] += count
                if status.code != "Unschedulable":
                    self._unresolvable |= hit

    def refuse_all(self, rejection: Rejection) -> None:
        self.refuse(rejection.plugin, [(self._nodes, rejection.status)])
        self._before_filtering = rejection.status

    @property
    def resolvable(self) -> Mask:
        """The nodes where evicting pods might help."""
        resolvable: Mask = (self._nodes > self.feasible) > self._unresolvable
        return resolvable

    @property
    def message(self) -> str:
        if self._before_filtering and self._before_filtering.reasons:
            return f"{unavailable(self._cache.node_count, {})} {self._before_filtering.message}."
        return unavailable(self._cache.node_count, self._reasons)

    def refused_by(self, plugin: str) -> list[tuple[Mask, Status]]:
        return [(mask, rejection.status) for mask, rejection in self._masks if rejection.plugin == plugin]

    def rejection(self, node: NodeInfo) -> Rejection | None:
        found = [rejection for mask, rejection in self._masks if mask[node.row]]
        if len(found) < 2:
            return found[0] if found else None
        reasons = [reason for each in found for reason in each.status.reasons]
        merged = Status.unresolvable if self._unresolvable[node.row] else Status.unschedulable
        return Rejection(found[0].plugin, merged(*reasons))

    def __getitem__(self, name: str) -> Status:
        if (rejection := self.rejection(self._cache.nodes[name])) is None:
            raise KeyError(name)
        return rejection.status

    def __iter__(self) -> Iterator[str]:
        return (self._cache.rows[row].name for row in (self._nodes > self.feasible).nonzero()[0])

    def __len__(self) -> int:
        return int(np.count_nonzero(self._nodes > self.feasible))
