"""What each node has handed out, and whether a pod fits beside it. A pod that names its node skips the scheduler."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Any, NamedTuple

from kubette.api.memo import by_identity
from kubette.api.objects import dig, labels_of, uid_of
from kubette.api.pods import (
    MIRROR_ANNOTATION,
    Amounts,
    amounts_of,
    is_extended_resource,
    pod_requests,
    selects_node,
    untolerated_taints,
)
from kubette.api.types import Node, Pod
from kubette.node.kubelet.runtime import containers_of

Refusal = tuple[str, str]  # reason and message
HostPort = tuple[str, int, str]  # protocol, port and address
ANY_ADDRESS = "0.0.0.0"


class _Allocation(NamedTuple):
    amounts: tuple[tuple[str, int], ...]
    ports: tuple[HostPort, ...]


_shared_allocation = functools.lru_cache(maxsize=4096)(_Allocation)


class Allocations:
    """Of one node."""

    def __init__(self) -> None:
        self._by_pod: dict[str, _Allocation] = {}
        self._used: Amounts = {}
        self._ports: Counter[HostPort] = Counter()

    def add(self, pod: Pod, requests: Amounts | None = None) -> None:
        self.release(pod)
        amounts = (*(pod_requests(pod) if requests is None else requests).items(), ("pods", 1))
        self._count(self._by_pod.setdefault(uid_of(pod), _shared_allocation(amounts, _host_ports(pod))), 1)

    def release(self, pod: Pod) -> None:
        if allocation := self._by_pod.pop(uid_of(pod), None):
            self._count(allocation, -1)

    def _count(self, allocation: _Allocation, sign: int) -> None:
        for name, amount in allocation.amounts:
            self._used[name] = self._used.get(name, 0) + sign * amount
        for port in allocation.ports:
            self._ports[port] += sign

    def refusal(self, pod: Pod, node: Node) -> Refusal | None:
        spec = pod["spec"]
        if (system := dig(spec, "os", "name")) and system != labels_of(node).get("kubernetes.io/os", "linux"):
            return "PodOSNotSupported", "Failed to admit pod as the OS field doesn't match node OS"
        if shortage := self._shortage(pod, node):
            return f"OutOf{shortage.name}", str(shortage)
        if not selects_node(spec, node):
            return _failed("NodeAffinity", "node(s) didn't match Pod's node affinity/selector")
        if any(self._is_taken(port) for port in _host_ports(pod)):
            return _failed("NodePorts", "node(s) didn't have free ports for the requested pod ports")
        taints = dig(node, "spec", "taints") or ()
        if untolerated_taints(spec, taints, ("NoExecute",)) and not dig(
            pod, "metadata", "annotations", MIRROR_ANNOTATION
        ):
            return _failed("TaintToleration", "node(s) had taints that the pod didn't tolerate")
        return None

    def resize(self, pod: Pod, node: Node) -> Refusal | None:
        """Hold what the pod's spec now asks for, or say why not."""
        if not (shortage := self._shortage(pod, node)):
            self.add(pod, pod_requests({"spec": pod["spec"]}))
            return None
        if shortage.requested <= shortage.capacity:
            return "Deferred", str(shortage)
        amounts = f"{shortage.name}, requested: {shortage.requested}, capacity: {shortage.capacity}"
        return "Infeasible", f"Node didn't have enough capacity: {amounts}"

    def _shortage(self, pod: Pod, node: Node) -> _Shortage | None:
        allocatable, allocation = _allocatable(node), self._by_pod.get(uid_of(pod))
        own = dict(allocation.amounts) if allocation else {}
        for name, requested in (("pods", 1), *pod_requests({"spec": pod["spec"]}).items()):
            used, capacity = self._used.get(name, 0) - own.get(name, 0), allocatable.get(name, 0)
            # An extended resource that the node does not list may be one that the cluster as a whole manages.
            if requested and used + requested > capacity and (name in allocatable or not is_extended_resource(name)):
                return _Shortage(name, requested, used, capacity)
        return None

    def _is_taken(self, wanted: HostPort) -> bool:
        return any(
            count and taken[:2] == wanted[:2] and (taken[2] == wanted[2] or ANY_ADDRESS in (taken[2], wanted[2]))
            for taken, count in self._ports.items()
        )


class _Shortage(NamedTuple):
    name: str
    requested: int
    used: int
    capacity: int

    def __str__(self) -> str:
        amounts = f"requested: {self.requested}, used: {self.used}, capacity: {self.capacity}"
        return f"Node didn't have enough resource: {self.name}, {amounts}"


def _failed(predicate: str, why: str) -> Refusal:
    return predicate, f"Predicate {predicate} failed: {why}"


@by_identity
def _allocatable(node: Node) -> Amounts:
    return amounts_of(dig(node, "status", "allocatable"))


def _host_ports(pod: Any) -> tuple[HostPort, ...]:
    return tuple(
        (port.get("protocol", "TCP"), port["hostPort"], port.get("hostIP") or ANY_ADDRESS)
        for container, role in containers_of(pod)
        if role != "init"
        for port in container.get("ports", ())
        if port.get("hostPort")
    )
