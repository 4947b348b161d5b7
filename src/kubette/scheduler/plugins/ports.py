"""NodePorts: only one pod of a node can have each host port."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from kubette.api.types import Pod
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.plugins.base import SKIP, Rejections, VectorPlugin
from kubette.scheduler.state.columns import Mask
from kubette.scheduler.state.node_info import NodeInfo
from kubette.scheduler.state.pod_info import ANY_ADDRESS, PodInfo, Port

TAKEN = Status.unschedulable("node(s) didn't have free ports for the requested pod ports")


def _clashing(pod: PodInfo) -> tuple[Port, ...]:
    """The entries of a node's `ports` that would be in this pod's way."""
    return tuple(
        port._replace(address=address)
        for port in pod.ports
        for address in ((None,) if port.address == ANY_ADDRESS else (port.address, ANY_ADDRESS))
    )


def _frees_one(pod: PodInfo, old: Pod, new: Pod | None) -> bool:
    wanted = _clashing(pod)
    return any(port in wanted or port.somewhere() in wanted for port in PodInfo(old).ports)


class NodePorts(VectorPlugin):
    def hints(self) -> Iterable[Hint]:
        return [Hint("nodes", ("add",)), Hint("pods", ("delete",), _frees_one)]

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        if not pod.ports:
            return SKIP
        state[self] = _clashing(pod)
        return None

    def signature(self, state: CycleState, pod: PodInfo) -> Hashable:
        return tuple(state[self])

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        return None if node.ports.isdisjoint(state[self]) else TAKEN

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        ports = state[self]
        return [(self.columns.of_usage((NodePorts, ports), lambda node: not node.ports.isdisjoint(ports), bool), TAKEN)]
