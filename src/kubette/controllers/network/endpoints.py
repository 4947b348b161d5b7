"""Keeps the Endpoints object of each Service that has a selector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kubette.api.errors import ApiError
from kubette.api.objects import Key, Obj, annotations_of, is_terminating, key_of, labels_of, with_metadata
from kubette.api.pods import is_ready
from kubette.api.resources import ENDPOINTS, SERVICES
from kubette.api.types import Endpoints, Pod, Service
from kubette.controllers.base import Context
from kubette.controllers.edits import delete_same
from kubette.controllers.network import backends
from kubette.controllers.network.backends import TRIGGER_ANNOTATION, BackendController

MANAGED_BY = "endpoints.kubernetes.io/managed-by"
OVER_CAPACITY = "endpoints.kubernetes.io/over-capacity"
_OUR_ANNOTATIONS = (OVER_CAPACITY, TRIGGER_ANNOTATION)
MAX_ADDRESSES = 1000


def subsets_of(service: Service, pods: Sequence[Pod]) -> tuple[list[Obj], bool]:
    """Addresses grouped by their ports, and whether some were left out. Ready ones are kept first."""
    spec, family = service["spec"], backends.families_of(service)[0]
    found = []
    for pod in pods:
        ports, address = backends.ports_of(service, pod), backends.address_of(pod, family)
        publish = spec.get("publishNotReadyAddresses")
        if address and (publish or not is_terminating(pod)) and (ports or not spec.get("ports")):
            found.append((not (publish or is_ready(pod)), address, ports, pod))
    found.sort(key=lambda entry: entry[:2])
    subsets: dict[str, dict[str, Any]] = {}
    for unready, address, ports, pod in found[:MAX_ADDRESSES]:
        subset = subsets.setdefault(repr(ports), {"ports": ports} if ports else {})
        entry = {"ip": address, **backends.pod_fields(service, pod)}
        subset.setdefault("notReadyAddresses" if unready else "addresses", []).append(entry)
    return [subsets[ports] for ports in sorted(subsets)], len(found) > MAX_ADDRESSES


def _content(subsets: Sequence[Obj]) -> set[tuple[object, ...]]:
    """Regardless of how a server orders and packs them."""
    return {
        (state, entry["ip"], entry.get("hostname"), entry.get("targetRef", {}).get("uid"), *sorted(port.items()))
        for subset in subsets
        for state in ("addresses", "notReadyAddresses")
        for entry in subset.get(state, ())
        for port in subset.get("ports") or [{}]
    }


class EndpointsController(BackendController):
    component = "endpoint-controller"

    def __init__(self, context: Context) -> None:
        self._deleted: set[Key] = set()
        super().__init__(context)
        self.endpoints = self.watch(ENDPOINTS, self.batcher.enqueue)

    def service_changed(self, old: Service | None, new: Service | None) -> None:
        if old and new is None:
            self._deleted.add(key_of(old))
        super().service_changed(old, new)

    async def reconcile(self, key: Key) -> None:
        service, current = self.services.get(*key), self.endpoints.get(*key)
        if service is None:
            ours = current and (key in self._deleted or labels_of(current).get(MANAGED_BY) == self.component)
            if current and ours and await self.client.find(SERVICES, *key) is None:
                await delete_same(self.client, ENDPOINTS, current)
        elif not backends.selector_of(service).nothing:
            await self._sync(key, service, current)
        self._deleted.discard(key)

    async def _sync(self, key: Key, service: Service, current: Endpoints | None) -> None:
        pods = self.backends(key, service)
        (subsets, truncated), trigger = subsets_of(service, pods), self.trigger_of(service, pods)
        labels = backends.inherited_labels(service) | {MANAGED_BY: self.component}
        if (
            current
            and labels_of(current) == labels
            and (OVER_CAPACITY in annotations_of(current)) == truncated
            and _content(current.get("subsets", ())) == _content(subsets)
        ):
            return
        base = current or {"apiVersion": "v1", "kind": "Endpoints", "metadata": {"namespace": key[0], "name": key[1]}}
        annotations = {
            name: value for name, value in annotations_of(base).items() if name not in _OUR_ANNOTATIONS
        } | trigger
        if truncated:
            annotations[OVER_CAPACITY] = "truncated"
        desired = with_metadata({**base, "subsets": subsets}, labels=labels, annotations=annotations)
        try:
            self.batcher.wrote(await (self.client.update if current else self.client.create)(ENDPOINTS, desired))
        except ApiError as error:
            if error.has_cause("NamespaceTerminating"):
                return
            if error.code not in (404, 409):
                verb = "update" if current else "create"
                message = f"Failed to {verb} endpoint for service {key[0]}/{key[1]}: {error}"
                self.events.warning(service, f"FailedTo{verb.title()}Endpoint", message)
            raise
