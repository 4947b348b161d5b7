"""Marks each ServiceCIDR as Ready, and keeps one that is deleted for as long as a Service's address needs it."""

from __future__ import annotations

import ipaddress

from kubette.api.objects import Key, condition_of, finalizers_of, is_terminating, key_of, labels_of, name_of, uid_of
from kubette.api.resources import IP_ADDRESSES, SERVICE_CIDRS
from kubette.api.times import parse_time
from kubette.api.types import IPAddress, ServiceCIDR
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import add_finalizer, conditions_with, remove_finalizer

FINALIZER = "networking.k8s.io/service-cidr-finalizer"
GRACE_SECONDS = 10  # by when every API server has seen the deletion, and allocates from the range no more
_READY = {"type": "Ready", "status": "True", "reason": "", "message": "Kubernetes Service CIDR is ready"}
_IN_USE = _READY | {
    "status": "False",
    "reason": "Terminating",
    "message": "There are still IPAddresses referencing the ServiceCIDR, "
    "please remove them or create a new ServiceCIDR",
}


def _contains(cidr: ServiceCIDR, address: IPAddress) -> bool:
    ip = ipaddress.ip_address(name_of(address))
    return any(ip in ipaddress.ip_network(text, strict=False) for text in cidr["spec"].get("cidrs", ()))


def _terminating(cidr: ServiceCIDR) -> tuple[bool, ...]:
    return (True,) if is_terminating(cidr) else ()


class ServiceCIDRController(Controller):
    component = "service-cidr-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.cidrs = self.watch(SERVICE_CIDRS, self.enqueue)
        self.cidrs.subscribe(self._enqueue_terminating)
        self.addresses = self.watch(IP_ADDRESSES, self._enqueue_terminating)

    def _enqueue_terminating(self, old: object, new: object) -> None:
        for cidr in self.cidrs.index(_terminating)[True]:
            self.queue.add(key_of(cidr))

    async def reconcile(self, key: Key) -> None:
        if (cidr := self.cidrs.get(*key)) is None:
            return
        if not is_terminating(cidr):
            await self._set_condition(await add_finalizer(self.client, SERVICE_CIDRS, cidr, FINALIZER), _READY)
        elif self._is_needed(cidr, self.addresses.list()):
            await self._set_condition(cidr, _IN_USE)
        elif (left := parse_time(cidr["metadata"]["deletionTimestamp"]) + GRACE_SECONDS - self.scope.now()) > 0:
            self.queue.add_after(key, left)
        elif FINALIZER in finalizers_of(cidr) and not self._is_needed(cidr, await self.client.list(IP_ADDRESSES)):
            await remove_finalizer(self.client, SERVICE_CIDRS, cidr, FINALIZER)

    def _is_needed(self, cidr: ServiceCIDR, addresses: list[IPAddress]) -> bool:
        """Whether a Service has an address that is in this range alone."""
        others = [each for each in self.cidrs.list() if uid_of(each) != uid_of(cidr) and not is_terminating(each)]
        return any(
            _contains(cidr, address) and not any(_contains(other, address) for other in others)
            for address in addresses
            if labels_of(address).get("ipaddress.kubernetes.io/managed-by") == "ipallocator.k8s.io"
        )

    async def _set_condition(self, cidr: ServiceCIDR, condition: dict[str, str]) -> None:
        if not condition.items() <= (condition_of(cidr, "Ready") or {}).items():
            ready = [each for each in conditions_with(cidr, condition, self.scope.now()) if each["type"] == "Ready"]
            seen = {"name": name_of(cidr), "resourceVersion": cidr["metadata"]["resourceVersion"]}
            header = {"apiVersion": SERVICE_CIDRS.api_version, "kind": SERVICE_CIDRS.kind, "metadata": seen}
            wanted = {**header, "status": {"conditions": ready}}
            await self.client.apply(SERVICE_CIDRS, wanted, manager=self.component, subresource="status")
