"""`cluster.forward`: a port on loopback that leads into a pod, as with `kubectl port-forward`."""

from __future__ import annotations

import functools
import socket
from typing import Any, cast

from kubette.api.errors import ApiError, InputError
from kubette.api.objects import Obj, dig, name_of, namespace_of
from kubette.api.resource import Resource
from kubette.api.resources import PODS, SERVICES
from kubette.api.streams import Pipe
from kubette.api.types import Pod
from kubette.cluster.api.pod_logs import pod_of
from kubette.cluster.wiring.parts import Parts
from kubette.node.network.relay import forward_from
from kubette.node.runtimes.cri import LOOPBACK
from kubette.server.outbound.service_pods import ServicePods


async def forward(parts: Parts, resource: Resource[Any], namespace: str, name: str, port: int | str) -> str:
    """Each connection finds its pod anew, so the address outlasts any one pod."""
    if not parts.options.node.runtime.service:
        raise InputError('forward needs runtime="container" or "process": nothing listens in a simulated pod')
    obj: Obj = await parts.client.get(resource, namespace, name)
    if resource == SERVICES:
        dial = functools.partial(_dial_service, parts, obj, _service_port(obj, port))
    elif resource == PODS or dig(obj, "spec", "template", "spec", "containers"):
        dial = functools.partial(_dial_pod, parts, resource, obj, _container_port(obj, port))
    else:
        raise InputError(f"cannot forward to a {resource.kind}: name a Service, a pod, or a workload such as a Job")

    async def connect() -> Pipe:
        try:
            return await dial()
        except (ApiError, InputError) as error:
            raise ConnectionRefusedError(str(error)) from None

    listener = socket.create_server((LOOPBACK, 0))
    forward_from(parts.scope, listener, connect)
    return f"{LOOPBACK}:{listener.getsockname()[1]}"


def _tcp(ports: list[Obj]) -> list[Obj]:
    return [each for each in ports if each.get("protocol", "TCP") == "TCP"]


def _service_port(service: Obj, wanted: int | str) -> int:
    ports = _tcp(service["spec"].get("ports", []))
    for port in ports:
        if str(wanted) in (str(port["port"]), port.get("name")):
            return int(port["port"])
    known = ", ".join(str(port["port"]) for port in ports) or "none"
    raise InputError(f"the Service {name_of(service)} has no TCP port {wanted!r}; it has {known}")


def _container_port(obj: Obj, wanted: int | str) -> int:
    if str(wanted).isdecimal() and 0 < int(wanted) < 65536:
        return int(wanted)
    spec = dig(obj, "spec", "template", "spec") or obj["spec"]
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        for port in _tcp(container.get("ports", [])):
            if port.get("name") == wanted:
                return int(port["containerPort"])
    raise InputError(f"the port {wanted!r} is neither a number from 1 to 65535 nor a TCP port's name in {name_of(obj)}")


async def _dial_service(parts: Parts, service: Obj, port: int) -> Pipe:
    pods = ServicePods(parts.store.cache, parts.streams, parts.scope.random("forwarding"))
    if not (ready := pods.ready(namespace_of(service), name_of(service), port)):
        raise ConnectionRefusedError(f"the Service {name_of(service)} has no ready pod")
    return await parts.streams.connect(*ready[0])


async def _dial_pod(parts: Parts, resource: Resource[Any], obj: Obj, port: int) -> Pipe:
    pod = await pod_of(parts.client, resource, namespace_of(obj), name_of(obj))
    return await parts.streams.connect(cast(Pod, pod), port)
