"""An agent that joins a cluster as one node, with heartbeats and the kubelet's API."""

from __future__ import annotations

import contextlib
import ipaddress
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kubette.api.client import Client
from kubette.api.errors import ApiError, InputError
from kubette.api.objects import Obj, annotations_of, dig, labels_of, with_metadata
from kubette.api.resources import CONFIG_MAPS, NODES
from kubette.api.streams import AGENT_ANNOTATION
from kubette.client.kubeconfig import Connection
from kubette.node.agent import Agent, start_agent
from kubette.node.kubelet.node_templates import simulated_node, system_info
from kubette.node.kubelet.server.endpoint import Endpoint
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
    """Returns once the node is registered. It stops with `scope`. Raises `InputError` or `ApiError`."""
    _check_address(joining.address)
    existing = await client.find(NODES, "", joining.name)
    if existing and AGENT_ANNOTATION not in annotations_of(existing):
        raise InputError(
            f"the node {joining.name} exists, and is not one that `kubette node` made: choose another name"
        )
    with contextlib.ExitStack() as on_failure:
        endpoint = Endpoint(joining.address, joining.port, await _client_ca(client) or connection.ca)
        on_failure.callback(endpoint.close)
        registration = endpoint.registration(joining.address, connection.ca)
        node = _describe(joining, endpoint.port, settings.runtime.name, scope.now())
        own = replace(settings, node_name=joining.name, registration=registration, api_url=lambda: connection.server)
        agent = start_agent(client, scope, replace(own, heartbeats=True))  # first, so a bad setting leaves no node
        await endpoint.serve(agent.api)
        on_failure.pop_all()
    annotations = {**annotations_of(node), AGENT_ANNOTATION: registration}
    if existing:
        status = {key: value for key, value in node["status"].items() if key != "conditions"}
        await client.patch(NODES, "", joining.name, {"status": status}, subresource="status")
        await client.patch(
            NODES, "", joining.name, {"metadata": {"annotations": annotations, "labels": labels_of(node)}}
        )
    else:
        await client.create(NODES, with_metadata(node, annotations=annotations))
    return agent


async def _client_ca(client: Client) -> str | None:
    """The CA of the cluster's client certificates, which need not be that of the API server's own certificate."""
    with contextlib.suppress(ApiError):
        published = await client.get(CONFIG_MAPS, "kube-system", "extension-apiserver-authentication")
        return str(dig(published, "data", "client-ca-file") or "")
    return None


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
        # No Hostname, which kube-apiserver would prefer, and could not resolve.
        "addresses": [{"type": "InternalIP", "address": joining.address}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        "nodeInfo": info,
    }
    return {**node, "status": {**node["status"], **status}}
