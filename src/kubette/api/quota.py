"""What an object uses of a ResourceQuota. Admission charges it, and the controller recounts it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kubette.api import quantities
from kubette.api.objects import EMPTY, Obj, dig
from kubette.api.pods import is_extended_resource, is_finished, is_sidecar
from kubette.api.resource import Resource
from kubette.api.selectors import Requirement
from kubette.api.times import parse_time
from kubette.api.volumes import storage_class_of

Usage = dict[str, str]
_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_POD_NAMES = {f"{prefix}{name}" for prefix in ("", "requests.", "limits.") for name in _COMPUTE}
_COUNTED_BY_PLURAL = {
    "configmaps",
    "persistentvolumeclaims",
    "pods",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
}
_CLASS, _DEVICES = ".storageclass.storage.k8s.io/", ".deviceclass.resource.k8s.io/devices"
_RESOURCE_CLAIMS = "resourceclaims.resource.k8s.io"
MAX_DEVICES = 32  # what a request for all devices of a class is charged


def resource_name_for(name: str) -> str:
    """The qualified name of the resource whose objects use this entry of a quota, or ""."""
    if name.startswith("count/"):
        return name.removeprefix("count/")
    if name in _COUNTED_BY_PLURAL:
        return name
    if name in ("services.nodeports", "services.loadbalancers"):
        return "services"
    if name == "requests.storage" or name.partition(_CLASS)[2] in ("requests.storage", "persistentvolumeclaims"):
        return "persistentvolumeclaims"
    if name.endswith(_DEVICES):
        return _RESOURCE_CLAIMS
    requested = name.removeprefix("requests.")
    extended = requested != name and is_extended_resource(requested)
    return "pods" if name in _POD_NAMES or requested.startswith("hugepages-") or extended else ""


def quota_names_for(resource: Resource[Any], names: Iterable[str]) -> list[str]:
    """Those of a quota's names that objects of this resource can use."""
    return [name for name in names if resource_name_for(name) == resource.qualified_name]


def usage_of(resource: Resource[Any], obj: Obj, now: float) -> Usage:
    name = resource.qualified_name
    usage = {f"count/{name}": "1"}
    if name == "pods" and (is_finished(obj) or now > released_at(obj)):
        return usage
    if name in _COUNTED_BY_PLURAL:
        usage[name] = "1"
    return usage | _SPECIFIC[name](obj) if name in _SPECIFIC else usage


def released_at(pod: Obj) -> float:
    """When a pod that is stuck in deletion, as on a lost node, stops counting."""
    metadata = pod["metadata"]
    if "deletionTimestamp" not in metadata or "deletionGracePeriodSeconds" not in metadata:
        return float("inf")
    return parse_time(metadata["deletionTimestamp"]) + int(metadata["deletionGracePeriodSeconds"])


def add_usage(total: Usage, usage: Mapping[str, str]) -> Usage:
    """Adds to `total`, and returns it."""
    for name, amount in usage.items():
        total[name] = quantities.add(total[name], amount) if name in total else amount
    return total


def raise_usage(total: Usage, usage: Mapping[str, str]) -> Usage:
    """Raises each amount in `total` to at least that in `usage`, and returns it."""
    for name, amount in usage.items():
        if name not in total or quantities.parse(amount).nanos > quantities.parse(total[name]).nanos:
            total[name] = amount
    return total


