"""Where a connection that leaves the pod network may go."""

from __future__ import annotations

import contextlib
import functools
import ipaddress
from collections.abc import Callable

from kubette.api.objects import Obj, dig
from kubette.api.resources import ENDPOINT_SLICES, NODES, SERVICE_CIDRS
from kubette.client.informer import Informers
from kubette.node.network.endpoints import API_SERVICE, Target, endpoints_of, service_key
from kubette.node.network.entering import address_in
from kubette.node.network.hub import API_SERVER, HOST
from kubette.node.runtimes import ContainerSettings

_REFUSED = (
    "0.0.0.0/8",  # which Linux takes to mean the machine itself
    "127.0.0.0/8",
    "169.254.0.0/16",  # where clouds serve the machine's credentials
    "224.0.0.0/3",
    "10.127.0.0/16",  # the outside namespace, and programs that have entered
    "10.244.0.0/16",  # pods of nodes that have no pod CIDR
)


class Destinations:
    def __init__(self, informers: Informers, settings: ContainerSettings, api_url: Callable[[], str]) -> None:
        self._settings, self._api_url = settings, api_url
        self._slices = informers[ENDPOINT_SLICES].index(service_key)
        self._nodes, self._service_cidrs = informers[NODES], informers[SERVICE_CIDRS]

    def route(self, destination: Target) -> Target | None:
        """What to dial from the machine. None if the connection is to be refused."""
        address, port = destination
        if (url := self._api_url()) and self._is_api_server(destination, address_in(url)):
            return address_in(url)
        if address == HOST:
            return ("127.0.0.1", port) if port in self._settings.allow_host else None
        return destination if not self._settings.no_egress and self._is_outside(address) else None

    def _is_api_server(self, destination: Target, own: Target) -> bool:
        endpoints = endpoints_of(self._slices[API_SERVICE], {"name": "https"})
        known = [(address, each.port) for each in endpoints for address in (each.address, API_SERVER)]
        return destination == own or destination in known

    def _is_outside(self, address: str) -> bool:
        """The address of a pod or Service that is gone, or simulated, may well be a real host's too."""
        cidrs = list(_REFUSED)
        for node in self._nodes.list():
            cidrs += _listed(node, "podCIDRs")
        for service_cidr in self._service_cidrs.list():
            cidrs += _listed(service_cidr, "cidrs")
        parsed = ipaddress.IPv4Address(address)
        return not any(parsed in network for cidr in cidrs if (network := _network(cidr)))


def _listed(obj: Obj, field: str) -> list[str]:
    return list(dig(obj, "spec", field) or ())


@functools.lru_cache(maxsize=8192)
def _network(cidr: str) -> ipaddress.IPv4Network | None:
    with contextlib.suppress(ValueError):
        return ipaddress.IPv4Network(cidr, strict=False)
    return None
