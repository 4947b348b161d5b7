"""The ready pods behind a Service, and connections to them through their nodes."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from random import Random
from typing import cast

from kubette.api.errors import quote, unavailable
from kubette.api.objects import Obj, labels_of, name_of, namespace_of
from kubette.api.resources import ENDPOINT_SLICES, PODS, SERVICES
from kubette.api.streams import NodeStreams
from kubette.api.types import Pod
from kubette.store import Cache

SERVICE_NAME_LABEL = "kubernetes.io/service-name"


class ServicePods:
    def __init__(self, cache: Cache, streams: NodeStreams | None, random: Random) -> None:
        self._cache, self._streams, self._random = cache, streams, random

    def ready(self, namespace: str, name: str, port: int) -> list[tuple[Pod, int]]:
        """Each pod with its own port."""
        service = self._cache.get(SERVICES.qualified_name, namespace, name)
        if service is None:
            return []
        for each in service["spec"].get("ports") or ():
            if each["port"] == port and each.get("protocol", "TCP") == "TCP":
                return list(self._endpoints(service, each.get("name", "")))
        return []

    async def dial(self, namespace: str, name: str, port: int) -> socket.socket:
        """Raises `ApiError`."""
        if not self._streams or not (pods := self.ready(namespace, name, port)):
            raise unavailable(f"no endpoints available for service {quote(name)}")
        return await self._streams.dial(*self._random.choice(pods))

    def _endpoints(self, service: Obj, port_name: str) -> Iterator[tuple[Pod, int]]:
        """An endpoint that is no pod is left out, since an address that a user wrote is never dialled."""
        namespace = namespace_of(service)
        for group in self._cache.in_namespace(ENDPOINT_SLICES.qualified_name, namespace).values():
            if labels_of(group).get(SERVICE_NAME_LABEL) != name_of(service):
                continue
            ports = {each.get("name", ""): each.get("port") for each in group.get("ports") or ()}
            if not (port := ports.get(port_name)):
                continue
            for endpoint in group.get("endpoints") or ():
                target = endpoint.get("targetRef") or {}
                pod = self._cache.get(PODS.qualified_name, namespace, target.get("name", ""))
                if pod and target.get("kind") == "Pod" and endpoint.get("conditions", {}).get("ready", True):
                    yield cast(Pod, pod), port
