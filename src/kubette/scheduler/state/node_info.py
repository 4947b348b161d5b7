"""`NodeInfo`: a node, the pods that are bound or about to be bound to it, and their sums."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from kubette.api.objects import EMPTY
from kubette.api.pods import Amounts, amounts_of
from kubette.api.types import Node
from kubette.scheduler.state.demand import bounded
from kubette.scheduler.state.pod_info import PodInfo, Port

Taint = tuple[str, str, str]  # key, value and effect
_ABSENT: Node = {"metadata": {}}


class NodeInfo:
    """A node with its pods.

    Plugins may read `obj`, `name`, `labels`, `pods`, `allocatable` and `requested`, until they return.
    """

    __slots__ = (
        "allocatable",
        "by_uid",
        "exists",
        "held",
        "images",
        "labels",
        "name",
        "obj",
        "ports",
        "requested",
        "row",
        "taints",
        "unschedulable",
        "version",
    )

    def __init__(self, name: str, row: int) -> None:
        self.name, self.row = name, row  # `row` is its place in every vector
        self.version = 0  # moves with any change to the node, its pods or the pods nominated to it
        self.by_uid: dict[str, PodInfo] = {}
        self.requested: Amounts = {}
        self.held: Amounts = {}  # with stand-ins for missing requests
        self.ports: frozenset[Port] = frozenset()  # each also as taken somewhere
        self.describe(None)

    def describe(self, node: Node | None) -> None:
        """None stands for a node that is gone, or that pods have named before it was seen."""
        self.exists = node is not None
        self.obj = node = node or _ABSENT
        spec, status = node.get("spec", EMPTY), node.get("status", EMPTY)
        self.labels: Mapping[str, str] = node["metadata"].get("labels", EMPTY)
        self.allocatable = bounded(amounts_of(status.get("allocatable")))
        self.unschedulable = bool(spec.get("unschedulable"))
        taints = spec.get("taints", ())
        self.taints: tuple[Taint, ...] = tuple((each["key"], each.get("value", ""), each["effect"]) for each in taints)
        self.images: Mapping[str, int] = {
            name: image.get("sizeBytes", 0) for image in status.get("images", ()) for name in image.get("names") or ()
        }

    @property
    def traits(self) -> object:
        """All that the built-in plugins read from the node itself."""
        return self.exists, self.labels, self.allocatable, self.unschedulable, self.taints, self.images

    @property
    def pods(self) -> Collection[PodInfo]:
        return self.by_uid.values()

    def __repr__(self) -> str:
        return self.name

    def add(self, pod: PodInfo) -> None:
        self.by_uid[pod.uid] = pod
        self._count(pod, 1)
        if pod.ports:
            self.ports = self.ports.union(pod.ports, map(Port.somewhere, pod.ports))

    def remove(self, pod: PodInfo) -> None:
        del self.by_uid[pod.uid]
        self._count(pod, -1)
        if pod.ports:
            # As upstream, holders are not counted: a pod frees its port even if another was bound here with the same.
            left = [port for port in self.ports if port.address is not None and port not in pod.ports]
            self.ports = frozenset(left).union(map(Port.somewhere, left))

    def _count(self, pod: PodInfo, sign: int) -> None:
        requested, held = self.requested, self.held
        for name, amount in pod.demand.requests.items():
            requested[name] = requested.get(name, 0) + sign * amount
        for name, amount in pod.demand.held.items():
            held[name] = held.get(name, 0) + sign * amount

    def copy(self) -> NodeInfo:
        """For a simulation to add pods to and remove them from."""
        twin = NodeInfo.__new__(NodeInfo)
        twin.name, twin.row, twin.version, twin.exists, twin.obj = self.name, self.row, -1, self.exists, self.obj
        twin.labels, twin.allocatable, twin.images = self.labels, self.allocatable, self.images
        twin.unschedulable, twin.taints, twin.ports = self.unschedulable, self.taints, self.ports
        twin.by_uid, twin.requested, twin.held = dict(self.by_uid), dict(self.requested), dict(self.held)
        return twin
