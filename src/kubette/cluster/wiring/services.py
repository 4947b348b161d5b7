"""Where calls to a Service go: to an address that the user mapped it to, or to one that the node agent offers."""

from __future__ import annotations

import re
from collections.abc import Mapping

from kubette.api.errors import InputError
from kubette.api.interfaces import ServiceResolver
from kubette.cluster.options import Options, is_routable

_SERVICE = re.compile(r"([a-z0-9-]+)/([a-z0-9-]+)(?::([0-9]{1,5}))?")
_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:]+)\]|([\w.-]+)):([0-9]{1,5})")


class ServiceMap:
    def __init__(self, mappings: Mapping[str, str]) -> None:
        self.fallback: ServiceResolver | None = None
        self._addresses: dict[tuple[str, str, int | None], tuple[str, int]] = {}
        for service, address in mappings.items():
            self.add(service, address)

    def add(self, service: str, address: str) -> None:
        if not (source := _SERVICE.fullmatch(service)):
            raise InputError(f"cannot map the Service {service!r}: expected NAMESPACE/NAME or NAMESPACE/NAME:PORT")
        if not (target := _ADDRESS.fullmatch(address)) or not 0 < int(target[3]) < 65536:
            raise InputError(f"cannot map the Service {service} to {address!r}: expected HOST:PORT")
        port = int(source[3]) if source[3] else None
        self._addresses[source[1], source[2], port] = target[1] or target[2], int(target[3])

    def resolve(self, namespace: str, name: str, port: int) -> tuple[str, int] | None:
        mapped = self._addresses.get((namespace, name, port)) or self._addresses.get((namespace, name, None))
        return mapped or (self.fallback.resolve(namespace, name, port) if self.fallback else None)


def advertised_address(options: Options) -> str | None:
    """Where other machines reach the API server. None if it listens on loopback alone."""
    if options.advertise_address or is_routable(options.host):
        return options.advertise_address or options.host
    if options.host not in ("", "0.0.0.0", "::"):
        return None
    import psutil

    up = [name for name, state in psutil.net_if_stats().items() if state.isup]
    own = [entry.address for name, entries in psutil.net_if_addrs().items() if name in up for entry in entries]
    candidates = [address for address in (*options.names, *own) if is_routable(address)]
    return next((address for address in candidates if (":" in address) == (options.host == "::")), None)
