"""EndpointSlices: made from the pods that a Service selects, or mirrored from Endpoints that someone wrote."""

from __future__ import annotations

from typing import Any, cast

from kubette.api.errors import ApiError
from kubette.api.objects import Key, annotations_of, dig, is_terminating, key_of, labels_of, name_of, with_value
from kubette.api.pods import ZONE_LABEL, is_ready, node_name_of
from kubette.api.resources import ENDPOINTS, NODES, SERVICES
from kubette.api.types import Endpoint, Endpoints, Node, Pod, Service
from kubette.controllers.base import Context, Controller
from kubette.controllers.indexes import by_node
from kubette.controllers.network import backends, topology
from kubette.controllers.network.backends import LEADER_ANNOTATION, TRIGGER_ANNOTATION, BackendController
from kubette.controllers.network.slice_writer import DesiredSlices, SliceWriter

MAX_ENDPOINTS, MAX_MIRRORED = 100, 1000
_NOT_MIRRORED = (TRIGGER_ANNOTATION, "kubectl.kubernetes.io/last-applied-configuration")


def endpoint_of(service: Service, pod: Pod, address: str, zone: str) -> Endpoint:
    serving, terminating, spec = is_ready(pod), is_terminating(pod), service["spec"]
    ready = bool(spec.get("publishNotReadyAddresses")) or (serving and not terminating)
    endpoint: dict[str, Any] = {
        "addresses": [address],
        "conditions": {"ready": ready, "serving": serving, "terminating": terminating},
        **backends.pod_fields(service, pod),
    }
    hints, distribution = {}, None if topology.is_auto(service) else spec.get("trafficDistribution")
    if zone:
        endpoint["zone"] = zone
        if distribution:
            hints["forZones"] = [{"name": zone}]
    if distribution == "PreferSameNode" and node_name_of(pod):
        hints["forNodes"] = [{"name": node_name_of(pod)}]
    return cast(Endpoint, endpoint | {"hints": hints} if hints and ready else endpoint)


def _with_auto_hints(service: Service) -> tuple[bool, ...]:
    return (True,) if topology.is_auto(service) else ()


