"""What controllers are told from outside: their settings, and the providers of load balancers and storage."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from kubette.api.interfaces import Tokens
from kubette.api.objects import Key, dig, key_of, uid_of
from kubette.api.types import LoadBalancerStatus, Service


class ProviderError(Exception):
    """The provider could not do it. The controller reports this and tries again."""


class VolumeBackend(Protocol):
    """Volumes are named by their handles. Every call may be repeated."""

    async def create(self, volume: str) -> None: ...

    async def delete(self, volume: str) -> None: ...

    async def attach(self, volume: str, node: str) -> None: ...

    async def detach(self, volume: str, node: str) -> None: ...

    async def attached(self, volumes: Sequence[str], node: str) -> Collection[str]:
        """Those of the volumes that really are attached to the node."""


class LoadBalancers(Protocol):
    """Calls for one Service never overlap, and every call may be repeated."""

    def adopt(self, services: Iterable[Service]) -> None:
        """Called first, with the Services that may have a balancer from an earlier run."""

    async def ensure(self, service: Service, nodes: Sequence[str]) -> LoadBalancerStatus:
        """Create the balancer or change it in place, backends included. Returns `status.loadBalancer`."""

    async def delete(self, service: Service) -> None: ...


class LoopbackLoadBalancers:
    """Gives each Service an address of its own in 127.64.0.0/10."""

    def __init__(self) -> None:
        self.addresses: dict[Key, str] = {}
        self.backends: dict[Key, Sequence[str]] = {}
        self._taken: set[str] = set()

    def adopt(self, services: Iterable[Service]) -> None:
        for service in services:
            for ingress in dig(service, "status", "loadBalancer", "ingress") or ():
                if self._is_free(ingress.get("ip", "")):
                    self._assign(key_of(service), ingress["ip"])

    async def ensure(self, service: Service, nodes: Sequence[str]) -> LoadBalancerStatus:
        key, desired = key_of(service), service["spec"].get("loadBalancerIP", "")
        if self._is_free(desired):
            self._assign(key, desired)
        elif key not in self.addresses:
            self._assign(key, self._free_address(uid_of(service)))
        self._set_backends(key, nodes)
        return {"ingress": [{"ip": self.addresses[key], "ipMode": "VIP"}]}

    async def delete(self, service: Service) -> None:
        self._taken.discard(self.addresses.pop(key_of(service), ""))
        self.backends.pop(key_of(service), None)

    def _set_backends(self, key: Key, nodes: Sequence[str]) -> None:
        """Part of every ensure, also for a balancer that needs no other change."""
        self.backends[key] = nodes

    def _is_free(self, address: str) -> bool:
        octets = address.split(".")
        in_range = len(octets) == 4 and octets[0] == "127" and octets[1].isdecimal() and 64 <= int(octets[1]) < 128
        return in_range and address not in self._taken

    def _assign(self, key: Key, address: str) -> None:
        self._taken.discard(self.addresses.get(key, ""))
        self._taken.add(address)
        self.addresses[key] = address

    def _free_address(self, uid: str) -> str:
        # Starting from the UID keeps two clusters on one machine apart.
        number = zlib.crc32(uid.encode())
        while True:
            rest, host = divmod(number, 254)
            if (address := f"127.{64 + (rest >> 8) % 64}.{rest % 256}.{host + 1}") not in self._taken:
                return address
            number += 1


@dataclass(frozen=True)
class Settings:
    """Keys come as callables, since their libraries are slow to import. Without them, their controllers are skipped."""

    root_ca: Callable[[], str] | None = None  # PEM
    ca_key: Callable[[], str] | None = None  # PEM, the key of `root_ca`
    tokens: Callable[[], Tokens] | None = None
    # The address and port behind the `kubernetes` Service, once they are known.
    api_endpoint: Callable[[], tuple[str, int] | None] | None = None
    # UIDs of owners that count as alive although they are absent, as in a partial dump of a cluster.
    assumed_owners: Container[str] = frozenset()
    # Whether a node must send heartbeats even if it has never had a Lease, as in a cluster of real kubelets.
    require_heartbeats: bool = False
    node_grace_seconds: float = 50
    terminated_pod_limit: int = 12_500
    events: bool = True  # whether to record Events
    event_seconds: float = 3600
    event_bytes: int = 64 << 20
    load_balancers: Callable[[], LoadBalancers] | None = LoopbackLoadBalancers
    # What stands behind the built-in storage driver. With none, its volumes exist only as objects.
    volumes: VolumeBackend | None = None
    # Other provisioners that the built-in one acts for, each with the node label whose value bounds its volumes' reach.
    provisions_for: Mapping[str, str] = field(default_factory=dict)
    attachment_check_seconds: float | None = 60  # None turns the check off
