"""`PodInfo`: one version of a pod with what scheduling derives from it. It never changes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from kubette.api.objects import EMPTY
from kubette.api.pods import is_sidecar
from kubette.api.references import pvc_name
from kubette.api.types import Pod, PodSpec
from kubette.scheduler.state.demand import demand_of
from kubette.scheduler.state.terms import PodTerm, pod_terms

ANY_ADDRESS = "0.0.0.0"
# The in-line volumes that two pods of one node cannot both write to, and the field that names each one's disk.
_DISK_FIELDS = {"gcePersistentDisk": "pdName", "awsElasticBlockStore": "volumeID", "iscsi": "iqn", "rbd": "image"}


class Port(NamedTuple):
    protocol: str
    number: int
    address: str | None  # None stands for some address

    def somewhere(self) -> Port:
        return Port(self.protocol, self.number, None)


class Claim(NamedTuple):
    namespace: str
    name: str


class Disk(NamedTuple):
    kind: str
    name: str
    pool: str
    writable: bool


class PodInfo:
    """A pod with its requests. Plugins read `obj`, `uid`, `name`, `namespace`, `labels`, `priority` and `requests`."""

    __slots__ = ("demand", "labels", "marks", "namespace", "obj", "ports", "priority", "terminating", "terms", "uid")

    def __init__(self, obj: Pod) -> None:
        metadata, spec = obj["metadata"], obj["spec"]
        self.obj = obj
        self.uid: str = metadata.get("uid", "")
        self.namespace: str = metadata.get("namespace", "default")
        self.labels: Mapping[str, str] = metadata.get("labels", EMPTY)
        self.terminating = "deletionTimestamp" in metadata
        self.priority: int = spec.get("priority", 0)
        self.demand = demand_of(obj)
        self.terms: tuple[PodTerm, ...] = pod_terms(spec["affinity"], self.namespace) if "affinity" in spec else ()
        self.ports = _ports(spec)
        # All that the pod brings to a node that can bear on other pods: terms, host ports, claims and disks.
        self.marks: tuple[Hashable, ...] = self.terms + self.ports + _volumes(self, spec)

    @property
    def name(self) -> str:
        name: str = self.obj["metadata"].get("name", "")
        return name

    @property
    def requests(self) -> Mapping[str, int]:
        """What the pod holds on a node: CPU in thousandths, the rest in whole units."""
        return self.demand.requests

    def __repr__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def looks_the_same_as(self, other: PodInfo) -> bool:
        """Whether the two versions look the same to the filters and scores of every other pod."""
        return (
            (self.demand is other.demand or (self.requests, self.demand.held) == (other.requests, other.demand.held))
            and self.labels == other.labels
            and self.terminating == other.terminating
            and self.marks == other.marks
        )


def _disk_of(kind: str, source: Any) -> Disk:
    writable = kind == "awsElasticBlockStore" or not source.get("readOnly")
    return Disk(kind, source.get(_DISK_FIELDS[kind], ""), source.get("pool", ""), writable)


def _ports(spec: PodSpec) -> tuple[Port, ...]:
    found: tuple[Port, ...] = ()
    containers = spec["containers"]
    if "initContainers" in spec:
        containers = [*containers, *filter(is_sidecar, spec["initContainers"])]
    for container in containers:
        for port in container.get("ports", ()):
            if number := port.get("hostPort"):
                protocol = port.get("protocol") or "TCP"
                found += (Port(protocol, number, port.get("hostIP") or ANY_ADDRESS),)
    return found


def _volumes(pod: PodInfo, spec: PodSpec) -> tuple[Claim | Disk, ...]:
    found: list[Claim | Disk] = []
    for volume in spec.get("volumes", ()):
        for kind, source in volume.items():
            if kind in _DISK_FIELDS:
                found.append(_disk_of(kind, source))
            elif kind in ("persistentVolumeClaim", "ephemeral") and (name := pvc_name(pod.obj, volume)):
                found.append(Claim(pod.namespace, name))
    return tuple(found)
