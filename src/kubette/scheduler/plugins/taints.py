"""Taints and cordons, and the tolerations that get a pod past them."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, cast

from numpy.typing import NDArray

from kubette.api.memo import by_identity
from kubette.api.pods import tolerates, untolerated_taints
from kubette.api.types import Node, NodeSpec, Toleration
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins.base import (
    MAX_SCORE,
    SKIP,
    Rejections,
    VectorPlugin,
    share_of_highest,
    shares_of_highest,
)
from kubette.scheduler.state.columns import Columns, Mask, Vector
from kubette.scheduler.state.node_info import NodeInfo, Taint
from kubette.scheduler.state.pod_info import PodInfo

HARD, SOFT = ("NoSchedule", "NoExecute"), ("PreferNoSchedule",)
CORDON: Taint = ("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Tolerations:
    """Pods with the same tolerations share one, which can then key a cache."""

    def __init__(self, tolerations: Sequence[Toleration]) -> None:
        self._tolerations = tolerations
        self.untolerated = functools.lru_cache(maxsize=256)(self._untolerated)
        self.allow_cordon = not self.untolerated((CORDON,), HARD)

    def _untolerated(self, taints: tuple[Taint, ...], effects: tuple[str, ...]) -> int:
        return sum(
            not any(tolerates(each, {"key": key, "value": value, "effect": effect}) for each in self._tolerations)
            for key, value, effect in taints
            if effect in effects
        )

    def barred(self, columns: Columns) -> Mask:
        return self._column(columns, HARD, bool)

    def discouraged(self, columns: Columns) -> Vector:
        return self._column(columns, SOFT, float)

    def _column(self, columns: Columns, effects: tuple[str, ...], dtype: type) -> NDArray[Any]:
        return columns.of_nodes(
            (self, effects),
            lambda node: self.untolerated(node.taints, effects),
            dtype,
            lambda: columns.domains(Tolerations, lambda node: node.taints or None).map(
                lambda taints: self.untolerated(taints or (), effects), dtype
            ),
        )


def tolerations_of(pod: PodInfo) -> Tolerations:
    return _parse(pod.obj["spec"].get("tolerations", ()))


@by_identity
def _parse(tolerations: Sequence[Toleration]) -> Tolerations:
    return _shared(tuple([tuple(each.items()) for each in tolerations]))


@functools.lru_cache(maxsize=256)
def _shared(tolerations: tuple[tuple[tuple[str, object], ...], ...]) -> Tolerations:
    return Tolerations([cast(Toleration, dict(each)) for each in tolerations])


class NodeUnschedulable(VectorPlugin):
    sees_pods = False
    CORDONED = Status.unresolvable("node(s) were unschedulable")

    def hints(self) -> Iterable[Hint]:
        def opened(pod: PodInfo, old: Node | None, new: Node) -> bool:
            return not _spec(new).get("unschedulable") and (old is None or bool(_spec(old).get("unschedulable")))

        return [Hint("nodes", ("add", "update"), opened)]

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        return SKIP if not self.parts.cache.cordoned or tolerations_of(pod).allow_cordon else None

    def signature(self, state: CycleState, pod: PodInfo) -> Hashable:
        return ()

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        return self.CORDONED if node.unschedulable else None

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        return [(self.columns.of_nodes(self, lambda node: node.unschedulable, bool), self.CORDONED)]


class TaintToleration(VectorPlugin):
    sees_pods = False
    TAINTED = Status.unresolvable("node(s) had untolerated taint(s)")

    def hints(self) -> Iterable[Hint]:
        def opened(pod: PodInfo, old: Node | None, new: Node) -> bool:
            return not barred(pod, new) and (old is None or barred(pod, old))

        def barred(pod: PodInfo, node: Node) -> bool:
            return bool(untolerated_taints(pod.obj["spec"], _spec(node).get("taints", ())))

        return [Hint("nodes", ("add", "update"), opened)]

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        return None if self.parts.cache.hard_taints else SKIP

    def signature(self, state: CycleState, pod: PodInfo) -> Hashable:
        return tolerations_of(pod)

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        return self.TAINTED if node.taints and tolerations_of(pod).untolerated(node.taints, HARD) else None

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        return [(tolerations_of(pod).barred(self.columns), self.TAINTED)]

    def score(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> int:
        return tolerations_of(pod).untolerated(node.taints, SOFT)

    def normalize_score(self, state: CycleState, pod: PodInfo, scores: list[int]) -> list[int]:
        return [MAX_SCORE - share for share in share_of_highest(scores)]

    def scores(self, state: CycleState, pod: PodInfo, feasible: Mask) -> Vector | None:
        if not self.parts.cache.soft_taints:
            return None
        shares = shares_of_highest(tolerations_of(pod).discouraged(self.columns), feasible)
        return None if shares is None else MAX_SCORE - shares


def _spec(node: Node) -> NodeSpec:
    spec: NodeSpec = node.get("spec", {})
    return spec
