"""Validates a Service's spec and status, and warns of fields that would be ignored."""

from collections.abc import Iterator

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, annotations_of, dig
from kubette.kinds import addresses
from kubette.kinds.core.service.families import validate_families, validate_family_changes
from kubette.kinds.core.service.spec import (
    is_externally_accessible,
    is_headless,
    is_load_balancer,
    may_have_node_ports,
    needs_health_check,
)
from kubette.registry import checks, metadata
from kubette.registry.checks import Errors

_TYPES = ("ClusterIP", "ExternalName", "LoadBalancer", "NodePort")
_TRAFFIC_POLICIES = ("Cluster", "Local")
_DISTRIBUTIONS = ("PreferClose", "PreferSameZone", "PreferSameNode")
_HINTS, _TOPOLOGY_MODE = "service.kubernetes.io/topology-aware-hints", "service.kubernetes.io/topology-mode"
_SOURCE_RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges"
_ONLY_BALANCERS = "may only be used when `type` is 'LoadBalancer'"
_MAX_AFFINITY_SECONDS = 86400


def validate_service(service: Obj, old: Obj | None) -> Errors:
    spec, annotations = service["spec"], annotations_of(service)
    if old:
        yield from _validate_changes(spec, old["spec"])
    if _HINTS in annotations and (mode := annotations.get(_TOPOLOGY_MODE)) not in (None, annotations[_HINTS]):
        why = f"must match annotations[{_HINTS}] when both are specified"
        yield FieldError.invalid(f"metadata.annotations[{_TOPOLOGY_MODE}]", mode, why)
    yield from _validate_type(spec)
    yield from _validate_ports(spec)
    yield from metadata.validate_labels(spec.get("selector"), "spec.selector")
    yield from checks.one_of(spec["sessionAffinity"], ("ClientIP", "None"), "spec.sessionAffinity")
    seconds = dig(spec, "sessionAffinityConfig", "clientIP", "timeoutSeconds")
    if spec["sessionAffinity"] == "ClientIP" and not 0 < seconds <= _MAX_AFFINITY_SECONDS:
        why = f"must be greater than 0 and less than {_MAX_AFFINITY_SECONDS}"
        yield FieldError.invalid("spec.sessionAffinityConfig.clientIP.timeoutSeconds", seconds, why)
    yield from validate_families(spec)
    for ip, path in checks.items(spec, "externalIPs", "spec"):
        yield from addresses.validate_routable_ip(ip, path)
    yield from _validate_balancer_fields(spec, annotations)
    yield from _validate_traffic(spec)


def _validate_type(spec: Obj) -> Errors:
    service_type = spec["type"]
    yield from checks.one_of(service_type, _TYPES, "spec.type")
    if service_type == "ExternalName":
        for key in ("clusterIPs", "ipFamilies", "ipFamilyPolicy"):
            if key in spec:
                yield FieldError.forbidden(f"spec.{key}", "may not be set for ExternalName services")
        target = spec.get("externalName", "").removesuffix(".")
        yield from checks.required_name(names.dns_subdomain, target, "spec.externalName")
    elif not is_headless(spec):
        yield from checks.required(spec, "spec", "ports")
    elif may_have_node_ports(spec):
        yield FieldError.invalid("spec.clusterIPs[0]", "None", f"may not be set to 'None' for {service_type} services")


def _validate_ports(spec: Obj) -> Errors:
    port_names: set[str] = set()
    seen: set[tuple[str, str, int]] = set()
    for port, at in checks.items(spec, "ports", "spec"):
        if "name" in port or len(spec["ports"]) > 1:
            yield from checks.required_name(names.dns_label, port.get("name"), f"{at}.name")
        if "name" in port:
            yield from checks.unique(port["name"], port_names, f"{at}.name")
        yield from checks.port_number(port["port"], f"{at}.port")
        yield from checks.one_of(port["protocol"], checks.PROTOCOLS, f"{at}.protocol")
        yield from checks.port_number_or_name(port["targetPort"], f"{at}.targetPort")
        yield from checks.follows(names.qualified_name, port.get("appProtocol"), f"{at}.appProtocol")
        if "nodePort" in port and spec["type"] == "ClusterIP":
            yield FieldError.forbidden(f"{at}.nodePort", "may not be used when `type` is 'ClusterIP'")
        for key in ("nodePort", "port"):
            if key in port and (identity := (key, port["protocol"], port[key])) in seen:
                yield (
                    FieldError.duplicate(at, port) if key == "port" else FieldError.duplicate(f"{at}.{key}", port[key])
                )
            elif key in port:
                seen.add(identity)


