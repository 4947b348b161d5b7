"""The base class of the built-in plugins, each of which has two ways to give the same answer.

`filter` and `score` take one node, as upstream's do, and serve preemption and explanations. `narrow`, `rejections` and
`scores` take all nodes at once as NumPy arrays, and serve the scheduling cycle. A property test holds them equal.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kubette.scheduler.framework import CycleState, Hint, Plugin, Status
from kubette.scheduler.parts import Parts
from kubette.scheduler.state.columns import Mask, Vector
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo

SKIP = Status.skip()
MAX_SCORE = 100
Rejections = Iterable[tuple[Mask, Status]]
NODE_CHANGED = Hint("nodes", ("add", "update"))
POD_LEFT = Hint("pods", ("delete",))


class PluginError(Exception):
    """The pod's attempt fails with this message, and is retried after a backoff."""


class VectorPlugin(Plugin):
    """The two paths must agree. Where a plugin has no vector path, the defaults here ask it node by node."""

    sees_pods = True  # whether `filter` depends on the pods that are on the node
    gives_all_reasons = False  # whether a node gets the reasons of every mask that it is in, or of the first

    def __init__(self, args: Any, parts: Parts, scheduler_name: str) -> None:
        self.name, self.scheduler_name = type(self).__name__, scheduler_name
        self.parts, self.columns = parts, parts.columns
        self.configure(args)

    def configure(self, args: Any) -> None:
        pass

    def hints(self) -> Iterable[Hint]:
        return ()

    def signature(self, state: CycleState, pod: PodInfo) -> Hashable | None:
        """Pods with equal signatures get the same answer from `filter`. None if it depends on more than the node."""
        return None

    def nodes_eased_by_eviction(self, state: CycleState, pod: PodInfo) -> Mask | None:
        """The nodes where removing a pod could change the result of `filter`. None means all nodes."""
        return None

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        """The nodes that `filter` refuses, by status. What a mask says outside `among` does not count."""
        rows_by_status: dict[Status, list[int]] = {}
        for node in self.nodes_in(among):
            if status := self.filter(state, pod, node):
                rows_by_status.setdefault(status, []).append(node.row)
        for status, rows in rows_by_status.items():
            mask = self.columns.nothing()
            mask[rows] = True
            yield mask, status

    def narrow(self, state: CycleState, pod: PodInfo, among: Mask) -> Mask:
        """Those of the nodes that `filter` passes."""
        for mask, _ in self.rejections(state, pod, among):
            among = among > mask
        return among

    def scores(self, state: CycleState, pod: PodInfo, feasible: Mask) -> Vector | None:
        """The normalised scores, with any finite number for other nodes. None if it is known that they all tie."""
        nodes = list(self.nodes_in(feasible))
        if (scores := self.scores_one_by_one(state, pod, nodes)) is None:
            return None
        vector = self.columns.zeros()
        vector[feasible] = scores
        return vector

    def scores_one_by_one(self, state: CycleState, pod: PodInfo, nodes: Sequence[NodeInfo]) -> list[int] | None:
        if self.pre_score(state, pod, nodes) == SKIP:
            return None
        return self.normalize_score(state, pod, [self.score(state, pod, node) for node in nodes])

    def nodes_in(self, mask: Mask) -> Iterator[NodeInfo]:
        return map(self.parts.cache.rows.__getitem__, mask.nonzero()[0].tolist())


def share_of_highest(raw: Sequence[int]) -> list[int]:
    highest = max(raw) or 1
    return [MAX_SCORE * each // highest for each in raw]


def shares_of_highest(raw: Vector, feasible: Mask) -> Vector | None:
    highest = (raw * feasible).max()
    return np.floor(raw * MAX_SCORE / highest) if highest else None
