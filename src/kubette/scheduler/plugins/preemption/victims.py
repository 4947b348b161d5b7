"""Whom a pod would have to evict from one node, and which of several such nodes is best."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kubette.api.objects import Key, key_of
from kubette.api.selectors import Selector
from kubette.api.times import parse_time
from kubette.api.types import PodDisruptionBudget, PodDisruptionBudgetStatus
from kubette.client.informer import Informer
from kubette.scheduler.cycle.filtering import Filters
from kubette.scheduler.framework import Status
from kubette.scheduler.state.cache import Cache
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo
from kubette.scheduler.state.selector_index import SelectorIndex

NO_VICTIMS = Status.unresolvable("No preemption victims found for incoming pod")
_RULES = (
    "it breaks the fewest disruption budgets",
    "its most important victim has the lowest priority",
    "its victims have the lowest sum of priorities",
    "it has the fewest victims",
    "its most important victim started last",
)


class Candidate(NamedTuple):
    rank: tuple[float, ...]  # one figure for each rule, and the lowest wins
    node_name: str
    victims: Sequence[PodInfo]  # the most important first
    violations: int  # how many victims a PodDisruptionBudget protects


def deciding_rule(ranked: Sequence[Candidate]) -> str:
    if len(ranked) == 1:
        return "it is the only node where evicting pods makes room"
    differing = (
        rule for rule, best, next_best in zip(_RULES, ranked[0].rank, ranked[1].rank, strict=True) if best != next_best
    )
    return next(differing, f"it ties with {ranked[1].node_name}, which could be chosen as well")


class DisruptionBudgets:
    def __init__(self, informer: Informer[Any]) -> None:
        self.version = 0
        self._known: dict[Key, tuple[Selector, PodDisruptionBudgetStatus]] = {}  # with the status
        self._index: SelectorIndex[Key] = SelectorIndex()
        informer.subscribe(self._on_change)

    def _on_change(self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> None:
        self.version += 1
        if old is not None:
            self._index.discard(key_of(old))
            self._known.pop(key_of(old), None)
        # To the scheduler, unlike the eviction API, an empty selector selects no pod.
        if new is not None and (selector := Selector.from_spec(new["spec"].get("selector"))).requirements:
            self._known[key_of(new)] = selector, new.get("status", {})
            self._index.add(key_of(new), [key_of(new)[0]], selector)

    def violating(self, pods: Sequence[PodInfo]) -> list[PodInfo]:
        """The pods whose eviction, in this order, would violate a PodDisruptionBudget."""
        spent: defaultdict[Key, int] = defaultdict(int)
        found = []
        for pod in pods if self._known else ():
            overdraws = False
            for key in self._index.candidates(pod.namespace, pod.labels) if pod.labels else ():
                selector, status = self._known[key]
                if selector.matches(pod.labels) and pod.name not in status.get("disruptedPods", ()):
                    spent[key] += 1
                    overdraws |= spent[key] > status.get("disruptionsAllowed", 0)
            if overdraws:
                found.append(pod)
        return found


def _importance(pod: PodInfo) -> tuple[int, float, str]:
    """The most important sorts first. A pod that has not started counts as the newest."""
    started = pod.obj.get("status", {}).get("startTime")
    return -pod.priority, parse_time(started) if started else math.inf, pod.uid


def select_victims(filters: Filters, node: NodeInfo, budgets: DisruptionBudgets) -> Candidate | Status:
    """Take out every pod of lower priority, then spare as many as can stay: the protected and important ones first."""
    priority = filters.pod.priority
    if not (lower := [pod for pod in node.pods if pod.priority < priority]):
        return NO_VICTIMS
    trial = filters.trial(node)
    for pod in lower:
        trial.remove(pod)
    if rejection := trial.rejection():
        return rejection.status
    lower.sort(key=_importance)
    protected = budgets.violating(lower)
    victims = []
    for pod in dict.fromkeys([*protected, *lower]):
        trial.add(pod)
        if trial.rejection(filters.seeing_pods):
            trial.remove(pod)
            victims.append(pod)
    if not victims:
        return NO_VICTIMS
    violations = sum(pod in protected for pod in victims) if protected else 0
    if protected:
        victims.sort(key=_importance)
    return _candidate(node.name, victims, violations)


def candidate_among(cache: Cache, node_name: str, uids: Iterable[str], violations: int) -> Candidate | None:
    """With the victims that an extender chose. None if they are not all on the node, or no longer."""
    node, wanted = cache.existing(node_name), dict.fromkeys(uids)
    if node is None or not wanted or not wanted.keys() <= node.by_uid.keys():
        return None
    return _candidate(node_name, sorted((node.by_uid[uid] for uid in wanted), key=_importance), violations)


def _candidate(node_name: str, victims: Sequence[PodInfo], violations: int) -> Candidate:
    # With the offset, one more victim always adds to the sum, even at a negative priority.
    priorities = sum(pod.priority for pod in victims) + 2**31 * len(victims)
    rank = violations, victims[0].priority, priorities, len(victims), -_importance(victims[0])[1]
    return Candidate(rank, node_name, victims, violations)