def _validate_balancer_fields(spec: Obj, annotations: Obj) -> Errors:
    if "loadBalancerSourceRanges" in spec:
        path = "spec.LoadBalancerSourceRanges"
        ranges = [(cidr, f"{path}[{index}]") for index, cidr in enumerate(spec["loadBalancerSourceRanges"])]
    else:
        path, listed = f"metadata.annotations[{_SOURCE_RANGES}]", annotations.get(_SOURCE_RANGES, "").strip()
        ranges = [(cidr, path) for cidr in listed.split(",") if listed]
    for cidr, at in ranges:
        yield from addresses.validate_cidr(cidr.strip(), at)
    if is_load_balancer(spec):
        yield from checks.follows(names.qualified_name, spec.get("loadBalancerClass"), "spec.loadBalancerClass")
        return
    if ranges or _SOURCE_RANGES in annotations:
        yield FieldError.forbidden(path, _ONLY_BALANCERS)
    for key in ("allocateLoadBalancerNodePorts", "loadBalancerClass"):
        if key in spec:
            yield FieldError.forbidden(f"spec.{key}", _ONLY_BALANCERS)


def _validate_traffic(spec: Obj) -> Errors:
    external, health_port = spec.get("externalTrafficPolicy"), spec.get("healthCheckNodePort")
    if is_externally_accessible(spec):
        yield from checks.one_of(external, _TRAFFIC_POLICIES, "spec.externalTrafficPolicy")
    elif external:
        why = "may only be set for externally-accessible services"
        yield FieldError.invalid("spec.externalTrafficPolicy", external, why)
    if needs_health_check(spec):
        yield from checks.required(spec, "spec", "healthCheckNodePort")
        yield from checks.port_number(health_port, "spec.healthCheckNodePort")
    elif health_port:
        why = "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'"
        yield FieldError.invalid("spec.healthCheckNodePort", health_port, why)
    yield from checks.one_of(spec.get("internalTrafficPolicy"), _TRAFFIC_POLICIES, "spec.internalTrafficPolicy")
    yield from checks.one_of(spec.get("trafficDistribution"), _DISTRIBUTIONS, "spec.trafficDistribution")


def _validate_changes(spec: Obj, old: Obj) -> Errors:
    yield from validate_family_changes(spec, old)
    balancer_class, health_port = spec.get("loadBalancerClass"), spec.get("healthCheckNodePort")
    if is_load_balancer(spec) and is_load_balancer(old) and balancer_class != old.get("loadBalancerClass"):
        yield FieldError.invalid("spec.loadBalancerClass", balancer_class, "may not change once set")
    if needs_health_check(spec) and needs_health_check(old) and health_port != old.get("healthCheckNodePort"):
        yield FieldError.forbidden("spec.healthCheckNodePort", "field is immutable")


def validate_balancer_status(service: Obj) -> Errors:
    balancer = service["status"]["loadBalancer"]
    if balancer and not is_load_balancer(service["spec"]):
        yield FieldError.forbidden("status.loadBalancer.ingress", "may only be used when `spec.type` is 'LoadBalancer'")
        return
    for point, at in checks.items(balancer, "ingress", "status.loadBalancer"):
        yield from validate_ingress_point(point, at)
        if "ip" in point:
            yield from checks.one_of(point.get("ipMode"), ("Proxy", "VIP"), f"{at}.ipMode")
        elif "ipMode" in point:
            yield FieldError.forbidden(f"{at}.ipMode", "may not be specified when `ip` is not set")


def validate_ingress_point(point: Obj, path: str) -> Errors:
    """Of a Service's or an Ingress's load balancer."""
    if "ip" in point:
        yield from addresses.validate_ip(point["ip"], f"{path}.ip")
    if "hostname" in point:
        yield from checks.follows(names.dns_subdomain, point["hostname"], f"{path}.hostname")
        if addresses.parse_ip(point["hostname"]):
            yield FieldError.invalid(f"{path}.hostname", point["hostname"], "must be a DNS name, not an IP address")


def ingress_point_warnings(service_or_ingress: Obj) -> Iterator[str]:
    for point, at in checks.items(service_or_ingress["status"]["loadBalancer"], "ingress", "status.loadBalancer"):
        yield from addresses.ip_warnings(point.get("ip", ""), at)


def service_warnings(service: Obj) -> Iterator[str]:
    spec, annotations = service["spec"], annotations_of(service)
    if _HINTS in annotations:
        yield f"annotation {_HINTS} is deprecated, please use {_TOPOLOGY_MODE} instead"
    if is_headless(spec):
        for key in ("loadBalancerIP", "externalIPs"):
            if key in spec:
                yield f"spec.{key} is ignored for headless services"
        if spec["sessionAffinity"] != "None":
            yield "spec.SessionAffinity is ignored for headless services"
    for key in ("clusterIPs", "externalIPs"):
        for ip, path in checks.items(spec, key, "spec"):
            yield from addresses.ip_warnings(ip, path)
    yield from addresses.ip_warnings(spec.get("loadBalancerIP", ""), "spec.loadBalancerIP")
    for cidr, path in checks.items(spec, "loadBalancerSourceRanges", "spec"):
        yield from addresses.cidr_warnings(cidr, path)
    if spec["type"] == "ExternalName" and "externalIPs" in spec:
        yield 'spec.externalIPs is ignored when spec.type is "ExternalName"'
    if spec["type"] != "ExternalName" and "externalName" in spec:
        yield 'spec.externalName is ignored when spec.type is not "ExternalName"'
