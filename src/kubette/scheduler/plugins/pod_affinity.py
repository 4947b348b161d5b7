"""Inter-pod affinity and anti-affinity.

Two sets of terms count: the pod's own, and those of placed pods that select it. For each term, `state/pod_counts.py`
keeps the number of matching pods on each node, and this plugin sums those over the term's topology domains.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kubette.api.objects import EMPTY, Obj, labels_of, name_of
from kubette.api.resources import NAMESPACES
from kubette.api.selectors import Selector
from kubette.api.types import Pod
from kubette.scheduler.config.arguments import InterPodAffinityArgs
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins.base import MAX_SCORE, SKIP, Rejections, VectorPlugin
from kubette.scheduler.state.columns import Mask, Vector
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_counts import PodQuery
from kubette.scheduler.state.pod_info import PodInfo
from kubette.scheduler.state.terms import PodTerm

NO_AFFINITY = Status.unresolvable("node(s) didn't match pod affinity rules")
REPELS = Status.unschedulable("node(s) didn't match pod anti-affinity rules")
REPELLED = Status.unschedulable("node(s) didn't satisfy existing pods anti-affinity rules")


@dataclass(slots=True)
class _Counts:
    """Each vector has, for each node, the number of some pods in that node's domain."""

    attracting: PodQuery | None  # the pods that match all of the pod's affinity terms
    attracted: list[tuple[str, Vector]]  # by topology key
    may_be_first: bool  # a pod that matches its own terms can start its group
    repelling: list[tuple[str, PodQuery]]
    repels: Vector | None  # the pods that it must avoid
    repelled: Vector | None  # the pods that must avoid it
    # The changes on the node of a simulation.
    attracted_change: int = 0
    repels_change: int = 0
    repelled_change: int = 0
    group_size: float = 0  # of the attracting pods, anywhere

    def copy(self) -> _Counts:
        return replace(self)


