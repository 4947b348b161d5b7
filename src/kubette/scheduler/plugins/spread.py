"""Spreads matching pods evenly over topology domains, as a rule (Filter) or as a preference (Score)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np

from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY, labels_of, namespace_of
from kubette.api.pods import HOSTNAME_LABEL, ZONE_LABEL
from kubette.api.selectors import Selector
from kubette.api.types import Node, Pod, TopologySpreadConstraint
from kubette.scheduler.config.arguments import PodTopologySpreadArgs
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins.base import MAX_SCORE, SKIP, Rejections, VectorPlugin
from kubette.scheduler.plugins.siblings import DefaultSelectors, with_labels
from kubette.scheduler.plugins.taints import tolerations_of
from kubette.scheduler.state.columns import Domains, Mask, Vector
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_counts import PodQuery
from kubette.scheduler.state.pod_info import PodInfo
from kubette.scheduler.state.terms import required_node_terms

SKEWED = Status.unschedulable("node(s) didn't match pod topology spread constraints")
UNLABELLED = Status.unresolvable("node(s) didn't match pod topology spread constraints (missing required label)")
SYSTEM_DEFAULTS: list[TopologySpreadConstraint] = [
    {"topologyKey": HOSTNAME_LABEL, "maxSkew": 3, "whenUnsatisfiable": "ScheduleAnyway"},
    {"topologyKey": ZONE_LABEL, "maxSkew": 5, "whenUnsatisfiable": "ScheduleAnyway"},
]
IGNORED = -1  # the raw score of a node that lacks a label


class Constraint(NamedTuple):
    selector: Selector
    key: str
    hard: bool
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool
    label_keys: Sequence[str]


@by_identity
def _parse(constraints: Sequence[TopologySpreadConstraint]) -> list[Constraint]:
    return [
        Constraint(
            Selector.from_spec(each.get("labelSelector")),
            each["topologyKey"],
            each["whenUnsatisfiable"] == "DoNotSchedule",
            each["maxSkew"],
            each.get("minDomains", 1),
            each.get("nodeAffinityPolicy", "Honor") == "Honor",
            each.get("nodeTaintsPolicy") == "Honor",
            each.get("matchLabelKeys", ()),
        )
        for each in constraints
    ]


@dataclass(slots=True)
class _HardConstraint:
    """A hard constraint, with the count of matching pods in each domain."""

    constraint: Constraint
    domains: Domains
    counted: Mask  # the nodes whose pods count
    counts: Vector
    contenders: Vector  # the same, but infinite for a domain with no such node
    has_enough_domains: bool
    limit: int  # how far a domain may already be above the emptiest
    change: int = 0  # on the node of a simulation

    def allows(self, node: NodeInfo) -> bool:
        domain = self.domains.ids[node.row]
        count = float(self.counts[domain]) + self.change
        if not self.has_enough_domains:
            return count <= self.limit
        others = self.contenders
        if self.change:
            others = others.copy()
            others[domain] = count
        return count - float(others[others.argmin()]) <= self.limit

    def skewed(self) -> Mask:
        lowest = self.contenders[self.contenders.argmin()] if self.has_enough_domains else 0
        return (self.counts > lowest + self.limit).take(self.domains.ids)


class _HardConstraints(list[_HardConstraint]):
    def copy(self) -> _HardConstraints:
        return _HardConstraints(map(replace, self))


class _SoftConstraint(NamedTuple):
    """A soft constraint: a node's cost is its count times the weight, plus the base."""

    domains: Domains
    counts: Vector  # by node if `by_node`, else by domain
    by_node: bool
    weight: float
    base: int


