"""Which Service holds each cluster IP and node port.

An allocation is stored as an object named for its value, so creating it is a compare-and-swap that only one server
wins. It is made before its Service is stored, and removed after. A stop between the two writes can therefore leak a
value, which `repair` frees again, but never gives one to two Services.
"""

from __future__ import annotations

import contextlib
from random import Random
from typing import NamedTuple

from kubette.api.errors import ApiError
from kubette.api.objects import Key, Obj, dig, key_of, labels_of, revision_of
from kubette.api.resources import IP_ADDRESSES, SERVICES
from kubette.api.times import parse_time, timestamp
from kubette.kinds import addresses
from kubette.kinds.core.service.spec import node_ports_of
from kubette.store import StaleWrite, Store
from kubette.tasks import Scope, new_uid

IPS = IP_ADDRESSES.qualified_name
NODE_PORTS = "nodeports.kubette.dev"  # no resource serves it
WRITE_SECONDS = 60  # an allocation this young may belong to a write that another server has yet to finish
REPAIR_SECONDS = 600  # on a shared store, where the server that stopped may never start again
_MANAGED_BY, _ALLOCATOR = "ipaddress.kubernetes.io/managed-by", "ipallocator.k8s.io"
_HEADERS = {
    IPS: {"kind": "IPAddress", "apiVersion": IP_ADDRESSES.api_version},
    NODE_PORTS: {"kind": "NodePort", "apiVersion": "kubette.dev/v1"},
}


class Allocation(NamedTuple):
    collection: str
    name: str


def allocations_of(service: Obj | None) -> list[Allocation]:
    if service is None:
        return []
    spec = service["spec"]
    ips = filter(None, map(addresses.parse_ip, spec.get("clusterIPs") or [spec.get("clusterIP", "")]))
    ports = dict.fromkeys(filter(None, (*node_ports_of(spec), spec.get("healthCheckNodePort"))))
    return [*(Allocation(IPS, str(ip)) for ip in ips), *(Allocation(NODE_PORTS, str(port)) for port in ports)]


def holder_of(record: Obj) -> Key | None:
    """The Service that a stored allocation was made for. None for an IPAddress that somebody else manages."""
    parent = dig(record, "spec", "parentRef") or {}
    if labels_of(record).get(_MANAGED_BY) != _ALLOCATOR or parent.get("resource") != "services":
        return None
    return parent.get("namespace", ""), parent.get("name", "")


class Allocator:
    def __init__(self, store: Store, scope: Scope, random: Random) -> None:
        self._store, self._scope, self.random = store, scope, random

    async def take(self, allocation: Allocation, holder: Key) -> bool:
        """Whether the value was free, and is now the holder's."""
        if self._store.cache.get(allocation.collection, "", allocation.name):
            return False
        labels = {_MANAGED_BY: _ALLOCATOR}
        if allocation.collection == IPS:
            labels = {"ipaddress.kubernetes.io/ip-family": "IPv6" if ":" in allocation.name else "IPv4", **labels}
        born = {"uid": new_uid(self.random), "creationTimestamp": timestamp(self._scope.now())}
        record = {
            **_HEADERS[allocation.collection],
            "metadata": {"name": allocation.name, **born, "labels": labels},
            "spec": {"parentRef": {"resource": "services", "namespace": holder[0], "name": holder[1]}},
        }
        try:
            await self._store.put(allocation.collection, record, 0)
        except StaleWrite:
            return False
        return True

    async def release(self, allocation: Allocation, holder: Key, made_by: int) -> None:
        """An allocation newer than the revision `made_by` stays, since a later write of the Service made it.

        The Service's own write is over by now, so a failure only leaves a leak for `free_if_leaked`.
        """
        with contextlib.suppress(ApiError, StaleWrite):
            record = await self._store.latest(allocation.collection, ("", allocation.name))
            if record and holder_of(record) == holder and revision_of(record) <= made_by:
                await self._store.remove(allocation.collection, record)

    async def is_in_use(self, allocation: Allocation, holder: Key) -> bool:
        return allocation in allocations_of(await self._store.latest(SERVICES.qualified_name, holder))

    async def free_if_leaked(self, allocation: Allocation) -> bool:
        """Remove the allocation if its Service does not use it. Returns whether it is unused, but too young to tell."""
        record = await self._store.latest(allocation.collection, ("", allocation.name))
        if record is None or (holder := holder_of(record)) is None or await self.is_in_use(allocation, holder):
            return False
        created = record["metadata"].get("creationTimestamp")
        if created and abs(self._scope.now() - parse_time(created)) < WRITE_SECONDS:
            return True
        with contextlib.suppress(StaleWrite):
            await self._store.remove(allocation.collection, record)
        return False

    async def repair(self) -> None:
        """Free the allocations that a crash leaked, and make those that Services lack. Call it at start-up."""
        try:
            again = await self._repair_once()
        except ApiError:  # the store cannot be written now
            again = True
        if again or self._store.is_shared:
            seconds = WRITE_SECONDS if again else REPAIR_SECONDS
            self._scope.call_later(seconds, lambda: self._scope.spawn(self.repair(), "repair"))

    async def _repair_once(self) -> bool:
        """Returns whether an unused allocation was too young to free."""
        cache, scope = self._store.cache, self._scope
        services = cache.list(SERVICES.qualified_name)
        wanted = {allocation: key_of(service) for service in services for allocation in allocations_of(service)}
        stored = {
            Allocation(each, name): record for each in _HEADERS for name, record in cache.in_namespace(each).items()
        }
        unused = [
            allocation
            for allocation, record in stored.items()
            if holder_of(record) not in (None, wanted.get(allocation))
        ]
        in_doubt = [allocation for allocation in unused if await self.free_if_leaked(allocation)]
        if missing := [each for each in wanted if cache.get(each.collection, "", each.name) is None]:
            for result in await scope.gather((self.take(each, wanted[each]) for each in missing), "repair"):
                if isinstance(result, Exception):
                    raise result
        return bool(in_doubt)
