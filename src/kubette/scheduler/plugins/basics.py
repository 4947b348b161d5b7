"""The plugins that take a few lines each."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from kubette.api.client import Client
from kubette.api.errors import ApiError
from kubette.api.objects import uid_of
from kubette.api.pods import node_name_of
from kubette.api.resources import PODS
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins.base import SKIP, Rejections, VectorPlugin
from kubette.scheduler.state.columns import Mask
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import PodInfo

CHECKS = 8  # of whether a binding has landed, while the server does not answer


class SchedulingGates(VectorPlugin):
    def pre_enqueue(self, pod: PodInfo) -> Status | None:
        if gates := pod.obj["spec"].get("schedulingGates"):
            return Status.unresolvable(f"waiting for scheduling gates: [{' '.join(gate['name'] for gate in gates)}]")
        return None


class PrioritySort(VectorPlugin):
    def queue_sort(self, pod: PodInfo) -> Any:
        return -pod.priority


class NodeName(VectorPlugin):
    sees_pods = False
    OTHER_NODE = Status.unresolvable("node(s) didn't match the requested node name")

    def hints(self) -> Iterable[Hint]:
        return [Hint("nodes", ("add",))]

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        return None if pod.obj["spec"].get("nodeName") else SKIP

    def signature(self, state: CycleState, pod: PodInfo) -> Hashable:
        return str(pod.obj["spec"]["nodeName"])

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        return None if pod.obj["spec"]["nodeName"] == node.name else self.OTHER_NODE

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        return [(~self.columns.named([pod.obj["spec"]["nodeName"]]), self.OTHER_NODE)]


class DefaultBinder(VectorPlugin):
    async def bind(self, state: CycleState, pod: PodInfo, node_name: str) -> Status | None:
        try:
            await bind(self.parts.client, pod, node_name)
        except ApiError as error:
            if error.code < 500 or not await self._has_landed(pod, node_name):
                raise
        return None

    async def _has_landed(self, pod: PodInfo, node_name: str) -> bool:
        """A binding may land and lose its reply. Giving its room to the next pod would then over-commit the node."""
        for failures in range(CHECKS):
            try:
                live = await self.parts.client.find(PODS, pod.namespace, pod.name)
            except ApiError:
                await self.parts.scope.sleep(0.01 * 2**failures, "retry")
            else:
                return live is not None and (uid_of(live), node_name_of(live)) == (pod.uid, node_name)
        return False


async def bind(client: Client, pod: PodInfo, node_name: str) -> None:
    metadata = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    binding = {
        "kind": "Binding",
        "apiVersion": "v1",
        "metadata": metadata,
        "target": {"kind": "Node", "name": node_name},
    }
    await client.call("create", PODS, pod.namespace, pod.name, "binding", binding)
