"""The node lifecycle controller: notices nodes that stop reporting, and turns conditions into taints.

A node that has had a Lease must renew it, or its conditions become Unknown and its pods are marked not ready. The
NoExecute taint that follows is given at a limited rate in each zone, since many silent nodes more likely mean a network
fault. `eviction.py` then deletes the pods. Simulated nodes have no Lease, and are down only when their status says so.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from kubette.api.objects import Key, Obj, condition_of, dig, key_of, labels_of, name_of, uid_of
from kubette.api.pods import ZONE_LABEL, is_ready, node_name_of
from kubette.api.requests import NODE_LEASES_NAMESPACE
from kubette.api.resources import LEASES, NODES, PODS
from kubette.api.times import timestamp
from kubette.api.types import Lease, Node, Pod
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import conditions_with, for_each, patch_seen
from kubette.controllers.indexes import by_node
from kubette.controllers.nodes import taints
from kubette.controllers.nodes.taints import Zone, is_down, is_unreachable, taints_of

_REPORTED = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure")
_LEGACY_LABELS = {"kubernetes.io/os": "beta.kubernetes.io/os", "kubernetes.io/arch": "beta.kubernetes.io/arch"}


def silent_conditions(node: Node, now: str) -> list[Obj]:
    """The node's conditions once its kubelet has stopped reporting."""
    conditions = {each["type"]: each for each in dig(node, "status", "conditions") or ()}
    for name in _REPORTED:
        unknown = {"type": name, "status": "Unknown", "lastTransitionTime": now}
        if name not in conditions:
            conditions[name] = unknown | {
                "lastHeartbeatTime": node["metadata"]["creationTimestamp"],
                "reason": "NodeStatusNeverUpdated",
                "message": "Kubelet never posted node status.",
            }
        elif conditions[name]["status"] != "Unknown":
            why = {"reason": "NodeStatusUnknown", "message": "Kubelet stopped posting node status."}
            conditions[name] = {**conditions[name], **unknown, **why}
    return list(conditions.values())


def legacy_labels(node: Node) -> dict[str, str]:
    labels = labels_of(node)
    return {old: labels[new] for new, old in _LEGACY_LABELS.items() if new in labels and labels.get(old) != labels[new]}


def _zone_name(node: Node) -> tuple[str, str]:
    return labels_of(node).get("topology.kubernetes.io/region", ""), labels_of(node).get(ZONE_LABEL, "")


def _health(node: Node) -> list[tuple[str, str]]:
    return [(each["type"], each["status"]) for each in dig(node, "status", "conditions") or ()]


def _heartbeat(node: Node | None) -> object:
    return dig(condition_of(node, "Ready"), "lastHeartbeatTime") if node else None


