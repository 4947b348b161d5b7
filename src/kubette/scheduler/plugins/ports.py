"""Host ports, which one pod of a node can have."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from kubette.scheduler.columns import Mask
from kubette.scheduler.framework import CycleState, Hint, Status
from kubette.scheduler.node_info import NodeInfo
from kubette.scheduler.plugins.base import SKIP, Rejections, VectorPlugin
from kubette.scheduler.pod_info import ANY_ADDRESS, PodInfo, Port

TAKEN = Status.unschedulable("node(s) didn't have free ports for the requested pod ports")


def _clashing(pod: PodInfo) -> tuple[Port, ...]:
    """The marks of other pods that would be in this one's way."""
    return tuple(
        mark._replace(address=address)
        for mark in pod.marks
        if isinstance(mark, Port) and mark.address is not None
        for address in ((None,) if mark.address == ANY_ADDRESS else (mark.address, ANY_ADDRESS))
    )


class NodePorts(VectorPlugin):
    def hints(self) -> Iterable[Hint]:
        return [
            Hint("nodes", ("add",)),
            Hint("pods", ("delete",), lambda pod, old, new: any(port in PodInfo(old).marks for port in _clashing(pod))),
        ]

    def pre_filter(self, state: CycleState, pod: PodInfo) -> Status | None:
        if not pod.marks or not (ports := _clashing(pod)):
            return SKIP
        state[self] = ports
        return None

    def signature(self, state: CycleState, pod: PodInfo) -> Hashable:
        return tuple(state[self])

    def filter(self, state: CycleState, pod: PodInfo, node: NodeInfo) -> Status | None:
        ports = state[self]
        return TAKEN if any(mark in ports for other in node.pods for mark in other.marks) else None

    def rejections(self, state: CycleState, pod: PodInfo, among: Mask) -> Rejections:
        census = self.parts.census
        return [(census.holding(port) > 0, TAKEN) for port in state[self] if census.holders(port)]