class InterPodAffinity(VectorPlugin):
    def configure(self, args: InterPodAffinityArgs) -> None:
        self._args = args
        self._namespaces = self.parts.informers[NAMESPACES]
        self._selected: dict[Selector, list[str]] = {}
        self._namespaces.subscribe(lambda old, new: self._selected.clear())

    def hints(self) -> Iterable[Hint]:
        def rules_met_by(pod: PodInfo, other: Pod | None) -> list[bool]:
            """Whether the other pod matches each of this pod's required terms, and last, whether it repels this pod."""
            required = [term for term in pod.terms if term.required]
            if other is None:
                return [False] * (len(required) + 1)
            placed = PodInfo(other)
            met = [self._query(term).matches(placed) for term in required]
            return [*met, bool(self._selecting(pod, placed.terms, _repels))]

        def pod_helps(pod: PodInfo, old: Pod | None, new: Pod | None) -> bool:
            attracts = [term.weight > 0 for term in pod.terms if term.required] + [False]
            # A pod that leaves can also end a group, which this one may then start anew.
            return any(
                was > now or (attract and now > was)
                for attract, was, now in zip(attracts, rules_met_by(pod, old), rules_met_by(pod, new), strict=True)
            )

        def relabelled(pod: PodInfo, old: Obj | None, new: Obj | None) -> bool:
            return old is None or new is None or labels_of(old) != labels_of(new)

        return [
            Hint("pods", helps=pod_helps),
            Hint("nodes", helps=relabelled),
            Hint("namespaces", ("update",), relabelled),
        ]

    def _labels_of(self, namespace: str) -> Mapping[str, str]:
        found = self._namespaces.get("", namespace)
        return labels_of(found) if found else EMPTY

    def _selecting(self, pod: PodInfo, terms: Iterable[PodTerm], kind: Callable[[PodTerm], bool]) -> list[PodTerm]:
        labels = self._labels_of(pod.namespace)
        return [term for term in terms if kind(term) and term.matches(pod.namespace, labels, pod.labels)]

    def _query(self, term: PodTerm) -> PodQuery:
        if (selector := term.namespace_selector) is None:
            return PodQuery(term.namespaces, term.selector)
        # For the pod that it is placing, upstream takes a selector that matches no labels at all to match everywhere.
        if selector.matches(EMPTY):
            return PodQuery(None, term.selector)
        if selector not in self._selected:
            namespaces = self._namespaces.objects.values()
            self._selected[selector] = [name_of(each) for each in namespaces if selector.matches(labels_of(each))]
        return PodQuery((*term.namespaces, *self._selected[selector]), term.selector)

    def _totals(self, counts_by_key: Iterable[tuple[str, Vector]]) -> Vector | None:
        total = None
        for key, counts in counts_by_key:
            in_domain = self.columns.label(key).totals(counts)
            total = in_domain if total is None else total + in_domain
        return total

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        pod_counts = self.parts.pod_counts
        against = self._selecting(pod, near, _repels) if (near := pod_counts.terms_near(pod)) else ()
        required = [term for term in pod.terms if term.required] if pod.terms else ()
        if not against and not required:
            return SKIP
        repelling = [(term.key, self._query(term)) for term in required if term.weight < 0]
        repels = self._totals((key, pod_counts.matching(query)) for key, query in repelling)
        repelled = self._totals((term.key, pod_counts.holding(term)) for term in against)
        counts = state[self] = _Counts(None, [], False, repelling, repels, repelled)
        if attracting := [term for term in required if term.weight > 0]:
            query = counts.attracting = _all_of([self._query(term) for term in attracting])
            counts.may_be_first, matching = query.matches(pod), pod_counts.matching(query)
            for term in attracting:
                domains = self.columns.label(term.key)
                counts.attracted.append((term.key, domains.totals(matching)))
                counts.group_size += float((matching * domains.presence).sum())
        return None

    def add_pod(self, state: CycleState, pod: PodInfo, other: PodInfo, node: NodeInfo) -> None:
        self._shift(state[self], pod, other, node, 1)

    def remove_pod(self, state: CycleState, pod: PodInfo, other: PodInfo, node: NodeInfo) -> None:
        self._shift(state[self], pod, other, node, -1)

    def _shift(self, counts: _Counts, pod: PodInfo, other: PodInfo, node: NodeInfo, change: int) -> None:
        if counts.attracting and counts.attracting.matches(other):
            counts.attracted_change += change
            counts.group_size += change * sum(key in node.labels for key, _ in counts.attracted)
        counts.repels_change += change * sum(
            key in node.labels and query.matches(other) for key, query in counts.repelling
        )
        if other.terms:
            against = self._selecting(pod, other.terms, _repels)
            counts.repelled_change += change * sum(term.key in node.labels for term in against)

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        counts: _Counts = state[self]
        is_first = counts.may_be_first and not counts.group_size
        for key, near in counts.attracted:
            if key not in node.labels or not (is_first or near[node.row] + counts.attracted_change > 0):
                return NO_AFFINITY
        if counts.repels is not None and counts.repels[node.row] + counts.repels_change > 0:
            return REPELS
        placed = 0 if counts.repelled is None else counts.repelled[node.row]
        return REPELLED if placed + counts.repelled_change > 0 else None

    def nodes_eased_by_eviction(self, state: CycleState, pod: PodInfo) -> Mask | None:
        counts, pod_counts = state[self], self.parts.pod_counts
        if counts.attracting:
            return None
        avoided = [pod_counts.matching(query) for _, query in counts.repelling]
        avoiding = [pod_counts.holding(term) for term in self._selecting(pod, pod_counts.terms_near(pod), _repels)]
        return sum(avoided + avoiding, self.columns.zeros()) > 0

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        counts: _Counts = state[self]
        is_first = counts.may_be_first and not counts.group_size
        for key, near in counts.attracted:
            yield (~self.columns.label(key).present if is_first else near == 0), NO_AFFINITY
        if counts.repels is not None:
            yield counts.repels > 0, REPELS
        if counts.repelled is not None:
            yield counts.repelled > 0, REPELLED

    def _attraction(self, pod: PodInfo) -> Vector | None:
        pod_counts, hard_weight = self.parts.pod_counts, self._args.hard_pod_affinity_weight
        own = [term for term in pod.terms if not term.required] if pod.terms else ()
        if not own and self._args.ignore_preferred_terms_of_existing_pods:
            return None
        theirs = (
            self._selecting(pod, near, lambda term: not _repels(term)) if (near := pod_counts.terms_near(pod)) else ()
        )
        if not own and not theirs:
            return None
        weighted = [(term.key, pod_counts.matching(self._query(term)) * term.weight) for term in own]
        weighted += [
            (term.key, pod_counts.holding(term) * (term.weight * (hard_weight if term.required else 1)))
            for term in theirs
        ]
        return self._totals(weighted)

    def pre_score(self, state: CycleState, pod: PodInfo, nodes: Sequence[NodeInfo]) -> Status | None:
        state[self, "score"] = attraction = self._attraction(pod)
        return SKIP if attraction is None else None

    def score(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> int:
        return int(state[self, "score"][node.row])

    def normalize_score(self, state: CycleState, pod: PodInfo, scores: list[int]) -> list[int]:
        lowest, highest = min(scores), max(scores)
        return [int(MAX_SCORE * ((score - lowest) / (highest - lowest or 1))) for score in scores]

    def scores(self, state: CycleState, pod: PodInfo, feasible: Mask) -> Vector | None:
        if (raw := self._attraction(pod)) is None:
            return None
        among = raw[feasible]
        lowest, highest = among.min(), among.max()
        return np.floor(MAX_SCORE * ((raw - lowest) / (highest - lowest))) if highest > lowest else None


def _repels(term: PodTerm) -> bool:
    return term.required and term.weight < 0


def _all_of(queries: Sequence[PodQuery]) -> PodQuery:
    if len(queries) == 1:
        return queries[0]
    scopes = [set(query.namespaces) for query in queries if query.namespaces is not None]
    requirements = tuple(each for query in queries for each in query.selector.requirements)
    selector = Selector(requirements, nothing=any(query.selector.nothing for query in queries))
    return PodQuery(tuple(sorted(set.intersection(*scopes))) if scopes else None, selector)
