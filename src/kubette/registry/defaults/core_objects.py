"""Defaults of the core group's kinds that hold no pod spec."""

import base64
from typing import Any

from kubette.api.objects import EMPTY, Obj, dig, with_value
from kubette.registry.defaults import defaults_for

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
_AFFINITY_SECONDS = 3 * 3600


@defaults_for("core.v1.Namespace")
def label_namespace(namespace: dict[str, Any]) -> None:
    metadata = namespace.get("metadata", EMPTY)
    if (name := metadata.get("name")) and dig(metadata, "labels", NAMESPACE_NAME_LABEL) != name:
        namespace["metadata"] = with_value(metadata, ("labels", NAMESPACE_NAME_LABEL), name)


@defaults_for("core.v1.NamespaceStatus")
def _namespace_status(status: dict[str, Any]) -> None:
    status.setdefault("phase", "Active")


@defaults_for("core.v1.NodeSpec")
def _node_spec(spec: dict[str, Any]) -> None:
    # The two fields are one. Where they disagree, an old client has changed the singular.
    first = spec.get("podCIDRs", ("",))[0]
    if spec.get("podCIDR", first) != first:
        spec["podCIDRs"] = [spec["podCIDR"]]
    elif first:
        spec["podCIDR"] = first


@defaults_for("core.v1.NodeStatus")
def _node_status(status: dict[str, Any]) -> None:
    if "capacity" in status:
        status.setdefault("allocatable", status["capacity"])


@defaults_for("core.v1.Secret")
def _secret(secret: dict[str, Any]) -> None:
    secret.setdefault("type", "Opaque")
    if texts := secret.pop("stringData", None):
        encoded = {key: base64.b64encode(text.encode(errors="replace")).decode() for key, text in texts.items()}
        secret["data"] = {**secret.get("data", EMPTY), **encoded}


@defaults_for("core.v1.LimitRangeItem")
def _limit_range_item(item: dict[str, Any]) -> None:
    if item["type"] == "Container":
        for key, fallback in (("default", "max"), ("defaultRequest", "default"), ("defaultRequest", "min")):
            if fallback in item:
                item[key] = {**item[fallback], **item.get(key, EMPTY)}


@defaults_for("core.v1.EndpointPort")
def _endpoint_port(port: dict[str, Any]) -> None:
    port.setdefault("protocol", "TCP")


@defaults_for("core.v1.ServicePort")
def _service_port(port: dict[str, Any]) -> None:
    port.setdefault("protocol", "TCP")
    port["targetPort"] = port["targetPort"] or port["port"]


def is_externally_accessible(spec: Obj) -> bool:
    return spec["type"] in ("NodePort", "LoadBalancer") or (spec["type"] == "ClusterIP" and "externalIPs" in spec)


@defaults_for("core.v1.ServiceSpec")
def _service_spec(spec: dict[str, Any]) -> None:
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


@defaults_for("core.v1.Service")
def _service(service: dict[str, Any]) -> None:
    if service["spec"]["type"] == "LoadBalancer" and (points := service["status"]["loadBalancer"].get("ingress")):
        points = [{"ipMode": "VIP", **point} if "ip" in point else point for point in points]
        service["status"] = {**service["status"], "loadBalancer": {"ingress": points}}


@defaults_for("core.v1.PersistentVolume")
def _persistent_volume(volume: dict[str, Any]) -> None:
    volume["spec"] = {"persistentVolumeReclaimPolicy": "Retain", "volumeMode": "Filesystem", **volume["spec"]}


@defaults_for("core.v1.PersistentVolumeStatus", "core.v1.PersistentVolumeClaimStatus")
def _volume_status(status: dict[str, Any]) -> None:
    status.setdefault("phase", "Pending")
