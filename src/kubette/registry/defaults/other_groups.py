"""Defaults of the smaller API groups."""

from typing import Any

from kubette.api.objects import EMPTY, Obj
from kubette.registry.defaults import defaults_for
from kubette.registry.defaults.constants import fill_defaults

_CONSTANTS: dict[str, Obj] = {
    "discovery.v1.EndpointPort": {"name": "", "protocol": "TCP"},
    "networking.v1.NetworkPolicyPort": {"protocol": "TCP"},
    "scheduling.v1.PriorityClass": {"preemptionPolicy": "PreemptLowerPriority"},
    "storage.v1.StorageClass": {"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"},
    "storage.v1.CSIDriverSpec": {
        "attachRequired": True,
        "podInfoOnMount": False,
        "volumeLifecycleModes": ["Persistent"],
        "storageCapacity": False,
        "fsGroupPolicy": "ReadWriteOnceWithFSType",
        "requiresRepublish": False,
        "seLinuxMount": False,
    },
    "core.v1.ISCSIPersistentVolumeSource": {"iscsiInterface": "default"},
    "core.v1.RBDPersistentVolumeSource": {"pool": "rbd", "user": "admin", "keyring": "/etc/ceph/keyring"},
    "core.v1.ScaleIOPersistentVolumeSource": {"storageMode": "ThinProvisioned", "fsType": "xfs"},
    "networking.v1.IngressClassParametersReference": {"scope": "Cluster"},
    "autoscaling.v1.HorizontalPodAutoscalerSpec": {"minReplicas": 1},
    "resource.v1.DeviceToleration": {"operator": "Equal"},
    "flowcontrol.v1.ExemptPriorityLevelConfiguration": {"nominalConcurrencyShares": 0, "lendablePercent": 0},
    "flowcontrol.v1.LimitedPriorityLevelConfiguration": {"nominalConcurrencyShares": 30, "lendablePercent": 0},
    "io.k8s.kube-aggregator.pkg.apis.apiregistration.v1.ServiceReference": {"port": 443},
}
_METRICS = [
    {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}}
]
_SCALE_UP = {
    "stabilizationWindowSeconds": 0,
    "selectPolicy": "Max",
    "policies": [
        {"type": "Pods", "value": 4, "periodSeconds": 15},
        {"type": "Percent", "value": 100, "periodSeconds": 15},
    ],
}
_SCALE_DOWN = {"selectPolicy": "Max", "policies": [{"type": "Percent", "value": 100, "periodSeconds": 15}]}
fill_defaults(_CONSTANTS)


@defaults_for("networking.v1.NetworkPolicySpec")
def _network_policy_spec(spec: dict[str, Any]) -> None:
    spec.setdefault("policyTypes", ["Ingress", "Egress"] if "egress" in spec else ["Ingress"])


@defaults_for("autoscaling.v2.HorizontalPodAutoscalerSpec")
def _autoscaler_spec(spec: dict[str, Any]) -> None:
    spec.setdefault("minReplicas", 1)
    spec.setdefault("metrics", _METRICS)
    if (behavior := spec.get("behavior")) is not None:
        spec["behavior"] = {
            "scaleUp": {**_SCALE_UP, **behavior.get("scaleUp", EMPTY)},
            "scaleDown": {**_SCALE_DOWN, **behavior.get("scaleDown", EMPTY)},
        }


@defaults_for("resource.v1.ExactDeviceRequest", "resource.v1.DeviceSubRequest")
def _device_request(request: dict[str, Any]) -> None:
    if request.setdefault("allocationMode", "ExactCount") == "ExactCount":
        request.setdefault("count", 1)


@defaults_for("flowcontrol.v1.FlowSchemaSpec")
def _flow_schema_spec(spec: dict[str, Any]) -> None:
    spec["matchingPrecedence"] = spec["matchingPrecedence"] or 1000


@defaults_for("flowcontrol.v1.QueuingConfiguration")
def _queuing(queuing: dict[str, Any]) -> None:
    for key, value in (("queues", 64), ("handSize", 8), ("queueLengthLimit", 50)):
        queuing[key] = queuing[key] or value
