"""Which container or port a request means, with upstream's refusals."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, cast

from kubette.api import errors
from kubette.api.errors import quote
from kubette.api.objects import Obj, labels_of, name_of, namespace_of
from kubette.api.resources import ENDPOINT_SLICES, PODS
from kubette.api.types import Pod
from kubette.server.outbound.aggregation import SERVICE_NAME_LABEL
from kubette.store import Cache


def container_of(pod: Pod, wanted: str) -> str:
    spec: Obj = pod["spec"]
    names = [
        each["name"] for key in ("initContainers", "containers", "ephemeralContainers") for each in spec.get(key, ())
    ]
    if wanted and wanted not in names:
        raise errors.bad_request(f"container {wanted} is not valid for pod {name_of(pod)}")
    if not wanted and len(spec["containers"]) != 1:
        choices = " ".join(names)
        raise errors.bad_request(
            f"a container name must be specified for pod {name_of(pod)}, choose one of: [{choices}]"
        )
    return wanted or spec["containers"][0]["name"]


class ProxyName(NamedTuple):
    """A proxy's name is `name`, `name:port` or `scheme:name:port`."""

    scheme: str
    name: str
    port: str

    @classmethod
    def parse(cls, text: str, what: str) -> ProxyName:
        parts = text.split(":")
        scheme, name, port = parts if len(parts) == 3 else ("", *parts, "")[:3]
        if len(parts) > 3 or not name or scheme not in ("", "http", "https"):
            raise errors.bad_request(f"invalid {what} request {quote(text)}")
        return cls(scheme, name, port)


def default_port(pod: Pod) -> int:
    ports = (port["containerPort"] for container in pod["spec"]["containers"] for port in container.get("ports", ()))
    return next(ports, 80)


def service_port(service: Obj, wanted: str) -> Obj | None:
    """By number or by name. No name means the port that has none."""
    ports: list[Obj] = service["spec"].get("ports", [])
    found = next((port for port in ports if wanted in (str(port["port"]), port.get("name", ""))), None)
    if found is None and wanted.isdecimal():
        raise errors.unavailable(f"no service port {wanted} found for service {quote(name_of(service))}")
    return found


def ready_backends(cache: Cache, service: Obj, port_name: str) -> Iterator[tuple[Pod, int]]:
    """Each pod with its port. An endpoint that is no pod is left out, since addresses are never dialled."""
    namespace = namespace_of(service)
    for group in cache.in_namespace(ENDPOINT_SLICES.qualified_name, namespace).values():
        if labels_of(group).get(SERVICE_NAME_LABEL) != name_of(service):
            continue
        ports = [
            each["port"] for each in group.get("ports") or () if each.get("name", "") == port_name and "port" in each
        ]
        for endpoint in group.get("endpoints") or () if ports else ():
            target = endpoint.get("targetRef") or {}
            pod = target.get("kind") == "Pod" and cache.get(PODS.qualified_name, namespace, target.get("name", ""))
            if pod and endpoint.get("conditions", {}).get("ready", True):
                yield cast(Pod, pod), ports[0]
