"""Whether a node has room for a pod's requests, and how much the room that is left is worth."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Iterable

import numpy as np

from kubette.api.objects import EMPTY
from kubette.api.pods import Amounts, amounts_of, is_extended_resource
from kubette.api.types import Node, Pod
from kubette.scheduler.config.arguments import NodeResourcesFitArgs
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins import resources
from kubette.scheduler.plugins.base import MAX_SCORE, POD_LEFT, Rejections, VectorPlugin
from kubette.scheduler.plugins.resources import ALWAYS_SCORED, Scored
from kubette.scheduler.state.columns import Mask, Vector
from kubette.scheduler.state.demand import Demand, demand_of
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo
from kubette.telemetry.logs import Logger, Ref

TOO_LARGE = Status.unresolvable()  # for the whole node, so that evicting pods would not help

log = Logger("scheduler")


@functools.lru_cache(maxsize=1024)
def _lacking(names: tuple[str, ...], too_large: bool = False) -> Status:
    reasons = ["Too many pods" if name == "pods" else f"Insufficient {name}" for name in names]
    return Status.unresolvable(*reasons) if too_large else Status.unschedulable(*reasons)


class NodeResourcesFit(VectorPlugin):
    gives_all_reasons = True

    def configure(self, args: NodeResourcesFitArgs) -> None:
        self._args, strategy = args, args.scoring_strategy
        self._strategy = strategy.type
        shape = strategy.requested_to_capacity_ratio.shape if strategy.requested_to_capacity_ratio else ()
        points = [(point.utilization, point.score * 10) for point in shape]
        self._by_utilization = [_interpolate(points, percent) for percent in range(101)] if points else []
        self._checked = functools.lru_cache(maxsize=256)(self._checked_requests)
        self._scored = functools.lru_cache(maxsize=256)(self._scored_resources)

    def _checked_requests(self, demand: Demand) -> list[tuple[str, int]]:
        ignored, groups = self._args.ignored_resources, self._args.ignored_resource_groups
        checked = [(name, demand.requests[name]) for name in ALWAYS_SCORED if name in demand.requests]
        for name, amount in sorted(demand.requests.items()):
            is_ignored = is_extended_resource(name) and (name in ignored or name.partition("/")[0] in groups)
            if name not in ALWAYS_SCORED and not is_ignored:
                checked.append((name, amount))
        return checked

    def _scored_resources(self, demand: Demand) -> list[Scored]:
        return resources.scored_resources(self._args.scoring_strategy.resources, demand.scored)

    def hints(self) -> Iterable[Hint]:
        def grew(pod: PodInfo, old: Node | None, new: Node) -> bool:
            before, after = _allocatable(old), _allocatable(new)
            needs = [("pods", 1), *self._checked(pod.demand)]
            large_enough = all(amount <= after.get(name, 0) for name, amount in needs)
            return large_enough and any(after[name] > before.get(name, 0) for name, _ in needs)

        def shrank(pod: PodInfo, old: Pod, new: Pod) -> bool:
            before, after = demand_of(old).requests, demand_of(new).requests
            return any(after.get(name, 0) < before.get(name, 0) for name in pod.requests)

        return [POD_LEFT, Hint("pods", ("update",), shrank), Hint("nodes", ("add", "update"), grew)]

    def signature(self, state: CycleState, pod: PodInfo) -> Hashable:
        return pod.demand

    def shortfall(self, pod: PodInfo, node: NodeInfo) -> Amounts:
        """How much more of each resource the node would need."""
        room, used = node.allocatable, node.requested
        missing = len(node.by_uid) + 1 - room.get("pods", 0)
        short = {"pods": missing} if missing > 0 else {}
        for name, amount in self._checked(pod.demand):
            if (missing := amount + used.get(name, 0) - room.get(name, 0)) > 0:
                short[name] = missing
        return short

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        if not (short := self.shortfall(pod, node)):
            return None
        too_large = False
        for name in short:
            too_large |= pod.demand.requests.get(name, 0) > node.allocatable.get(name, 0)
        return _lacking(tuple(short), too_large)

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        yield self._full(), _lacking(("pods",))
        for name, amount in self._checked(pod.demand):
            yield self._free(name) < amount, _lacking((name,))
            yield resources.allocatable(self.columns, name) < amount, TOO_LARGE

    def narrow(self, state: CycleState, pod: PodInfo, among: Mask) -> Mask:
        def every() -> Mask:
            fits = ~self._full()
            for name, amount in self._checked(pod.demand):
                fits &= self._free(name) >= amount
            return fits

        fitting: Mask = self.columns.of_usage(
            (self, pod.demand), lambda node: not self.shortfall(pod, node), bool, every
        )
        return among & fitting

    def _full(self) -> Mask:
        return self.columns.of_usage("full", lambda node: len(node.by_uid) >= node.allocatable.get("pods", 0), bool)

    def _free(self, name: str) -> Vector:
        return self.columns.of_usage(
            ("free", name), lambda node: node.allocatable.get(name, 0) - node.requested.get(name, 0)
        )

    def score(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> int:
        total = weights = 0
        for name, weight, amount in self._scored(pod.demand):
            if room := node.allocatable.get(name):
                used = min(node.held.get(name, 0) + amount, room)
                score = (room - used if self._strategy == "LeastAllocated" else used) * MAX_SCORE // room
                if self._strategy == "RequestedToCapacityRatio" and not (score := self._by_utilization[score]):
                    continue
                total, weights = total + score * weight, weights + weight
        if self._strategy == "RequestedToCapacityRatio":
            return math.floor(total / (weights or 1) + 0.5)
        return total // (weights or 1)

    def scores(self, state: CycleState, pod: PodInfo, feasible: Mask) -> Vector | None:
        scores = self.columns.of_usage(
            (self, pod.demand, "score"), lambda node: self.score(state, pod, node), every=lambda: self._every_score(pod)
        )
        if log.enabled(10):
            for node in self.nodes_in(feasible):
                amounts = {"allocatable": node.allocatable, "requested": node.held, "score": int(scores[node.row])}
                log.info(10, "Scored a node's resources", pod=Ref(pod.obj), node=Ref(node.obj), **amounts)
        return scores

    def _every_score(self, pod: PodInfo) -> Vector:
        columns, scored = self.columns, self._scored(pod.demand)
        total, weights = columns.zeros(), columns.zeros()
        for name, weight, amount in scored:
            room, counted = resources.allocatable(columns, name), resources.offered(columns, name)
            score = np.minimum(resources.held(columns, name) + amount, room)
            if self._strategy == "LeastAllocated":
                np.subtract(room, score, out=score)
            score *= MAX_SCORE
            score /= resources.divisor(columns, name)
            np.floor(score, out=score)
            if self._strategy == "RequestedToCapacityRatio":
                score = np.take(self._by_utilization, score.astype(np.intp)) * counted
                counted = np.sign(score)
            total += score if weight == 1 else score * weight
            weights += counted if weight == 1 else counted * weight
        total /= np.maximum(weights, 1.0, out=weights)
        if self._strategy == "RequestedToCapacityRatio":
            total += 0.5
        return np.floor(total, out=total)


def _allocatable(node: Node | None) -> Amounts:
    return amounts_of((node or EMPTY).get("status", EMPTY).get("allocatable"))


def _interpolate(points: list[tuple[int, int]], percent: int) -> int:
    """Upstream's division rounds toward zero, also where the shape falls."""
    if percent <= points[0][0]:
        return points[0][1]
    for (left, low), (right, high) in itertools.pairwise(points):
        if percent <= right:
            return low + int((high - low) * (percent - left) / (right - left))
    return points[-1][1]
