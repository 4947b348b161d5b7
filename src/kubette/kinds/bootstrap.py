"""The objects that a new cluster starts with."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from kubette.api.objects import Obj, key_of
from kubette.api.resource import built_ins
from kubette.api.times import timestamp
from kubette.store import Store
from kubette.tasks import Scope, new_uid

SYSTEM_NAMESPACES = ("default", "kube-node-lease", "kube-public", "kube-system")
SERVICE_CIDR, KUBERNETES_IP = "10.96.0.0/16", "10.96.0.1"
SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


async def seed(store: Store, scope: Scope) -> None:
    """Add whichever are missing, before anything observes the store."""
    random, now = scope.random(f"seed from {store.cache.revision}"), timestamp(scope.now())
    missing: dict[str, list[Obj]] = {}
    for collection, obj in _seeded():
        if store.cache.get(collection, *key_of(obj)) is None:
            stamped = {**obj, "metadata": {**obj["metadata"], "uid": new_uid(random), "creationTimestamp": now}}
            if conditions := _CONDITIONS.get(obj["kind"]):
                stamped["status"] = {"conditions": [{**conditions, "lastTransitionTime": now}]}
            missing.setdefault(collection, []).append(stamped)
    await store.load(missing)


_CONDITIONS = {
    "APIService": {"type": "Available", "status": "True", "reason": "Local", "message": "Served by this server"},
    "ServiceCIDR": {
        "type": "Ready",
        "status": "True",
        "reason": "",
        "message": "Kubernetes default Service CIDR is ready",
    },
}


@functools.cache
def _seeded() -> list[tuple[str, Obj]]:
    collections = {(each.api_version, each.kind): each.qualified_name for each in built_ins().values()}
    generated = msgspec.json.decode(Path(__file__).with_name("seeded.json").read_bytes())
    return [(collections[obj["apiVersion"], obj["kind"]], obj) for obj in (*_own_objects(), *generated)]


def _object(api_version: str, kind: str, metadata: Obj, **fields: Any) -> Obj:
    return {"kind": kind, "apiVersion": api_version, "metadata": metadata, **fields}


def _own_objects() -> Iterator[Obj]:
    for name in SYSTEM_NAMESPACES:
        metadata: Obj = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
        yield _object("v1", "Namespace", metadata, spec={"finalizers": ["kubernetes"]}, status={"phase": "Active"})
    for name, value in SYSTEM_PRIORITIES.items():
        metadata = {"name": name, "generation": 1}
        yield _object(
            "scheduling.k8s.io/v1", "PriorityClass", metadata, value=value, preemptionPolicy="PreemptLowerPriority"
        )
    yield _object("networking.k8s.io/v1", "ServiceCIDR", {"name": "kubernetes"}, spec={"cidrs": [SERVICE_CIDR]})
    labels = {
        "ipaddress.kubernetes.io/ip-family": "IPv4",
        "ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io",
    }
    parent = {"resource": "services", "namespace": "default", "name": "kubernetes"}
    yield _object(
        "networking.k8s.io/v1", "IPAddress", {"name": KUBERNETES_IP, "labels": labels}, spec={"parentRef": parent}
    )
    metadata = {
        "name": "kubernetes",
        "namespace": "default",
        "labels": {"component": "apiserver", "provider": "kubernetes"},
    }
    spec = {
        "ports": [{"name": "https", "protocol": "TCP", "port": 443, "targetPort": 6443}],
        "clusterIP": KUBERNETES_IP,
        "clusterIPs": [KUBERNETES_IP],
        "type": "ClusterIP",
        "sessionAffinity": "None",
        "ipFamilies": ["IPv4"],
        "ipFamilyPolicy": "SingleStack",
        "internalTrafficPolicy": "Cluster",
    }
    yield _object("v1", "Service", metadata, spec=spec, status={"loadBalancer": {}})