def _pod_total(pod: Obj, side: str) -> Usage:
    """The requests or the limits. Quantities keep their format, which a quota's status shows."""
    spec, status = pod["spec"], pod.get("status", EMPTY)
    statuses = (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
    actual = {entry["name"]: dig(entry, "resources", side) or EMPTY for entry in statuses}

    def amounts(container: Obj) -> Usage:
        return raise_usage(dict(dig(container, "resources", side) or EMPTY), actual.get(container["name"], EMPTY))

    total: Usage = {}
    sidecars: Usage = {}
    peak: Usage = {}
    for container in spec["containers"]:
        add_usage(total, amounts(container))
    for container in spec.get("initContainers", ()):
        if is_sidecar(container):
            add_usage(sidecars, amounts(container))
        else:
            raise_usage(peak, add_usage(amounts(container), sidecars))
    raise_usage(add_usage(total, sidecars), peak)
    total |= dig(spec, "resources", side) or EMPTY
    overhead = spec.get("overhead", EMPTY).items()
    return add_usage(total, {name: amount for name, amount in overhead if side == "requests" or name in total})


def _pod_usage(pod: Obj) -> Usage:
    usage = {f"limits.{name}": amount for name, amount in _pod_total(pod, "limits").items() if name in _COMPUTE}
    for name, amount in _pod_total(pod, "requests").items():
        if name in _COMPUTE or name.startswith("hugepages-"):
            usage[name] = usage[f"requests.{name}"] = amount
        elif is_extended_resource(name):
            usage[f"requests.{name}"] = amount
    return usage


def _service_usage(service: Obj) -> Usage:
    spec = service["spec"]
    balanced = spec.get("type") == "LoadBalancer"
    ports = spec.get("ports", ()) if balanced or spec.get("type") == "NodePort" else ()
    if balanced and spec.get("allocateLoadBalancerNodePorts") is False:
        ports = [port for port in ports if port.get("nodePort")]
    return {"services.loadbalancers": str(int(balanced)), "services.nodeports": str(len(ports))}


def _claim_usage(claim: Obj) -> Usage:
    usage = {"persistentvolumeclaims": "1"}
    if requested := dig(claim, "spec", "resources", "requests", "storage"):
        allocated = dig(claim, "status", "allocatedResources", "storage") or requested
        size = max(requested, allocated, key=quantities.value)
        usage["requests.storage"] = quantities.render(
            quantities.value(size) * quantities.NANO, quantities.parse(size).format
        )
    if storage_class := storage_class_of(claim):
        usage |= {f"{storage_class}{_CLASS}{name}": amount for name, amount in usage.items()}
    return usage


def _device_usage(claim: Obj) -> Usage:
    usage: Usage = {}
    for request in dig(claim, "spec", "devices", "requests") or ():
        worst: Usage = {}
        for choice in request.get("firstAvailable") or ([request["exactly"]] if "exactly" in request else ()):
            count = MAX_DEVICES if choice.get("allocationMode") == "All" else choice.get("count", 1)
            raise_usage(worst, {f"{choice.get('deviceClassName', '')}{_DEVICES}": str(count)})
        add_usage(usage, worst)
    return usage


_SPECIFIC = {
    "pods": _pod_usage,
    "services": _service_usage,
    "persistentvolumeclaims": _claim_usage,
    _RESOURCE_CLAIMS: _device_usage,
}


def in_scope(quota: Obj, resource: Resource[Any], obj: Obj) -> bool:
    """Whether the object meets every scope of the quota."""
    spec = quota.get("spec", EMPTY)
    scopes = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes", ())]
    scopes += dig(spec, "scopeSelector", "matchExpressions") or ()
    if resource.qualified_name == "pods":
        return all(_pod_meets(scope, obj) for scope in scopes)
    if resource.qualified_name == "persistentvolumeclaims":
        return all(_claim_meets(scope, obj) for scope in scopes)
    return not scopes


def _selects(scope: Obj, value: str | None) -> bool:
    requirement = Requirement("name", scope["operator"], tuple(scope.get("values", ())))
    return requirement.matches({"name": value} if value else {})


def _pod_meets(scope: Obj, pod: Obj) -> bool:
    name, spec = scope["scopeName"], pod["spec"]
    if name in ("Terminating", "NotTerminating"):
        return ("activeDeadlineSeconds" in spec) == bool(name == "Terminating")
    if name in ("BestEffort", "NotBestEffort"):
        return _is_best_effort(spec) == bool(name == "BestEffort")
    if name == "PriorityClass":
        return _selects(scope, spec.get("priorityClassName"))
    return name == "CrossNamespacePodAffinity" and any(
        term.get("namespaces") or "namespaceSelector" in term for term in _affinity_terms(spec)
    )


def _is_best_effort(spec: Obj) -> bool:
    return not any(
        quantities.parse(amount).nanos > 0
        for holder in (spec, *spec["containers"], *spec.get("initContainers", ()))
        for side in ("requests", "limits")
        for name, amount in (dig(holder, "resources", side) or EMPTY).items()
        if name in ("cpu", "memory")
    )


def _affinity_terms(spec: Obj) -> Iterator[Obj]:
    for kind in ("podAffinity", "podAntiAffinity"):
        yield from dig(spec, "affinity", kind, "requiredDuringSchedulingIgnoredDuringExecution") or ()
        for weighted in dig(spec, "affinity", kind, "preferredDuringSchedulingIgnoredDuringExecution") or ():
            yield weighted["podAffinityTerm"]


def attributes_classes_of(claim_or_volume: Obj) -> list[str]:
    """The VolumeAttributesClasses that it has, wants or is changing to."""
    referenced = (
        dig(claim_or_volume, "spec", "volumeAttributesClassName"),
        dig(claim_or_volume, "status", "currentVolumeAttributesClassName"),
        dig(claim_or_volume, "status", "modifyVolumeStatus", "targetVolumeAttributesClassName"),
    )
    return [name for name in referenced if name]


def _claim_meets(scope: Obj, claim: Obj) -> bool:
    names = attributes_classes_of(claim) or [""]
    return scope["scopeName"] == "VolumeAttributesClass" and any(_selects(scope, name) for name in names)