class PodTopologySpread(VectorPlugin):
    def configure(self, args: PodTopologySpreadArgs) -> None:
        self._by_system = args.defaulting_type == "System"
        self._defaults = _parse(SYSTEM_DEFAULTS if self._by_system else msgspec.to_builtins(args.default_constraints))
        self._default_kinds = [constraint.hard for constraint in self._defaults]
        self._siblings = DefaultSelectors(self.parts.informers)

    def _defaults_for(self, selector: Selector, hard: bool) -> list[Constraint]:
        return [Constraint(selector, *each[1:]) for each in self._defaults if each.hard == hard]

    def hints(self) -> Iterable[Hint]:
        def counts_changed(pod: PodInfo, old: Pod | None, new: Pod | None) -> bool:
            def is_counted(other: Pod | None, selector: Selector) -> bool:
                if other is None or namespace_of(other) != pod.namespace:
                    return False
                return selector.matches(labels_of(other)) and (
                    new is None or not other["metadata"].get("deletionTimestamp")
                )

            return any(
                is_counted(old, each.selector) != is_counted(new, each.selector)
                for each in self._constraints(pod, True)
            )

        def domains_changed(pod: PodInfo, old: Node | None, new: Node | None) -> bool:
            if old is None or new is None:
                return True
            return labels_of(old) != labels_of(new) or old.get("spec", EMPTY).get("taints") != new.get(
                "spec", EMPTY
            ).get("taints")

        return [Hint("pods", helps=counts_changed), Hint("nodes", helps=domains_changed)]

    def _constraints(self, pod: PodInfo, hard: bool) -> list[Constraint]:
        if not (declared := pod.obj["spec"].get("topologySpreadConstraints")):
            selector = self._siblings.selector(pod) if hard in self._default_kinds else None
            return self._defaults_for(selector, hard) if selector else []
        constraints = [each for each in _parse(declared) if each.hard == hard]
        for index, each in enumerate(constraints):
            if each.label_keys and (
                own := tuple((key, pod.labels[key]) for key in each.label_keys if key in pod.labels)
            ):
                constraints[index] = each._replace(selector=with_labels(each.selector, own))
        return constraints

    def _matching(self, pod: PodInfo, constraint: Constraint) -> Vector:
        if constraint.selector.everything:  # upstream counts no pod for an empty selector
            return self.columns.zeros()
        return self.parts.pod_counts.matching(PodQuery((pod.namespace,), constraint.selector, with_terminating=False))

    def _labelled(self, constraints: Sequence[Constraint]) -> Mask:
        mask = self.columns.label(constraints[0].key).present
        for constraint in constraints[1:]:
            mask = mask & self.columns.label(constraint.key).present
        return mask

    def _counted(self, pod: PodInfo, constraint: Constraint, nodes: Mask) -> Mask:
        """Those of the nodes that the constraint's inclusion policies admit."""
        if constraint.honors_affinity and (terms := required_node_terms(pod.obj["spec"])) is not None:
            nodes = nodes & self.columns.matching(terms)
        if constraint.honors_taints:
            nodes = nodes > tolerations_of(pod).barred(self.columns)
        return nodes

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        if not (constraints := self._constraints(pod, True)):
            return SKIP
        labelled, rules = self._labelled(constraints), _HardConstraints()
        for each in constraints:
            domains, counted = self.columns.label(each.key), self._counted(pod, each, labelled)
            counts, reached = domains.sums(self._matching(pod, each), counted), domains.reached(counted)
            enough = int(np.count_nonzero(reached)) >= each.min_domains
            limit = each.max_skew - each.selector.matches(pod.labels)
            rules.append(
                _HardConstraint(each, domains, counted, counts, np.where(reached, counts, np.inf), enough, limit)
            )
        state[self] = rules
        return None

    def add_pod(self, state: CycleState, pod: PodInfo, other: PodInfo, node: NodeInfo) -> None:
        self._shift(state[self], pod, other, node, 1)

    def remove_pod(self, state: CycleState, pod: PodInfo, other: PodInfo, node: NodeInfo) -> None:
        self._shift(state[self], pod, other, node, -1)

    def _shift(self, rules: _HardConstraints, pod: PodInfo, other: PodInfo, node: NodeInfo, change: int) -> None:
        if other.namespace == pod.namespace:
            for rule in rules:
                if rule.counted[node.row] and rule.constraint.selector.matches(other.labels):
                    rule.change += change

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        for rule in state[self]:
            if rule.constraint.key not in node.labels:
                return UNLABELLED
            if not rule.allows(node):
                return SKEWED
        return None

    def nodes_eased_by_eviction(self, state: CycleState, pod: PodInfo) -> Mask:
        return sum((self._matching(pod, rule.constraint) for rule in state[self]), self.columns.zeros()) > 0

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        for rule in state[self]:
            yield ~rule.domains.present, UNLABELLED
            yield rule.skewed(), SKEWED

    def _soft_constraints(
        self, pod: PodInfo, constraints: Sequence[Constraint], feasible: Mask
    ) -> tuple[list[_SoftConstraint], Mask]:
        """With the feasible nodes that get a score. Under the default constraints, those need no topology label."""
        needs_labels = not self._by_system or pod.obj["spec"].get("topologySpreadConstraints")
        nodes = self._labelled(constraints) if needs_labels else self.columns.exists()
        scored, soft = feasible & nodes if needs_labels else feasible, []
        selector, matching = None, None
        for each in constraints:
            if matching is None or each.selector is not selector:
                selector, matching = each.selector, self._matching(pod, each)
            domains, by_node = self.columns.label(each.key), each.key == HOSTNAME_LABEL
            counts = matching
            if not by_node:
                counted = self._counted(pod, each, nodes)
                counts = domains.sums(matching, None if counted is nodes and not needs_labels else counted)
            size = np.count_nonzero(scored if by_node else domains.reached(scored))
            soft.append(_SoftConstraint(domains, counts, by_node, math.log(size + 2), each.max_skew - 1))
        return soft, scored

    def pre_score(self, state: CycleState, pod: PodInfo, nodes: Sequence[NodeInfo]) -> Status | None:
        if not (constraints := self._constraints(pod, False)):
            return SKIP
        state[self, "score"] = self._soft_constraints(pod, constraints, self.columns.named(node.name for node in nodes))
        return None

    def score(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> int:
        soft, scored = state[self, "score"]
        if not scored[node.row]:
            return IGNORED
        cost = 0.0
        for constraint in soft:
            if domain := constraint.domains.ids[node.row]:
                cost += (
                    constraint.counts[node.row if constraint.by_node else domain] * constraint.weight + constraint.base
                )
        return math.floor(cost + 0.5)

    def normalize_score(self, state: CycleState, pod: PodInfo, scores: list[int]) -> list[int]:
        costs = [cost for cost in scores if cost != IGNORED] or [0]
        lowest, highest = min(costs), max(costs)
        return [
            0 if cost == IGNORED else MAX_SCORE * (highest + lowest - cost) // highest if highest else MAX_SCORE
            for cost in scores
        ]

    def scores(self, state: CycleState, pod: PodInfo, feasible: Mask) -> Vector | None:
        if not (constraints := self._constraints(pod, False)):
            return None
        soft, scored = self._soft_constraints(pod, constraints, feasible)
        cost = _cost(soft[0])
        for constraint in soft[1:]:
            cost += _cost(constraint)
        cost += 0.5
        np.floor(cost, out=cost)
        weights = scored.astype(np.float64)
        cost *= weights
        if not (highest := cost[cost.argmax()]):
            return weights * MAX_SCORE
        below: Vector = np.subtract(highest, cost, out=cost)
        below *= weights
        below += highest - below[below.argmax()]  # the lowest cost
        below *= MAX_SCORE
        below /= highest
        np.floor(below, out=below)
        below *= weights
        return below


def _cost(constraint: _SoftConstraint) -> Vector:
    cost = constraint.counts * constraint.weight
    cost += constraint.base
    if constraint.by_node:
        cost *= constraint.domains.presence
        return cost
    cost[0] = 0
    return cost.take(constraint.domains.ids)
