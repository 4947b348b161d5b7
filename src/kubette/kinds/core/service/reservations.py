"""Who holds each cluster IP and node port.

A claim is an object named for its value, so creating it is a compare-and-swap that only one server wins. It is made
before its Service is stored and removed after: a crash between the two writes can leak a value, never share one.
"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, NamedTuple

from kubette.api.errors import ApiError
from kubette.api.objects import Key, Obj, dig, key_of, labels_of, revision_of
from kubette.api.resources import IP_ADDRESSES, SERVICES
from kubette.api.times import parse_time, timestamp
from kubette.kinds import addresses
from kubette.kinds.core.service.spec import node_ports_of
from kubette.store import StaleWrite
from kubette.tasks import new_uid

if TYPE_CHECKING:
    from kubette.registry.registry import Registry

IPS = IP_ADDRESSES.qualified_name
NODE_PORTS = "nodeports.kubette.dev"  # no resource serves it
WRITE_SECONDS = 60  # a claim this young may belong to a write that another server has yet to finish
_MANAGED_BY, _ALLOCATOR = "ipaddress.kubernetes.io/managed-by", "ipallocator.k8s.io"
_HEADERS = {
    IPS: {"kind": "IPAddress", "apiVersion": IP_ADDRESSES.api_version},
    NODE_PORTS: {"kind": "NodePort", "apiVersion": "kubette.dev/v1"},
}


class Claim(NamedTuple):
    collection: str
    name: str


def claims_of(service: Obj | None) -> list[Claim]:
    if service is None:
        return []
    spec = service["spec"]
    ips = filter(None, map(addresses.parse_ip, spec.get("clusterIPs") or [spec.get("clusterIP", "")]))
    ports = dict.fromkeys(filter(None, (*node_ports_of(spec), spec.get("healthCheckNodePort"))))
    return [*(Claim(IPS, str(ip)) for ip in ips), *(Claim(NODE_PORTS, str(port)) for port in ports)]


def holder_of(record: Obj) -> Key | None:
    """The Service that a stored claim was made for. None for an IPAddress that somebody else manages."""
    parent = dig(record, "spec", "parentRef") or {}
    if labels_of(record).get(_MANAGED_BY) != _ALLOCATOR or parent.get("resource") != "services":
        return None
    return parent.get("namespace", ""), parent.get("name", "")


async def take(registry: Registry, claim: Claim, holder: Key) -> bool:
    """Whether the value was free, and is now the holder's."""
    if registry.store.cache.get(claim.collection, "", claim.name):
        return False
    labels = {_MANAGED_BY: _ALLOCATOR}
    if claim.collection == IPS:
        labels = {"ipaddress.kubernetes.io/ip-family": "IPv6" if ":" in claim.name else "IPv4", **labels}
    born = {"uid": new_uid(registry.random), "creationTimestamp": timestamp(registry.scope.now())}
    record = {
        **_HEADERS[claim.collection],
        "metadata": {"name": claim.name, **born, "labels": labels},
        "spec": {"parentRef": {"resource": "services", "namespace": holder[0], "name": holder[1]}},
    }
    try:
        await registry.store.put(claim.collection, record, 0)
    except StaleWrite:
        return False
    return True


async def release(registry: Registry, claim: Claim, holder: Key, made_by: int) -> None:
    """A claim that is newer than the revision `made_by` stays: a later write of the same Service has taken it anew.

    The Service's own write is over by now, so a failure only leaves a leak for `free_if_leaked`.
    """
    store = registry.store
    with contextlib.suppress(ApiError, StaleWrite):
        record = await store.latest(claim.collection, ("", claim.name))
        if record and holder_of(record) == holder and revision_of(record) <= made_by:
            await store.remove(claim.collection, record)


async def is_in_use(registry: Registry, claim: Claim, holder: Key) -> bool:
    return claim in claims_of(await registry.store.latest(SERVICES.qualified_name, holder))


async def free_if_leaked(registry: Registry, claim: Claim) -> bool:
    """Remove the claim if its Service does not use it. Returns whether it is unused, but too young to tell."""
    record = await registry.store.latest(claim.collection, ("", claim.name))
    if record is None or (holder := holder_of(record)) is None or await is_in_use(registry, claim, holder):
        return False
    created = record["metadata"].get("creationTimestamp")
    if created and abs(registry.scope.now() - parse_time(created)) < WRITE_SECONDS:
        return True
    with contextlib.suppress(StaleWrite):
        await registry.store.remove(claim.collection, record)
    return False


async def repair(registry: Registry) -> None:
    """Free the claims that a crash leaked, and make those that restored Services lack. Call it at start-up."""
    cache, scope = registry.store.cache, registry.scope
    services = cache.list(SERVICES.qualified_name)
    wanted = {claim: key_of(service) for service in services for claim in claims_of(service)}
    stored = {Claim(each, name): record for each in _HEADERS for name, record in cache.in_namespace(each).items()}
    unused = [claim for claim, record in stored.items() if holder_of(record) not in (None, wanted.get(claim))]
    in_doubt = [claim for claim in unused if await free_if_leaked(registry, claim)]
    if missing := [claim for claim in wanted if cache.get(claim.collection, "", claim.name) is None]:
        for result in await scope.gather((take(registry, claim, wanted[claim]) for claim in missing), "repair"):
            if isinstance(result, Exception):
                raise result
    if in_doubt:
        scope.call_later(WRITE_SECONDS, lambda: scope.spawn(repair(registry), "repair"))
