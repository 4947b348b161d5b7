"""Fills the store before anything watches it: a snapshot, the built-in objects and the simulated nodes."""

from __future__ import annotations

from kubette.api.objects import Obj, with_metadata
from kubette.api.times import timestamp
from kubette.cluster.options import DEFAULT_NODES, Options
from kubette.controllers.nodes.ipam import nth_pod_cidr
from kubette.kinds import bootstrap
from kubette.node.kubelet.node_templates import simulated_node
from kubette.store import Store
from kubette.tasks import Scope, new_uid

ZONES = ("zone-a", "zone-b", "zone-c")


async def load(store: Store, scope: Scope, options: Options) -> None:
    is_new = store.cache.get("namespaces", "", "default") is None
    if is_new and (snapshot := options.snapshot):
        scope.clock.jump_to(snapshot.time)
        await store.load(snapshot.objects, after=snapshot.revision)
    starts_empty = is_new and not options.snapshot
    count = (DEFAULT_NODES if starts_empty else 0) if options.nodes is None else options.nodes
    # Nodes first: a crash before the namespaces are stored leaves a cluster that is still new.
    nodes = _missing_nodes(store, scope, count)
    if starts_empty and len(nodes) == count and options.runs_controller("nodeipam"):
        nodes = [_with_pod_cidr(node, index) for index, node in enumerate(nodes)]
    await store.load({"nodes": nodes})
    await bootstrap.seed(store, scope)


def node_name(number: int) -> str:
    return f"node-{number}"


def zone_of(number: int) -> str:
    return ZONES[(number - 1) % len(ZONES)]


def _with_pod_cidr(node: Obj, index: int) -> Obj:
    """What the controller would give it, without a write for each node."""
    cidr = nth_pod_cidr(index)
    return {**node, "spec": {**node["spec"], "podCIDR": cidr, "podCIDRs": [cidr]}} if cidr else node


def _missing_nodes(store: Store, scope: Scope, count: int) -> list[Obj]:
    random, now = scope.random(f"nodes from {store.cache.revision}"), scope.now()
    numbers = (number for number in range(1, count + 1) if not store.cache.get("nodes", "", node_name(number)))
    nodes = (simulated_node(node_name(number), now=now, zone=zone_of(number)) for number in numbers)
    return [with_metadata(node, uid=new_uid(random), creationTimestamp=timestamp(now)) for node in nodes]
