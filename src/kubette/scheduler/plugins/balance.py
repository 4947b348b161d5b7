"""Prefers the nodes whose resources would be used most evenly."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from kubette.scheduler.config.arguments import NodeResourcesBalancedAllocationArgs
from kubette.scheduler.framework import CycleState, Status
from kubette.scheduler.plugins import resources
from kubette.scheduler.plugins.base import MAX_SCORE, SKIP, VectorPlugin
from kubette.scheduler.plugins.resources import Scored
from kubette.scheduler.state.columns import Mask, Vector
from kubette.scheduler.state.demand import Demand
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo


class NodeResourcesBalancedAllocation(VectorPlugin):
    def configure(self, args: NodeResourcesBalancedAllocationArgs) -> None:
        @functools.lru_cache(maxsize=256)
        def scored(demand: Demand) -> list[Scored]:
            """None at all for a pod that asks for none of them: such pods would pile up on one node."""
            found = resources.scored_resources(args.resources, demand.requests)
            return found if any(each.amount for each in found) else []

        self._scored = scored

    def pre_score(self, state: CycleState, pod: PodInfo, nodes: Sequence[NodeInfo]) -> Status | None:
        return None if self._scored(pod.demand) else SKIP

    def score(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> int:
        shares = [
            min((node.requested.get(name, 0) + amount) / node.allocatable[name], 1.0)
            for name, _, amount in self._scored(pod.demand)
            if name in node.allocatable
        ]
        deviation = abs(shares[0] - shares[1]) / 2 if len(shares) == 2 else 0.0
        if len(shares) > 2:
            mean = _added(shares) / len(shares)
            deviation = math.sqrt(_added([(share - mean) * (share - mean) for share in shares]) / len(shares))
        return int((1 - deviation) * MAX_SCORE)

    def scores(self, state: CycleState, pod: PodInfo, feasible: Mask) -> Vector | None:
        if not (scored := self._scored(pod.demand)):
            return None
        return self.columns.of_usage(
            (self, pod.demand), lambda node: self.score(state, pod, node), every=lambda: self._every_score(scored)
        )

    def _every_score(self, scored: list[Scored]) -> Vector:
        columns = self.columns
        counted = [resources.offered(columns, each.name) for each in scored]
        shares = []
        for name, _, amount in scored:
            share = resources.requested(columns, name) + amount
            share /= resources.divisor(columns, name)
            shares.append(np.minimum(share, 1.0, out=share))
        if len(scored) == 2:
            deviation = np.abs(shares[0] - shares[1])
            deviation *= counted[0]
            deviation *= counted[1]
            deviation *= 0.5
        else:
            count = np.maximum(np.sum(counted, axis=0), 1.0)
            offsets = (np.array(shares) - np.sum(shares, axis=0) / count) * counted
            of_two = np.max(shares, axis=0) - np.min(np.where(counted, shares, 1.0), axis=0)
            deviation = np.where(count == 2, of_two / 2, np.sqrt(np.sum(offsets * offsets, axis=0) / count))
        score: Vector = np.subtract(1.0, deviation, out=deviation)
        score *= MAX_SCORE
        return np.floor(score, out=score)


def _added(values: list[float]) -> float:
    """Left to right, as upstream rounds. Python's own `sum` is more exact from 3.12 on."""
    return functools.reduce(float.__add__, values)
