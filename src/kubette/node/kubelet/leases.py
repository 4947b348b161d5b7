"""Renews a Lease for each live node, which is how upstream's node controller knows that it is there."""

from __future__ import annotations

from kubette.api.client import Client
from kubette.api.errors import NotFound
from kubette.api.objects import uid_of
from kubette.api.resources import LEASES
from kubette.api.times import micro_timestamp
from kubette.client.workqueue import WorkQueue
from kubette.node.kubelet.nodes import Nodes
from kubette.tasks import Scope

NAMESPACE = "kube-node-lease"
LEASE_SECONDS, RENEW_SECONDS = 40, 10


async def send_heartbeats(client: Client, scope: Scope, nodes: Nodes) -> None:
    async def renew(name: str) -> None:
        if not (node := nodes.get(name)) or not nodes.is_alive(name):
            return
        spec = {
            "holderIdentity": name,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": micro_timestamp(scope.now()),
        }
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid_of(node)}
        lease = {"metadata": {"name": name, "namespace": NAMESPACE, "ownerReferences": [owner]}, "spec": spec}
        try:
            await client.patch(LEASES, NAMESPACE, name, lease)
        except NotFound:
            await client.create(LEASES, {"apiVersion": LEASES.api_version, "kind": LEASES.kind, **lease})

    queue: WorkQueue[str] = WorkQueue(scope, "node lease", renew)
    queue.start()
    while True:
        for name in nodes.names():
            queue.add(name)
        await scope.sleep(RENEW_SECONDS, "periodic")