class NodeLifecycleController(Controller):
    component = "node-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._heard: dict[str, float] = {}  # when each node that owes heartbeats last sent one, by our clock
        self._zones: defaultdict[tuple[str, str], Zone] = defaultdict(Zone)
        self._down: dict[Key, None] = {}
        self._announced: set[Key] = set()  # those of them whose event is recorded
        self.nodes = self.watch(NODES, self._node_changed)
        self.leases = self.watch(LEASES, self._lease_changed)
        self.pods = self.watch(PODS, self._pod_changed)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node
        key, name = key_of(node), name_of(node)
        self._count(old, new)
        if new is None:
            self._heard.pop(name, None)
            self.queue.cancel_later(key)
            self.events.normal(node, "RemovingNode", f"Node {name} event: Removing Node {name} from Controller")
            return
        if old is None:
            self.events.normal(node, "RegisteredNode", f"Node {name} event: Registered Node {name} in Controller")
        owes_heartbeats = name in self._heard or self.settings.require_heartbeats
        if owes_heartbeats and (old is None or _heartbeat(old) != _heartbeat(new)):
            self._heard_from(name)
        if old is None or old["spec"] != new["spec"] or _health(old) != _health(new) or legacy_labels(new):
            self.queue.add(key)

    def _count(self, old: Node | None, new: Node | None) -> None:
        before, after = ((_zone_name(node), is_down(node)) if node else None for node in (old, new))
        if before == after:
            return
        for node, state, step in ((old, before, -1), (new, after, 1)):
            if node and state:
                zone = self._zones[state[0]]
                zone.nodes += step
                zone.down += step if state[1] else 0
        if new and is_down(new):
            self._down[key_of(new)] = None
        elif old:
            self._down.pop(key_of(old), None)
            self._announced.discard(key_of(old))
        for key in self._down if self._heard else ():
            self.queue.add(key)  # the pace of eviction may have changed

    def _lease_changed(self, old: Lease | None, new: Lease | None) -> None:
        if new and key_of(new)[0] == NODE_LEASES_NAMESPACE and (old is None or old["spec"] != new["spec"]):
            self._heard_from(name_of(new))

    def _heard_from(self, name: str) -> None:
        self._heard[name] = self.scope.now()
        self.queue.add_after(("", name), self.settings.node_grace_seconds)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self._down and new and not (old and node_name_of(old)) and (key := ("", node_name_of(new))) in self._down:
            self.queue.add(key)

    async def reconcile(self, key: Key) -> None:
        if (node := self.nodes.get(*key)) is None:
            self._heard.pop(key[1], None)
            return
        now = timestamp(self.scope.now())
        reported = dig(node, "status", "conditions")
        if await self._is_silent(node) and (conditions := silent_conditions(node, now)) != reported:
            await patch_seen(self.client, NODES, node, {"status": {"conditions": conditions}}, "status")
            return  # the watch brings the node back, with the zone's count up to date
        patch: dict[str, Any] = {}
        wanted = taints.wanted_taints(node, now, evict=is_down(node) and self._may_evict(node))
        if wanted != list(taints_of(node)):
            patch["spec"] = {"taints": wanted or None}
        if labels := legacy_labels(node):
            patch["metadata"] = {"labels": labels}
        if patch:
            await patch_seen(self.client, NODES, node, patch)
        if is_unreachable(node):
            await self._mark_pods_not_ready(node)

    async def _is_silent(self, node: Node) -> bool:
        name = name_of(node)
        if name not in self._heard:
            return False
        if (left := self._heard[name] + self.settings.node_grace_seconds - self.scope.now()) > 0:
            self.queue.add_after(("", name), left)
            return False
        cached = self.leases.get(NODE_LEASES_NAMESPACE, name)
        live = await self.client.find(LEASES, NODE_LEASES_NAMESPACE, name)
        if live and dig(live, "spec") != dig(cached, "spec"):
            self._heard_from(name)  # the node is reporting, and our watch lags
            return False
        return True

    def _may_evict(self, node: Node) -> bool:
        """The rate limit is for missed heartbeats. A node without a Lease was marked as down on purpose."""
        if name_of(node) not in self._heard:
            return True
        if taints.is_full_disruption(self._zones.values()):
            return False
        if taints.is_evicting(node):
            return True
        zone, now = self._zones[_zone_name(node)], self.scope.now()
        if (interval := taints.eviction_interval(zone)) is None:
            return False
        if (left := zone.last_eviction + interval - now) > 0:
            self.queue.add_after(key_of(node), left)
            return False
        zone.last_eviction = now
        return True

    async def _mark_pods_not_ready(self, node: Node) -> None:
        key, name = key_of(node), name_of(node)
        if key not in self._announced:
            self._announced.add(key)
            self.events.normal(node, "NodeNotReady", f"Node {name} status is now: NodeNotReady")
        if ready := [pod for pod in self.pods.index(by_node)[name] if is_ready(pod)]:
            live = await self.client.find(NODES, *key)
            if live and uid_of(live) == uid_of(node) and is_unreachable(live):
                await for_each(self.scope, ready, self._mark_not_ready)

    async def _mark_not_ready(self, pod: Pod) -> None:
        condition = {**(condition_of(pod, "Ready") or {}), "status": "False"}
        status = {"conditions": conditions_with(pod, condition, self.scope.now())}
        await patch_seen(self.client, PODS, pod, {"status": status}, "status")
        self.events.warning(pod, "NodeNotReady", "Node is not ready")
