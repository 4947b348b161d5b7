"""Which pods stand behind a Service, and on which ports. Endpoints and EndpointSlices share this."""

from __future__ import annotations

from typing import Any

from kubette.api.objects import (
    Key,
    Obj,
    condition_of,
    dig,
    is_terminating,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from kubette.api.pods import is_finished, is_ready, is_sidecar
from kubette.api.resources import PODS, SERVICES
from kubette.api.selectors import Selector
from kubette.api.types import Pod, Service, ServicePort
from kubette.controllers.base import Context, Controller, UpdateBatcher
from kubette.controllers.indexes import SelectorIndex, select_pods

HEADLESS_LABEL = "service.kubernetes.io/headless"
TRIGGER_ANNOTATION = "endpoints.kubernetes.io/last-change-trigger-time"
LEADER_ANNOTATION = "control-plane.alpha.kubernetes.io/leader"


def selector_of(service: Service) -> Selector:
    spec = service["spec"]
    if not spec.get("selector") or spec.get("type") == "ExternalName":
        return Selector(nothing=True)
    return Selector.from_labels(spec["selector"])


def family_of(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"


def families_of(service: Service) -> list[str]:
    return list(service["spec"].get("ipFamilies") or ["IPv4"])


def address_of(pod: Pod, family: str) -> str | None:
    addresses = (entry["ip"] for entry in dig(pod, "status", "podIPs") or ())
    return next((address for address in addresses if family_of(address) == family), None)


def ports_of(service: Service, pod: Pod) -> list[dict[str, str | int]]:
    """The Service's ports as the pod serves them. One whose name the pod lacks is left out."""
    ports = []
    for port in service["spec"].get("ports", ()):
        if (number := _target(port, pod)) is not None:
            ports.append(
                {key: port[key] for key in ("name", "protocol", "appProtocol") if key in port} | {"port": number}
            )
    return ports


def _target(port: ServicePort, pod: Pod) -> int | None:
    if isinstance(target := port.get("targetPort", port["port"]), int):
        return target
    containers = (*pod["spec"]["containers"], *filter(is_sidecar, pod["spec"].get("initContainers", ())))
    declared = (each for container in containers for each in container.get("ports", ()))
    matches = (each for each in declared if (each.get("name"), each.get("protocol")) == (target, port.get("protocol")))
    return next((each["containerPort"] for each in matches), None)


def pod_fields(service: Service, pod: Pod) -> Obj:
    """The fields that an address and an endpoint have in common."""
    spec = pod["spec"]
    fields: dict[str, Any] = {
        "targetRef": {"kind": "Pod", "namespace": namespace_of(pod), "name": name_of(pod), "uid": uid_of(pod)}
    }
    if "nodeName" in spec:
        fields["nodeName"] = spec["nodeName"]
    if spec.get("hostname") and spec.get("subdomain") == name_of(service):
        fields["hostname"] = spec["hostname"]
    return fields


def inherited_labels(service: Service) -> dict[str, str]:
    labels = {key: value for key, value in labels_of(service).items() if key != HEADLESS_LABEL}
    return labels | {HEADLESS_LABEL: ""} if service["spec"].get("clusterIP", "None") == "None" else labels


def _has_address(pod: Pod) -> bool:
    return bool(dig(pod, "status", "podIPs")) and not is_finished(pod)


def _endpoint_fields(pod: Pod | None) -> object:
    if pod is None or not _has_address(pod):
        return None
    return pod["status"]["podIPs"], labels_of(pod), is_ready(pod), is_terminating(pod)


class BackendController(Controller):
    """Keys are Services, which are reconciled when they or the pods that they select change."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.batcher = UpdateBatcher(self.scope, self.queue)
        self._ready_since: dict[Key, dict[str, str]] = {}  # of each Service's pods, at its last reconcile
        self.services = self.watch(SERVICES, self.service_changed)
        self._selectors = SelectorIndex(self.services, selector_of)
        self.pods = self.watch(PODS, self._pod_changed)

    def service_changed(self, old: Service | None, new: Service | None) -> None:
        if old and new is None:
            self._ready_since.pop(key_of(old), None)
            self.batcher.reconciling(key_of(old), 0)
        self.enqueue(old, new)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self._selectors and _endpoint_fields(old) != _endpoint_fields(new):
            for pod in filter(None, (old, new)):
                self.enqueue_services_of(pod)

    def enqueue_services_of(self, pod: Pod) -> None:
        for key in self._selectors.of(pod):
            self.batcher.add(key)

    def backends(self, key: Key, service: Service) -> list[Pod]:
        pods = select_pods(self.pods, key[0], selector_of(service))
        self.batcher.reconciling(key, len(pods))
        return [pod for pod in pods if _has_address(pod)]

    def trigger_of(self, service: Service, pods: list[Pod]) -> dict[str, str]:
        """The annotation with the time of the earliest change since the last reconcile, if that is known."""
        known = self._ready_since.get(key_of(service))
        times = {name_of(pod): dig(condition_of(pod, "Ready"), "lastTransitionTime") or "" for pod in pods}
        self._ready_since[key_of(service)] = times
        if known is None:
            return {TRIGGER_ANNOTATION: service["metadata"]["creationTimestamp"]}
        changes = [time for name, time in times.items() if time > known.get(name, "")]
        return {TRIGGER_ANNOTATION: min(changes)} if changes else {}
