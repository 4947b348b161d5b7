"""An agent that joins a cluster as one node, with heartbeats and an endpoint for logs and exec."""

from __future__ import annotations

import ipaddress
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from kubette.api.client import Client
from kubette.api.errors import InputError
from kubette.api.objects import Obj, annotations_of, labels_of, with_metadata
from kubette.api.resources import NODES
from kubette.client.kubeconfig import Connection
from kubette.node.agent import Agent, start_agent
from kubette.node.kubelet.node_templates import simulated_node, system_info
from kubette.node.kubelet.nodes import AGENT_ANNOTATION
from kubette.node.remote import wire
from kubette.node.remote.serving import Endpoint
from kubette.node.settings import NodeSettings
from kubette.tasks import Scope

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Joining:
    name: str
    address: str = "127.0.0.1"  # to listen on, and for the API server to dial
    port: int = 0
    capacity: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[str] = ()


async def join(client: Client, scope: Scope, connection: Connection, joining: Joining, settings: NodeSettings) -> Agent:
    """Returns once the node is registered. It stops with `runtime`. Raises `InputError` or `ApiError`."""
    _check_address(joining.address)
    endpoint = Endpoint(scope, connection.authority)
    port = await endpoint.listen(joining.address, joining.port)
    cluster = wire.fingerprint(connection.authority)
    registration = wire.Registration(wire.VERSION, joining.address, port, endpoint.certificate, cluster)
    claim = msgspec.json.encode(registration).decode()
    node = _describe(joining, port, settings.runtime.name, scope.now())
    settings = replace(
        settings, node_name=joining.name, registration=claim, heartbeats=True, api_url=lambda: connection.server
    )
    existing = await client.find(NODES, "", joining.name)
    if existing and AGENT_ANNOTATION not in annotations_of(existing):
        raise InputError(
            f"the node {joining.name} exists, and is not one that `kubette node` made: choose another name"
        )
    agent = start_agent(client, scope, settings)  # first, so that a bad setting leaves no node behind
    endpoint.streams = agent.streams
    annotations = {**annotations_of(node), AGENT_ANNOTATION: claim}
    if existing:
        status = {key: value for key, value in node["status"].items() if key != "conditions"}
        await client.patch(NODES, "", joining.name, {"status": status}, subresource="status")
        await client.patch(
            NODES, "", joining.name, {"metadata": {"annotations": annotations, "labels": labels_of(node)}}
        )
    else:
        await client.create(NODES, with_metadata(node, annotations=annotations))
    return agent


def _check_address(address: str) -> None:
    try:
        usable = not ipaddress.ip_address(address).is_unspecified
    except ValueError:
        usable = False
    if not usable:
        raise InputError(
            f"cannot serve on {address!r}: give the IP address at which the API server reaches this machine"
        )


def _describe(joining: Joining, port: int, runtime_name: str, now: float) -> Obj:
    capacity, labels, info = dict(joining.capacity), dict(joining.labels), system_info(joining.name, runtime_name)
    if runtime_name != "simulated":
        import psutil

        capacity = {"cpu": str(psutil.cpu_count()), "memory": f"{psutil.virtual_memory().total >> 10}Ki"} | capacity
        system, machine = platform.system().lower(), _ARCHITECTURES.get(platform.machine(), platform.machine())
        info |= {"kernelVersion": platform.release(), "operatingSystem": system, "architecture": machine}
        for prefix in ("kubernetes.io", "beta.kubernetes.io"):
            labels = {f"{prefix}/os": system, f"{prefix}/arch": machine} | labels
    node = simulated_node(joining.name, now=now, labels=labels, taints=joining.taints, resources=capacity)
    status = {
        "addresses": [
            {"type": "InternalIP", "address": joining.address},
            {"type": "Hostname", "address": joining.name},
        ],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        "nodeInfo": info,
    }
    return {**node, "status": {**node["status"], **status}}
