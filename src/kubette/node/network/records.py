"""The cluster's DNS records, by the Kubernetes DNS specification. Each is worked out from API objects when asked."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubette.api.objects import Obj, key_of
from kubette.api.resources import ENDPOINT_SLICES, NAMESPACES, SERVICES
from kubette.api.types import Endpoint, EndpointSlice, Service
from kubette.client.informer import Informers
from kubette.node.network.endpoints import canonical, is_ipv4, is_ready, service_key
from kubette.node.network.hub import HOST

ZONE = "cluster.local"
HOST_NAME = "host.kubette.internal"
SCHEMA_VERSION = "1.1.0"
_REVERSE_ZONE = ".in-addr.arpa"


class Record(NamedTuple):
    type: str
    data: str  # as in a zone file


SOA = Record("SOA", f"ns.dns.{ZONE}. hostmaster.{ZONE}. 1 7200 1800 86400 5")


def _cluster_ips(service: Service) -> Sequence[str]:
    return [address for address in service["spec"].get("clusterIPs", ()) if address != "None"]


def _ready_endpoints(endpoint_slice: EndpointSlice) -> list[Endpoint]:
    if endpoint_slice["addressType"] == "FQDN":
        return []
    return [endpoint for endpoint in endpoint_slice.get("endpoints") or () if is_ready(endpoint)]


def _endpoint_addresses(endpoint_slice: EndpointSlice) -> list[str]:
    return [endpoint["addresses"][0] for endpoint in _ready_endpoints(endpoint_slice)]


def _hostname(endpoint: Endpoint) -> str:
    return endpoint.get("hostname") or endpoint["addresses"][0].replace(".", "-").replace(":", "-")


def _address_record(address: str) -> Record:
    return Record("A", canonical(address)) if is_ipv4(address) else Record("AAAA", address)


def _name_of(namespace: str, service: str) -> str:
    return f"{service}.{namespace}.svc.{ZONE}."


class Records:
    def __init__(self, informers: Informers) -> None:
        self._services, self._namespaces = informers[SERVICES], informers[NAMESPACES]
        self._by_cluster_ip = self._services.index(_cluster_ips)
        self._slices = informers[ENDPOINT_SLICES].index(service_key)
        self._by_endpoint = informers[ENDPOINT_SLICES].index(_endpoint_addresses)

    def owns(self, name: str) -> bool:
        """Whether the answer is ours to give. Names are in lower case, with no final dot."""
        return name in (ZONE, HOST_NAME) or name.endswith(f".{ZONE}") or bool(self._reverse(name))

    def find(self, name: str) -> list[Record] | None:
        """Those of every type. None if there is no such name."""
        if name == HOST_NAME:
            return [Record("A", HOST)]
        if name.endswith(_REVERSE_ZONE):
            return self._reverse(name)
        match name.split(".")[:-2]:
            case []:
                return [SOA]
            case ["dns-version"]:
                return [Record("TXT", f'"{SCHEMA_VERSION}"')]
            case ["svc" | "pod"]:
                return []
            case [namespace, "svc" | "pod"] if self._namespaces.get("", namespace):
                return []
            case [address, namespace, "pod"] if self._namespaces.get("", namespace):
                return _pod_records(address)
            case [*prefix, service_name, namespace, "svc"] if service := self._services.get(namespace, service_name):
                return list(dict.fromkeys(self._service_records(service, prefix))) or None
        return None

    def _service_records(self, service: Service, prefix: list[str]) -> Iterator[Record]:
        if service["spec"].get("type") == "ExternalName":
            if not prefix:
                yield Record("CNAME", service["spec"]["externalName"].removesuffix(".") + ".")
            return
        slices = self._slices[key_of(service)]
        endpoints = (endpoint for each in slices for endpoint in _ready_endpoints(each))
        match prefix:
            case []:
                addresses = _cluster_ips(service) or (endpoint["addresses"][0] for endpoint in endpoints)
                yield from map(_address_record, addresses)
                yield from (record for _, record in _srv_records(service, slices))
            case [hostname]:
                yield from (_address_record(each["addresses"][0]) for each in endpoints if _hostname(each) == hostname)
            case [_, _]:
                yield from (record for labels, record in _srv_records(service, slices) if labels == prefix)

    def _reverse(self, name: str) -> list[Record]:
        if not name.endswith(_REVERSE_ZONE):
            return []
        address = ".".join(reversed(name.removesuffix(_REVERSE_ZONE).split(".")))
        names = [_name_of(*key_of(service)) for service in self._by_cluster_ip[address]]
        if not names:
            found = [
                (endpoint, _name_of(*service_key(endpoint_slice)[0]))
                for endpoint_slice in self._by_endpoint[address]
                if self._services.get(*service_key(endpoint_slice)[0])
                for endpoint in _ready_endpoints(endpoint_slice)
                if endpoint["addresses"][0] == address
            ]
            # A pod that has a name of its own is known by that alone, which programs that verify their peers rely on.
            named = [(endpoint, service) for endpoint, service in found if endpoint.get("hostname")]
            names = [f"{_hostname(endpoint)}.{service}" for endpoint, service in named or found]
        return [Record("PTR", each) for each in dict.fromkeys(names)]


def _pod_records(label: str) -> list[Record] | None:
    try:
        return [Record("A", str(ipaddress.IPv4Address(label.replace("-", "."))))]
    except ValueError:
        return None


def _srv_records(service: Service, slices: Sequence[EndpointSlice]) -> Iterator[tuple[list[str], Record]]:
    """Each with the two labels that name its port."""
    name = _name_of(*key_of(service))
    targets: list[tuple[Obj, str]]
    if _cluster_ips(service):
        targets = [(port, name) for port in service["spec"].get("ports", ())]
    else:
        targets = [
            (port, f"{_hostname(endpoint)}.{name}")
            for endpoint_slice in slices
            for port in endpoint_slice.get("ports") or ()
            if port.get("port")
            for endpoint in _ready_endpoints(endpoint_slice)
        ]
    for port, target in targets:
        labels = [f"_{port.get('name', '')}", f"_{port.get('protocol', 'TCP').lower()}"]
        yield labels, Record("SRV", f"0 100 {port['port']} {target}")
