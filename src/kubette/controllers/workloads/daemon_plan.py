"""Where a DaemonSet's pods belong, and which to make or remove next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from kubette.api.memo import by_identity
from kubette.api.objects import Obj, dig, is_terminating, labels_of, name_of, with_value
from kubette.api.pods import is_finished, is_ready, node_name_of, selects_node, untolerated_taints
from kubette.api.types import DaemonSet, Node, Pod, PodSpec
from kubette.controllers.edits import present, scaled
from kubette.controllers.workloads.history import REVISION_LABEL
from kubette.controllers.workloads.owned_pods import Groups, OwnedPods
from kubette.controllers.workloads.pods import BURST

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


@dataclass
class Actions:
    """What to do on one node, or on all."""

    create: list[str] = field(default_factory=list)  # node names
    delete: list[Pod] = field(default_factory=list)


class Plan(OwnedPods):
    """Decides for each node on its own, and again only when that node or its pods change.

    A node's pods first have to be in order ("fix"). Once that holds for every node, the rollout goes on: at once
    where it costs no availability ("roll now"), and on as many other nodes ("roll later") as the strategy allows
    beside those where it is "under way".
    """

    def __init__(
        self,
        owner: DaemonSet,
        eligibility: Mapping[str, Eligibility],
        exists: Callable[[str], bool],
        is_updated: Callable[[Pod], bool],
    ) -> None:
        super().__init__()
        self._eligibility, self._exists, self._is_updated = eligibility, exists, is_updated
        strategy = owner["spec"]["updateStrategy"]
        self._rolling = strategy["type"] == "RollingUpdate"
        self._limits: Obj = (strategy.get("rollingUpdate") if self._rolling else None) or {}
        self._surges = scaled(self._limits.get("maxSurge", 0), 1, round_up=True) > 0
        self._pods: dict[str, Pod] = {}
        self._on_node: dict[str, dict[str, Pod]] = {}
        self._nodes: Groups[str] = Groups()
        self._actions: dict[str, dict[str, Actions]] = {}  # by node and group
        self.revisions: Counter[str | None] = Counter()  # of the pods
        self.changed_nodes = dict.fromkeys(eligibility)

    def put(self, name: str, pod: Pod | None) -> None:
        if old := self._pods.pop(name, None):
            self.revisions[labels_of(old).get(REVISION_LABEL)] -= 1
            self._on_node.get(node := target_node(old), {}).pop(name, None)
            self.changed_nodes[node] = None
        if pod:
            self._pods[name] = pod
            self.revisions[labels_of(pod).get(REVISION_LABEL)] += 1
            if not (is_terminating(pod) and is_finished(pod)) and (node := target_node(pod)):
                self._on_node.setdefault(node, {})[name] = pod
                self.changed_nodes[node] = None

    def decide(self) -> Actions:
        changed, self.changed_nodes = self.changed_nodes, {}
        for node in changed:
            self._examine(node)
        if self._nodes["fix"] or not self._rolling:
            return self._joined("fix")
        limit = self._limits.get("maxSurge" if self._surges else "maxUnavailable", 0)
        allowance = (scaled(limit, len(self._nodes["wanted"]), round_up=True) or 1) - len(self._nodes["under way"])
        now, later = self._joined("roll now"), self._joined("roll later", max(allowance, 0))
        return Actions(now.create + later.create, now.delete + later.delete)

    def ended(self) -> list[Pod]:
        """To be deleted too, once their node's backoff allows."""
        return [pod for node in self._nodes["ended"] for pod in self._actions[node]["ended"].delete]

    def _joined(self, group: str, limit: int = BURST) -> Actions:
        each = [self._actions[node][group] for node in self._nodes[group][: min(limit, BURST)]]
        return Actions([node for one in each for node in one.create], [pod for one in each for pod in one.delete])

    def _examine(self, node: str) -> None:
        pods, allowed = sorted(self._on_node.get(node, {}).values(), key=self._age_order), self._eligibility.get(node)
        if not pods:
            self._on_node.pop(node, None)
        actions = {"fix": self._fixes(node, pods, allowed)}
        groups = list(self._counted_as(node, pods, allowed))
        if pods and allowed:
            actions["ended"] = Actions(delete=list(filter(is_finished, pods)))
            group, roll, under_way = (self._roll_with_surge if self._surges else self._roll_without_surge)(node, pods)
            actions[group] = roll
            groups += ["under way"] if under_way else []
        self._actions[node] = {group: each for group, each in actions.items() if each.create or each.delete}
        self._nodes.put(node, [*groups, *self._actions[node]])
        if not self._actions[node]:
            del self._actions[node]

    def _age_order(self, pod: Pod) -> tuple[bool, str, bool, str]:
        return not node_name_of(pod), pod["metadata"]["creationTimestamp"], self._is_updated(pod), name_of(pod)

    def _fixes(self, node: str, pods: list[Pod], allowed: Eligibility | None) -> Actions:
        """Leave one pod on the node, or with surge an old and a new one until the new is available."""
        if allowed is None:
            # Pods that are bound to a deleted node are left to the pod garbage collector.
            return Actions(delete=[pod for pod in _staying(pods) if self._exists(node) or not node_name_of(pod)])
        running = [pod for pod in _staying(pods) if not is_finished(pod)]
        if not running:
            has_room = not pods or (self._surges and not any(map(is_finished, pods)))
            return Actions(create=[node] if has_room and allowed is Eligibility.RUN else [])
        if not self._surges:
            return Actions(delete=running[1:])
        old, new = self._by_age(running)
        is_replaced = old and new and (not is_ready(old[0]) or self.is_available(new[0]))
        return Actions(delete=old[1:] + new[1:] + (old[:1] if is_replaced else []))

    def _by_age(self, pods: list[Pod]) -> tuple[list[Pod], list[Pod]]:
        old: list[Pod] = []
        new: list[Pod] = []
        for pod in _staying(pods):
            (new if self._is_updated(pod) else old).append(pod)
        return old, new

    def _roll_without_surge(self, node: str, pods: list[Pod]) -> tuple[str, Actions, bool]:
        """The node's group and actions, and whether it uses up some of the allowance."""
        old, new = self._by_age(pods)
        if len(old) + len(new) == 1 and self.is_available((old or new)[0]):
            return "roll later", Actions(delete=old), False
        return "roll now", Actions(delete=old if len(old) == 1 and not new and not is_finished(old[0]) else []), True

    def _roll_with_surge(self, node: str, pods: list[Pod]) -> tuple[str, Actions, bool]:
        old, new = self._by_age(pods)
        if new or not old:
            return "roll now", Actions(), bool(old)
        if self._eligibility[node] is not Eligibility.RUN:
            return "roll now", Actions(delete=old), False
        return "roll later" if self.is_available(old[0]) else "roll now", Actions(create=[node]), False

    def _counted_as(self, node: str, pods: list[Pod], allowed: Eligibility | None) -> Iterator[str]:
        """For the status, which goes by the oldest pod of each node."""
        if allowed is not Eligibility.RUN:
            yield from ["misscheduled"] if pods and self._exists(node) else []
            return
        yield "wanted"
        for pod in pods[:1]:
            groups = {"ready": is_ready(pod), "available": self.is_available(pod), "updated": self._is_updated(pod)}
            yield from ("placed", *(group for group, holds in groups.items() if holds))

    def counts(self) -> dict[str, Any]:
        nodes = self._nodes
        return {
            "currentNumberScheduled": len(nodes["placed"]),
            "numberMisscheduled": len(nodes["misscheduled"]),
            "desiredNumberScheduled": len(nodes["wanted"]),
            "numberReady": len(nodes["ready"]),
        } | present(
            updatedNumberScheduled=len(nodes["updated"]),
            numberAvailable=len(nodes["available"]),
            numberUnavailable=len(nodes["wanted"]) - len(nodes["available"]),
        )


def _staying(group: list[Pod]) -> list[Pod]:
    return [pod for pod in group if not is_terminating(pod)]
