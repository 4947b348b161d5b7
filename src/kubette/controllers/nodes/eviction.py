"""Deletes pods that do not tolerate their node's NoExecute taints, or no longer do."""

from __future__ import annotations

import math

from kubette.api.objects import Key, is_terminating, key_of, key_text, name_of, uid_of
from kubette.api.pods import node_name_of, tolerates
from kubette.api.resources import NODES, PODS
from kubette.api.types import Node, Pod, Taint
from kubette.client.workqueue import Retry
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import delete_same, disruption_status, patch_seen
from kubette.controllers.indexes import by_node
from kubette.controllers.nodes.taints import taints_of


def _no_execute(node: Node | None) -> list[Taint]:
    return [taint for taint in taints_of(node) if taint["effect"] == "NoExecute"]


def tolerated_seconds(pod: Pod, node: Node | None) -> float:
    """How long the pod may stay on the node. For each taint, the first toleration that matches decides."""
    seconds = math.inf
    for taint in _no_execute(node):
        match = next((each for each in pod["spec"].get("tolerations", ()) if tolerates(each, taint)), None)
        seconds = min(seconds, 0 if match is None else match.get("tolerationSeconds", math.inf))
    return seconds


class TaintEvictionController(Controller):
    component = "taint-eviction-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tainted: set[str] = set()
        self._since: dict[Key, tuple[str, float]] = {}  # each pod's UID, and when its toleration began to run out
        self.pods = self.watch(PODS, self._pod_changed)
        self.nodes = self.watch(NODES, self._node_changed)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and _no_execute(old) != (taints := _no_execute(new)):
            (self._tainted.add if taints else self._tainted.discard)(name_of(node))
            for pod in self.pods.index(by_node)[name_of(node)]:
                self.queue.add(key_of(pod))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self._tainted and (pod := new or old) and node_name_of(pod) in self._tainted:
            self.queue.add(key_of(pod))

    async def reconcile(self, key: Key) -> None:
        self.queue.cancel_later(key)
        if (pod := self.pods.get(*key)) is None or is_terminating(pod):
            self._since.pop(key, None)
            return
        seconds, now = tolerated_seconds(pod, self.nodes.get("", node_name_of(pod))), self.scope.now()
        if seconds == math.inf:
            if self._since.pop(key, None):
                self.events.normal(pod, "TaintManagerEviction", f"Cancelling deletion of Pod {key_text(key)}")
            return
        if key not in self._since or self._since[key][0] != uid_of(pod):
            self._since[key] = uid_of(pod), now
        if (left := self._since[key][1] + seconds - now) > 0:
            self.queue.add_after(key, left)
        elif tolerated_seconds(pod, await self.client.find(NODES, "", node_name_of(pod))) > seconds:
            raise Retry("the node's taints have changed")
        else:
            await self._evict(pod)

    async def _evict(self, pod: Pod) -> None:
        message = "Taint manager: deleting due to NoExecute taint"
        if status := disruption_status(pod, "DeletionByTaintManager", message, self.scope.now()):
            await patch_seen(self.client, PODS, pod, {"status": status}, "status")
            self.events.normal(pod, "TaintManagerEviction", f"Marking for deletion Pod {key_text(key_of(pod))}")
        await delete_same(self.client, PODS, pod)
