"""Where calls to a Service go: to an address that the user mapped it to, or to one that the node agent offers."""

from __future__ import annotations

import re
from collections.abc import Mapping

from kubette.api.errors import InputError
from kubette.api.interfaces import ServiceResolver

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