class EndpointSliceController(BackendController):
    component = "endpoint-slice-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.slices = SliceWriter(self, "endpointslice-controller.k8s.io")
        self._zone_shares: dict[str, float] | None = None  # until a Service needs them
        self._hinted: set[Key] = set()  # Services whose hints have been announced
        self.nodes = self.watch(NODES, self._node_changed)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if self._zone_shares is not None and topology.capacity_of(old) != topology.capacity_of(new):
            self._zone_shares = None
            for service in self.services.index(_with_auto_hints)[True]:
                self.batcher.add(key_of(service))
        same_zone = old and new and labels_of(old).get(ZONE_LABEL) == labels_of(new).get(ZONE_LABEL)
        if (node := new or old) and not same_zone:
            for pod in self.pods.index(by_node)[name_of(node)]:
                self.enqueue_services_of(pod)

    async def reconcile(self, key: Key) -> None:
        if (service := self.services.get(*key)) is None or is_terminating(service):
            self._hinted.discard(key)
            self.slices.forget(key)  # they are the garbage collector's
        elif not backends.selector_of(service).nothing:
            try:
                await self.slices.write(key, self._desired(key, service))
            except ApiError as error:
                if error.code not in (404, 409):
                    message = f"Error updating Endpoint Slices for Service {key[0]}/{key[1]}: {error}"
                    self.events.warning(service, "FailedToUpdateEndpointSlices", message)
                raise

    def _desired(self, key: Key, service: Service) -> DesiredSlices:
        pods = self.backends(key, service)
        annotations = self.trigger_of(service, pods)
        desired = DesiredSlices(
            self.slices.metadata(service, backends.inherited_labels(service), annotations), MAX_ENDPOINTS
        )
        if key in self._hinted and not topology.is_auto(service):
            self._hinted.discard(key)
            for family in backends.families_of(service):
                message = f"Topology Aware Hints has been disabled, addressType: {family}"
                self.events.warning(service, "TopologyAwareHintsDisabled", message)
        for family in backends.families_of(service):
            members, endpoints = [], []
            for pod in pods:
                node, address = self.nodes.get("", node_name_of(pod)), backends.address_of(pod, family)
                if address and (node or service["spec"].get("publishNotReadyAddresses")):
                    members.append(pod)
                    zone = labels_of(node).get(ZONE_LABEL, "") if node else ""
                    endpoints.append(endpoint_of(service, pod, address, zone))
            if topology.is_auto(service):
                endpoints = self._with_hints(service, family, endpoints)
            for pod, endpoint in zip(members, endpoints, strict=True):
                desired.add(family, backends.ports_of(service, pod), endpoint)
            if not members:
                desired.add(family, (), None)
        return desired

    def _with_hints(self, service: Service, family: str, endpoints: list[Endpoint]) -> list[Endpoint]:
        if self._zone_shares is None:
            self._zone_shares = topology.zone_shares(self.nodes.list())
        ready = [each.get("zone", "") for each in endpoints if each["conditions"]["ready"]]
        try:
            zones = iter(topology.hinted_zones(ready, self._zone_shares))
        except topology.NoHints as error:
            self._hinted.discard(key_of(service))
            self.events.warning(service, "TopologyAwareHintsDisabled", f"{error}, addressType: {family}")
            return endpoints
        if key_of(service) not in self._hinted:
            self._hinted.add(key_of(service))
            message = f"Topology Aware Hints has been enabled, addressType: {family}"
            self.events.normal(service, "TopologyAwareHintsEnabled", message)
        return [
            with_value(each, ("hints", "forZones"), [{"name": next(zones)}]) if each["conditions"]["ready"] else each
            for each in endpoints
        ]


def is_mirrored(endpoints: Endpoints, service: Service) -> bool:
    return not (
        service["spec"].get("selector")
        or labels_of(endpoints).get("endpointslice.kubernetes.io/skip-mirror") == "true"
        or LEADER_ANNOTATION in annotations_of(endpoints)
    )


class EndpointSliceMirroringController(Controller):
    component = "endpoint-slice-mirroring-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.slices = SliceWriter(self, "endpointslicemirroring-controller.k8s.io")
        self.services = self.watch(SERVICES, self.enqueue)
        self.endpoints = self.watch(ENDPOINTS, self._endpoints_changed)

    def _endpoints_changed(self, old: Endpoints | None, new: Endpoints | None) -> None:
        if not (new and dig(self.services.get(*key_of(new)), "spec", "selector")):
            self.enqueue(old, new)

    async def reconcile(self, key: Key) -> None:
        endpoints, service = self.endpoints.get(*key), self.services.get(*key)
        if endpoints and is_terminating(endpoints):
            return
        mirrored = endpoints and service and is_mirrored(endpoints, service)
        await self.slices.write(key, self._desired(endpoints) if endpoints and mirrored else None)

    def _desired(self, endpoints: Endpoints) -> DesiredSlices:
        annotations = {name: value for name, value in annotations_of(endpoints).items() if name not in _NOT_MIRRORED}
        desired = DesiredSlices(self.slices.metadata(endpoints, labels_of(endpoints), annotations), MAX_MIRRORED)
        for subset in endpoints.get("subsets", ()):
            entries = [(entry, True) for entry in subset.get("addresses", ())]
            entries += [(entry, False) for entry in subset.get("notReadyAddresses", ())]
            for entry, ready in entries[:MAX_MIRRORED]:
                shared = {name: value for name, value in entry.items() if name != "ip"}
                endpoint = {"addresses": [entry["ip"]], "conditions": {"ready": ready}, **shared}
                desired.add(backends.family_of(entry["ip"]), subset.get("ports", ()), cast(Endpoint, endpoint))
        return desired
