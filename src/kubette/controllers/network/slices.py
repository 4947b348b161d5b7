"""EndpointSlices: made from the pods that a Service selects, or mirrored from Endpoints that someone wrote."""

from __future__ import annotations

from typing import Any

from kubette.api.errors import ApiError
from kubette.api.objects import Key, Obj, annotations_of, dig, is_terminating, key_of, labels_of, name_of
from kubette.api.pods import ZONE_LABEL, is_ready, node_name_of
from kubette.api.resources import ENDPOINTS, NODES, SERVICES
from kubette.controllers.base import Context, Controller
from kubette.controllers.indexes import by_node
from kubette.controllers.network import backends
from kubette.controllers.network.backends import LEADER_ANNOTATION, TRIGGER_ANNOTATION, BackendController
from kubette.controllers.network.packing import SliceWriter, Wish

MAX_ENDPOINTS, MAX_MIRRORED = 100, 1000
_NOT_MIRRORED = (TRIGGER_ANNOTATION, "kubectl.kubernetes.io/last-applied-configuration")


def endpoint_of(service: Obj, pod: Obj, address: str, zone: str | None) -> Obj:
    serving, terminating, spec = is_ready(pod), is_terminating(pod), service["spec"]
    ready = bool(spec.get("publishNotReadyAddresses")) or (serving and not terminating)
    endpoint: dict[str, Any] = {
        "addresses": [address],
        "conditions": {"ready": ready, "serving": serving, "terminating": terminating},
        **backends.placement_of(service, pod),
    }
    hints, distribution = {}, spec.get("trafficDistribution")
    if zone:
        endpoint["zone"] = zone
        if distribution:
            hints["forZones"] = [{"name": zone}]
    if distribution == "PreferSameNode" and node_name_of(pod):
        hints["forNodes"] = [{"name": node_name_of(pod)}]
    return endpoint | {"hints": hints} if hints and ready else endpoint


def _wants_balanced_hints(service: Obj) -> bool:
    return annotations_of(service).get("service.kubernetes.io/topology-mode", "").lower() == "auto"


class SliceKeeper(BackendController):
    component = "endpoint-slice-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.slices = SliceWriter(self, "endpointslice-controller.k8s.io")
        self.nodes = self.watch(NODES, self._node_changed)

    def service_changed(self, old: Obj | None, new: Obj | None) -> None:
        super().service_changed(old, new)
        if new and _wants_balanced_hints(new) and not (old and _wants_balanced_hints(old)):
            message = "Hints in proportion to each zone's CPU are not supported; use spec.trafficDistribution"
            self.events.warning(new, "TopologyAwareHintsDisabled", message)

    def _node_changed(self, old: Obj | None, new: Obj | None) -> None:
        if (node := new or old) and not (
            old and new and labels_of(old).get(ZONE_LABEL) == labels_of(new).get(ZONE_LABEL)
        ):
            for pod in self.pods.index(by_node)[name_of(node)]:
                self.enqueue_services_of(pod)

    async def reconcile(self, key: Key) -> None:
        if (service := self.services.get(*key)) is None or is_terminating(service):
            self.slices.forget(key)  # they are the garbage collector's
        elif not backends.selector_of(service).nothing:
            try:
                await self.slices.write(key, self._wish(key, service))
            except ApiError as error:
                if error.code not in (404, 409):
                    message = f"Error updating Endpoint Slices for Service {key[0]}/{key[1]}: {error}"
                    self.events.warning(service, "FailedToUpdateEndpointSlices", message)
                raise

    def _wish(self, key: Key, service: Obj) -> Wish:
        pods = self.backends(key, service)
        annotations = self.trigger_of(service, pods)
        wish = Wish(self.slices.metadata(service, backends.inherited_labels(service), annotations), MAX_ENDPOINTS)
        for family in backends.families_of(service):
            shapes = len(wish.ports)
            for pod in pods:
                node, address = self.nodes.get("", node_name_of(pod)), backends.address_of(pod, family)
                if address and (node or service["spec"].get("publishNotReadyAddresses")):
                    zone = labels_of(node).get(ZONE_LABEL) if node else None
                    wish.add(family, backends.ports_of(service, pod), endpoint_of(service, pod, address, zone))
            if len(wish.ports) == shapes:
                wish.add(family, (), None)
        return wish


def is_mirrored(endpoints: Obj, service: Obj) -> bool:
    return not (
        service["spec"].get("selector")
        or labels_of(endpoints).get("endpointslice.kubernetes.io/skip-mirror") == "true"
        or LEADER_ANNOTATION in annotations_of(endpoints)
    )


class SliceMirror(Controller):
    component = "endpoint-slice-mirroring-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.slices = SliceWriter(self, "endpointslicemirroring-controller.k8s.io")
        self.services = self.watch(SERVICES, self.enqueue)
        self.endpoints = self.watch(ENDPOINTS, self._endpoints_changed)

    def _endpoints_changed(self, old: Obj | None, new: Obj | None) -> None:
        if not (new and dig(self.services.get(*key_of(new)), "spec", "selector")):
            self.enqueue(old, new)

    async def reconcile(self, key: Key) -> None:
        endpoints, service = self.endpoints.get(*key), self.services.get(*key)
        if endpoints and is_terminating(endpoints):
            return
        mirrored = endpoints and service and is_mirrored(endpoints, service)
        await self.slices.write(key, self._wish(endpoints) if endpoints and mirrored else None)

    def _wish(self, endpoints: Obj) -> Wish:
        annotations = {name: value for name, value in annotations_of(endpoints).items() if name not in _NOT_MIRRORED}
        wish = Wish(self.slices.metadata(endpoints, labels_of(endpoints), annotations), MAX_MIRRORED)
        for subset in endpoints.get("subsets", ()):
            states = (("addresses", True), ("notReadyAddresses", False))
            entries = [(entry, ready) for name, ready in states for entry in subset.get(name, ())]
            for entry, ready in entries[:MAX_MIRRORED]:
                shared = {name: entry[name] for name in ("hostname", "nodeName", "targetRef") if name in entry}
                endpoint = {"addresses": [entry["ip"]], "conditions": {"ready": ready}, **shared}
                wish.add(backends.family_of(entry["ip"]), subset.get("ports", ()), endpoint)
        return wish
