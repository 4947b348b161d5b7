"""What a Service's type calls for, and how an update keeps or drops the values that came with it."""

from typing import Any

from kubette.api.objects import Obj, dig
from kubette.registry.decoding import Defaults

Spec = dict[str, Any]  # a copy of the spec, whose keys may be assigned to
_AFFINITY_SECONDS = 3 * 3600
DEFAULTS = Defaults()


@DEFAULTS.of("core.v1.ServicePort")
def _default_service_port(port: dict[str, Any]) -> None:
    port.setdefault("protocol", "TCP")
    port["targetPort"] = port["targetPort"] or port["port"]


@DEFAULTS.of("core.v1.ServiceSpec")
def _default_service_spec(spec: dict[str, Any]) -> None:
    affinity, service_type = spec.setdefault("sessionAffinity", "None"), spec.setdefault("type", "ClusterIP")
    if affinity == "None":
        spec.pop("sessionAffinityConfig", None)
    elif affinity == "ClientIP" and dig(spec, "sessionAffinityConfig", "clientIP", "timeoutSeconds") is None:
        spec["sessionAffinityConfig"] = {"clientIP": {"timeoutSeconds": _AFFINITY_SECONDS}}
    if is_externally_accessible(spec):
        spec.setdefault("externalTrafficPolicy", "Cluster")
    if service_type in ("ClusterIP", "NodePort", "LoadBalancer"):
        spec.setdefault("internalTrafficPolicy", "Cluster")
    if service_type == "LoadBalancer":
        spec.setdefault("allocateLoadBalancerNodePorts", True)


@DEFAULTS.of("core.v1.Service")
def _default_service(service: dict[str, Any]) -> None:
    if service["spec"]["type"] == "LoadBalancer" and (points := service["status"]["loadBalancer"].get("ingress")):
        points = [{"ipMode": "VIP", **point} if "ip" in point else point for point in points]
        service["status"] = {**service["status"], "loadBalancer": {"ingress": points}}


def is_externally_accessible(spec: Obj) -> bool:
    return spec["type"] in ("NodePort", "LoadBalancer") or (spec["type"] == "ClusterIP" and "externalIPs" in spec)


def is_headless(spec: Obj) -> bool:
    return bool(spec.get("clusterIPs") == ["None"])


def needs_cluster_ip(spec: Obj) -> bool:
    return spec.get("type") != "ExternalName"


def may_have_node_ports(spec: Obj) -> bool:
    return spec.get("type") in ("NodePort", "LoadBalancer")


def is_given_node_ports(spec: Obj) -> bool:
    return spec.get("type") == "NodePort" or (
        is_load_balancer(spec) and spec.get("allocateLoadBalancerNodePorts", True)
    )


def is_load_balancer(spec: Obj) -> bool:
    return spec.get("type") == "LoadBalancer"


def needs_health_check(spec: Obj) -> bool:
    return is_load_balancer(spec) and spec.get("externalTrafficPolicy") == "Local"


def node_ports_of(spec: Obj) -> list[int]:
    return [port["nodePort"] for port in spec.get("ports", ()) if "nodePort" in port]


def keep_allocated(spec: Spec, old: Obj) -> None:
    """An update that leaves out an allocated IP or port keeps the old one."""
    kept = ["clusterIP", "clusterIPs"] if needs_cluster_ip(old) and needs_cluster_ip(spec) else []
    if needs_health_check(old) and needs_health_check(spec):
        kept.append("healthCheckNodePort")
    spec.update({key: old[key] for key in kept if key in old and key not in spec})
    if is_given_node_ports(old) and is_given_node_ports(spec) and "ports" in spec:
        in_use = set(node_ports_of(spec))
        by_name = {port.get("name"): port.get("nodePort") for port in old.get("ports", ())}
        spec["ports"] = [
            {"nodePort": number, **port} if (number := by_name.get(port.get("name"))) and number not in in_use else port
            for port in spec["ports"]
        ]


def align_cluster_ips(spec: Spec, old: Obj | None) -> None:
    """A client that knows only clusterIP changes clusterIPs through it."""
    first = spec.get("clusterIP")
    if old is None:
        if first:
            spec.setdefault("clusterIPs", [first])
    elif first == old.get("clusterIP"):
        if "clusterIPs" in old:
            spec.setdefault("clusterIPs", old["clusterIPs"])
    elif spec.get("clusterIPs") == old.get("clusterIPs"):
        if first:
            spec["clusterIPs"] = [first]
        else:
            spec.pop("clusterIPs", None)


def drop_unneeded(spec: Spec, old: Obj) -> None:
    """Drop what only the old type called for, unless the client has changed it, which validation then refuses."""
    needs = {
        "clusterIPs": needs_cluster_ip,
        "ipFamilies": needs_cluster_ip,
        "ipFamilyPolicy": needs_cluster_ip,
        "healthCheckNodePort": needs_health_check,
        "allocateLoadBalancerNodePorts": is_load_balancer,
        "loadBalancerClass": is_load_balancer,
        "externalTrafficPolicy": is_externally_accessible,
    }
    for key, is_needed in needs.items():
        if is_needed(old) and not is_needed(spec) and spec.get(key) == old.get(key):
            spec.pop(key, None)
            if key == "clusterIPs":
                spec.pop("clusterIP", None)
    lost_ports = may_have_node_ports(old) and not may_have_node_ports(spec) and "ports" in spec
    if lost_ports and set(node_ports_of(spec)) <= set(node_ports_of(old)):
        spec["ports"] = [{key: value for key, value in port.items() if key != "nodePort"} for port in spec["ports"]]
