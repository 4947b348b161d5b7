"""Which endpoints of a Service get connections, by kube-proxy's rules. These are plain functions of API objects."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kubette.api.objects import EMPTY, Key, Obj, dig, labels_of, namespace_of
from kubette.api.types import EndpointSlice, Service, ServicePort

Target = tuple[str, int]  # an address and a port
API_SERVICE = "default", "kubernetes"


class Endpoint(NamedTuple):
    address: str
    port: int
    node: str
    ready: bool
    draining: bool  # terminating, but still serving
    hints: Obj


def service_key(endpoint_slice: EndpointSlice) -> tuple[Key]:
    """For an index of slices."""
    return ((namespace_of(endpoint_slice), labels_of(endpoint_slice).get("kubernetes.io/service-name", "")),)


def is_ipv4(address: str) -> bool:
    """For an address that the API server has validated."""
    return "." in address and ":" not in address


def canonical(address: str) -> str:
    """Of an IPv4 address. The API server still accepts leading zeros, and the IPv6 form ::ffff:1.2.3.4."""
    if is_ipv4(address):
        return ".".join(str(int(octet)) for octet in address.split("."))
    head, _, tail = address.rpartition(":")
    return str(ipaddress.IPv6Address(f"{head}:{canonical(tail)}" if "." in tail else address).ipv4_mapped)


def cluster_ip_of(service: Service) -> str:
    """Empty for a headless Service, an ExternalName, and one that has only an IPv6 address."""
    return next(map(canonical, filter(is_ipv4, service["spec"].get("clusterIPs", ()))), "")


def tcp_port_of(service: Service | None, number: int) -> ServicePort | None:
    ports = service["spec"].get("ports", ()) if service else ()
    return next((port for port in ports if port["port"] == number and port.get("protocol", "TCP") == "TCP"), None)


def is_ready(endpoint: Obj) -> bool:
    return dig(endpoint, "conditions", "ready") is not False


def endpoints_of(slices: Iterable[EndpointSlice], port: ServicePort) -> list[Endpoint]:
    wanted = port.get("name", ""), port.get("protocol", "TCP")
    return [
        _endpoint(endpoint, target["port"])
        for endpoint_slice in slices
        if endpoint_slice["addressType"] == "IPv4"
        for target in endpoint_slice.get("ports") or ()
        if (target.get("name", ""), target.get("protocol", "TCP")) == wanted and target.get("port")
        for endpoint in endpoint_slice.get("endpoints") or ()
    ]


def _endpoint(endpoint: Obj, port: int) -> Endpoint:
    conditions = endpoint.get("conditions") or EMPTY
    draining = bool(conditions.get("terminating")) and conditions.get("serving") is not False
    node, hints = endpoint.get("nodeName", ""), endpoint.get("hints") or EMPTY
    return Endpoint(canonical(endpoint["addresses"][0]), port, node, is_ready(endpoint), draining, hints)


def usable(endpoints: Sequence[Endpoint]) -> list[Target]:
    """The ready ones, or else those that still serve while they terminate."""
    chosen = [each for each in endpoints if each.ready] or [each for each in endpoints if each.draining]
    return list(dict.fromkeys((each.address, each.port) for each in chosen))


def on_node(endpoints: Sequence[Endpoint], node: str) -> list[Target]:
    return usable([each for each in endpoints if each.node == node])


def hinted(endpoints: Sequence[Endpoint], node: str, zone: str) -> list[Target]:
    """Those meant for clients on this node or in its zone. Hints count only if every ready endpoint has them."""
    ready = [each for each in endpoints if each.ready]
    for kind, name in (("forNodes", node), ("forZones", zone)):
        if all(each.hints.get(kind) for each in ready):
            near = [each for each in ready if any(hint["name"] == name for hint in each.hints[kind])]
            if near:
                return usable(near)
    return []
