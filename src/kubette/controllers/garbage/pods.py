"""Removes pods that no kubelet will: those of lost nodes, and the oldest finished ones beyond a limit."""

from __future__ import annotations

import heapq

from kubette.api.objects import EMPTY, Key, Obj, dig, has_condition, is_terminating, key_of, name_of
from kubette.api.pods import is_finished, node_name_of
from kubette.api.resources import NODES, PODS
from kubette.api.types import Node, Pod
from kubette.client.workqueue import WorkQueue
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import delete_same, disruption_status, for_each, patch_seen
from kubette.controllers.indexes import by_node
from kubette.controllers.nodes.taints import is_out_of_service

QUARANTINE_SECONDS = 40  # a node that was deleted may register again
SWEEP_SECONDS = 20


def _is_shut_down(node: Node | None) -> bool:
    return node is not None and is_out_of_service(node) and not has_condition(node, "Ready")


def _sweep_order(pod: Pod) -> tuple[bool, str, str]:
    return dig(pod, "status", "reason") != "Evicted", pod["metadata"]["creationTimestamp"], name_of(pod)


class PodGCController(Controller):
    """Keys are terminating pods. Missing nodes, and the sweep of finished pods, have their own queues."""

    component = "pod-garbage-collector"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._missing_since: dict[str, float] = {}
        self._finished: dict[str, Pod] = {}
        self._missing: WorkQueue[str] = WorkQueue(self.scope, "pods of missing node", self._clear_missing_node)
        self._sweeps: WorkQueue[str] = WorkQueue(self.scope, "finished pods", self._sweep)
        self.nodes, self.pods = self.watch(NODES), self.watch(PODS)

    async def start(self) -> None:
        await super().start()
        self.nodes.subscribe(self._node_changed)
        self.pods.subscribe(self._pod_changed)
        self._missing.start()
        self._sweeps.start()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new is None:
            if old and name_of(old) in self.pods.index(by_node):
                self._missing.add(name_of(old))
        elif old is None:
            self._missing_since.pop(name_of(new), None)
            self._missing.cancel_later(name_of(new))
        if new and _is_shut_down(new) and not _is_shut_down(old):
            for pod in filter(is_terminating, self.pods.index(by_node)[name_of(new)]):
                self.queue.add(key_of(pod))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is None:
            if old:
                self._finished.pop(old["metadata"]["uid"], None)
            return
        if is_finished(new):
            self._finished[new["metadata"]["uid"]] = new
            if len(self._finished) > self.settings.terminated_pod_limit > 0:
                self._sweeps.add_after("", SWEEP_SECONDS)
        name = node_name_of(new)
        node = self.nodes.get("", name)
        if name and node is None:
            if name not in self._missing_since:
                self._missing.add(name)
        elif is_terminating(new) and (not name or _is_shut_down(node)):
            self.queue.add(key_of(new))

    async def reconcile(self, key: Key) -> None:
        pod = self.pods.get(*key)
        if pod and is_terminating(pod):
            name = node_name_of(pod)
            if not name or _is_shut_down(await self.client.find(NODES, "", name)):
                await self._remove(pod)

    async def _clear_missing_node(self, name: str) -> None:
        pods, now = self.pods.index(by_node)[name], self.scope.now()
        if pods and self.nodes.get("", name) is None:
            if (left := self._missing_since.setdefault(name, now) + QUARANTINE_SECONDS - now) > 0:
                self._missing.add_after(name, left)
                return
            if await self.client.find(NODES, "", name) is None:
                await for_each(self.scope, pods, self._remove_from_missing_node)
            self._missing.add_after(name, QUARANTINE_SECONDS)  # for pods that came meanwhile
        self._missing_since.pop(name, None)

    async def _remove_from_missing_node(self, pod: Pod) -> None:
        message = "PodGC: node no longer exists"
        await self._remove(pod, disruption_status(pod, "DeletionByPodGC", message, self.scope.now()))

    async def _sweep(self, _: str) -> None:
        excess = len(self._finished) - self.settings.terminated_pod_limit
        await for_each(self.scope, heapq.nsmallest(excess, self._finished.values(), _sweep_order), self._remove)

    async def _remove(self, pod: Pod, status: Obj = EMPTY) -> None:
        if not is_finished(pod):
            # A finalizer may keep the pod, and its controller must learn that it has ended.
            failed = {**status, "phase": "Failed", "observedGeneration": pod["metadata"].get("generation")}
            await patch_seen(self.client, PODS, pod, {"status": failed}, "status")
        await delete_same(self.client, PODS, pod, grace_seconds=0)
