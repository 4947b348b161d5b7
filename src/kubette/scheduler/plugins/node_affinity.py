"""Node selectors and node affinity: the pod's own, and any that the profile adds to every pod."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import msgspec

from kubette.api.objects import EMPTY, labels_of, name_of
from kubette.api.types import Node, NodeSelectorTerm
from kubette.api.types import NodeAffinity as NodeAffinitySpec
from kubette.scheduler.config.arguments import NodeAffinityArgs
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins.base import SKIP, Rejections, VectorPlugin, share_of_highest, shares_of_highest
from kubette.scheduler.state.columns import Mask, Vector
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo
from kubette.scheduler.state.terms import (
    PREFERRED,
    REQUIRED,
    NodeTerm,
    NodeTerms,
    any_matches,
    node_term,
    node_terms,
    required_node_terms,
)

NOT_SELECTED = Status.unresolvable("node(s) didn't match Pod's node affinity/selector")
NOT_ENFORCED = Status.unresolvable("node(s) didn't match scheduler-enforced node affinity")
_HardConstraints = tuple[tuple[NodeTerms, Status], ...]


class NodeAffinity(VectorPlugin):
    sees_pods = False

    def configure(self, args: NodeAffinityArgs) -> None:
        added = msgspec.to_builtins(args.added_affinity)
        self._enforced: _HardConstraints = ((node_terms(added[REQUIRED]), NOT_ENFORCED),) if REQUIRED in added else ()
        self._added_preferences = _preferences(added)

    def hints(self) -> Iterable[Hint]:
        def selected(pod: PodInfo, node: Node) -> bool:
            return all(any_matches(terms, name_of(node), labels_of(node)) for terms, _ in self._rules(pod))

        return [
            Hint(
                "nodes",
                ("add", "update"),
                lambda pod, old, new: selected(pod, new) and not (old and selected(pod, old)),
            )
        ]

    def _rules(self, pod: PodInfo) -> _HardConstraints:
        own = required_node_terms(pod.obj["spec"])
        return self._enforced if own is None else (*self._enforced, (own, NOT_SELECTED))

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        if not (rules := self._rules(pod)):
            return SKIP
        state[self] = rules
        names = _names_allowed(_affinity(pod).get(REQUIRED, EMPTY).get("nodeSelectorTerms") or ())
        if names is None:
            return None
        return Status.only(names) if names else Status.unresolvable("pod affinity terms conflict")

    def signature(self, state: CycleState, pod: PodInfo) -> Hashable:
        return tuple(state[self])

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        rules: _HardConstraints = state[self]
        return next((status for terms, status in rules if not any_matches(terms, node.name, node.labels)), None)

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        return [(~self.columns.matching(terms), status) for terms, status in state[self]]

    def _scheduling_inputs(self, pod: PodInfo) -> list[tuple[NodeTerm, int]]:
        return self._added_preferences + _preferences(_affinity(pod))

    def pre_score(self, state: CycleState, pod: PodInfo, nodes: Sequence[NodeInfo]) -> Status | None:
        state[self, "score"] = self._scheduling_inputs(pod)
        return None if self._added_preferences or _affinity(pod).get(PREFERRED) else SKIP

    def score(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> int:
        return sum(weight for term, weight in state[self, "score"] if term.matches(node.name, node.labels))

    def normalize_score(self, state: CycleState, pod: PodInfo, scores: list[int]) -> list[int]:
        return share_of_highest(scores)

    def scores(self, state: CycleState, pod: PodInfo, feasible: Mask) -> Vector | None:
        if not (wishes := self._scheduling_inputs(pod)):
            return None
        raw = self.columns.zeros()
        for term, weight in wishes:
            raw += self.columns.matching((term,)) * float(weight)
        return shares_of_highest(raw, feasible)


def _affinity(pod: PodInfo) -> NodeAffinitySpec:
    affinity: NodeAffinitySpec = pod.obj["spec"].get("affinity", {}).get("nodeAffinity", {})
    return affinity


def _preferences(affinity: NodeAffinitySpec) -> list[tuple[NodeTerm, int]]:
    if PREFERRED not in affinity:
        return []
    parsed = [(node_term(each["preference"]), each["weight"]) for each in affinity[PREFERRED]]
    return [(term, weight) for term, weight in parsed if term]


def _names_allowed(terms: Sequence[NodeSelectorTerm]) -> set[str] | None:
    """If every term names its nodes, as a DaemonSet's pods do, then all those names."""
    allowed: set[str] = set()
    for term in terms:
        lists = [set(each["values"]) for each in term.get("matchFields", ()) if each["operator"] == "In"]
        if not lists:
            return None
        allowed |= set.intersection(*lists)
    return allowed if terms else None
