"""Which container or port a request means, with upstream's refusals."""

from __future__ import annotations

from typing import NamedTuple

from kubette.api import errors
from kubette.api.errors import quote
from kubette.api.objects import Obj, name_of
from kubette.api.pods import containers_of
from kubette.api.types import Pod


def container_of(pod: Pod, wanted: str) -> str:
    spec: Obj = pod["spec"]
    names = [each["name"] for each in containers_of(spec)]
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
