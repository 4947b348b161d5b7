"""Where a DaemonSet's pods belong, and which to make or remove next."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any

from kubette.api.memo import by_identity
from kubette.api.objects import Obj, dig, is_terminating, name_of, with_value
from kubette.api.pods import is_finished, is_ready, node_name_of, selects_node, untolerated_taints
from kubette.api.types import DaemonSet, Node, Pod, PodSpec
from kubette.controllers.edits import present, scaled

_TERMS = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
_TOLERATED = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


class Eligibility(Enum):
    """What a node allows. A node that allows nothing has no entry."""

    RUN = 1
    STAY = 2  # a pod that is there may stay, but none is started


@by_identity
def with_tolerations(spec: PodSpec) -> PodSpec:
    """The pod spec with the tolerations that every daemon has. They replace the template's own for the same taint."""
    effects = _TOLERATED | ({"network-unavailable": "NoSchedule"} if spec.get("hostNetwork") else {})
    tolerations: list[Obj] = list(spec.get("tolerations", ()))
    for name, effect in effects.items():
        wanted = {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        tolerations = [wanted if wanted.items() <= each.items() else each for each in tolerations]
        if wanted not in tolerations:
            tolerations.append(wanted)
    return with_value(spec, ("tolerations",), tolerations)


def eligibility_of(spec: PodSpec, node: Node) -> Eligibility | None:
    if spec.get("nodeName") not in (None, name_of(node)) or not selects_node(spec, node):
        return None
    effects = {taint["effect"] for taint in untolerated_taints(spec, dig(node, "spec", "taints") or ())}
    return None if "NoExecute" in effects else Eligibility.STAY if effects else Eligibility.RUN


def pinned(spec: PodSpec, node_name: str) -> PodSpec:
    """The scheduler places the pod, but on this node only."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    return with_value(spec, _TERMS, [term])


def target_node(pod: Pod) -> str:
    if bound := node_name_of(pod):
        return bound
    for term in dig(pod["spec"], *_TERMS) or ():
        for each in term.get("matchFields", ()):
            if (each["key"], each["operator"]) == ("metadata.name", "In") and len(each.get("values", ())) == 1:
                return str(each["values"][0])
    return ""


class Plan:
    """Fills `create` with node names, and `delete` and `ended` with pods."""

    def __init__(
        self,
        owner: DaemonSet,
        eligibility: Mapping[str, Eligibility],
        pods: Iterable[Pod],
        is_updated: Callable[[Pod], bool],
        is_available: Callable[[Pod], bool],
    ) -> None:
        self._eligibility, self._is_updated, self._is_available = eligibility, is_updated, is_available
        self.create: list[str] = []
        self.delete: list[Pod] = []
        self.ended: list[Pod] = []  # to be deleted too, once their node's backoff allows
        self._on_node: dict[str, list[Pod]] = {}
        for pod in pods:
            if not (is_terminating(pod) and is_finished(pod)) and (node := target_node(pod)):
                self._on_node.setdefault(node, []).append(pod)
        for group in self._on_node.values():
            if len(group) > 1:
                group.sort(key=self._age_order)
        self._wanted = [node for node, allowed in eligibility.items() if allowed is Eligibility.RUN]
        strategy = owner["spec"]["updateStrategy"]
        self._rolling = strategy["type"] == "RollingUpdate"
        limits = (strategy.get("rollingUpdate") if self._rolling else None) or {}
        self._surge = scaled(limits.get("maxSurge", 0), max(len(self._wanted), 1), round_up=True)
        self._unavailable = scaled(limits.get("maxUnavailable", 0), len(self._wanted), round_up=True) or 1

    def _age_order(self, pod: Pod) -> tuple[bool, str, bool, str]:
        return not node_name_of(pod), pod["metadata"]["creationTimestamp"], self._is_updated(pod), name_of(pod)

    def decide(self, exists: Callable[[str], bool]) -> None:
        for node, group in self._on_node.items():
            if node in self._eligibility:
                self._remove_extra_pods(node, group)
            else:
                # Pods that are bound to a deleted node are left to the pod garbage collector.
                self.delete += [pod for pod in _staying(group) if exists(node) or not node_name_of(pod)]
        self.create += [node for node in self._wanted if node not in self._on_node]
        if self._rolling and not self.create and not self.delete:
            update = self._roll_with_surge if self._surge else self._roll_without_surge
            update()

    def _remove_extra_pods(self, node: str, group: list[Pod]) -> None:
        """Leave one pod on the node, or with surge an old and a new one until the new is available."""
        if len(group) == 1 and not is_terminating(group[0]) and not is_finished(group[0]):
            return
        self.ended += filter(is_finished, group)
        running = [pod for pod in _staying(group) if not is_finished(pod)]
        if not self._surge:
            self.delete += running[1:]
        elif running:
            old, new = self._by_age(running)
            self.delete += old[1:] + new[1:]
            if old and new and (not is_ready(old[0]) or self._is_available(new[0])):
                self.delete.append(old[0])
        elif self._eligibility[node] is Eligibility.RUN and not any(map(is_finished, group)):
            self.create.append(node)

    def _by_age(self, group: list[Pod]) -> tuple[list[Pod], list[Pod]]:
        old: list[Pod] = []
        new: list[Pod] = []
        for pod in group:
            if not is_terminating(pod):
                (new if self._is_updated(pod) else old).append(pod)
        return old, new

    def _roll_without_surge(self) -> None:
        allowance, candidates = self._unavailable, []
        for node, group in self._on_node.items():
            if node not in self._eligibility:
                continue
            old, new = self._by_age(group)
            if len(old) + len(new) != 1 or not self._is_available((old or new)[0]):
                allowance -= 1
                self.delete += old if len(old) == 1 and not new and not is_finished(old[0]) else []
            else:
                candidates += old
        self.delete += candidates[: max(allowance, 0)]

    def _roll_with_surge(self) -> None:
        allowance, candidates = self._surge, []
        for node, group in self._on_node.items():
            old, new = self._by_age(group)
            if not old or node not in self._eligibility:
                continue
            if new:
                allowance -= 1
            elif self._eligibility[node] is not Eligibility.RUN:
                self.delete += old
            elif self._is_available(old[0]):
                candidates.append(node)
            else:
                self.create.append(node)
        self.create += candidates[: max(allowance, 0)]

    def counts(self, exists: Callable[[str], bool]) -> dict[str, Any]:
        """The status, by the oldest pod of each node."""
        placed = [self._on_node[node][0] for node in self._wanted if node in self._on_node]
        ready = [pod for pod in placed if is_ready(pod)]
        available = sum(map(self._is_available, ready))
        unwanted = (node for node in self._on_node if self._eligibility.get(node) is not Eligibility.RUN)
        return {
            "currentNumberScheduled": len(placed),
            "numberMisscheduled": sum(map(exists, unwanted)),
            "desiredNumberScheduled": len(self._wanted),
            "numberReady": len(ready),
        } | present(
            updatedNumberScheduled=sum(map(self._is_updated, placed)),
            numberAvailable=available,
            numberUnavailable=len(self._wanted) - available,
        )


def _staying(group: list[Pod]) -> list[Pod]:
    return [pod for pod in group if not is_terminating(pod)]
