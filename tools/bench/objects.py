"""The nodes and pods of the workloads."""

from typing import Any

from kubette.api.pods import HOSTNAME_LABEL, ZONE_LABEL

NODE_MILLICORES = 4000
ZONES = "aabc"  # uneven, so that spreading over nodes does not spread over zones by itself
RACKS = 20
DRIVER, GPUS = "gpu.example.com", 8
GPU_CLASS = {
    "metadata": {"name": "gpu"},
    "spec": {"selectors": [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]},
}
GPU_TEMPLATE = {
    "metadata": {"name": "gpu"},
    "spec": {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}},
}


def node(number: int) -> dict[str, Any]:
    name, room = f"node-{number}", {"cpu": f"{NODE_MILLICORES}m", "memory": "32Gi", "pods": "110"}
    labels = {HOSTNAME_LABEL: name, ZONE_LABEL: ZONES[number % len(ZONES)], "rack": str(number % RACKS)}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}


def gpu_slice(number: int) -> dict[str, Any]:
    name = f"node-{number}"
    devices = [{"name": f"gpu-{n}", "attributes": {"model": {"string": "h100"}}} for n in range(GPUS)]
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    return {"metadata": {"name": name}, "spec": {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}}


def small_pod(name: str, labels: dict[str, str] | None = None, millicores: int = 100, **spec: Any) -> dict[str, Any]:
    """With no kubelet to confirm it, only a grace period of zero lets a bound pod go."""
    size = {"cpu": f"{millicores}m", "memory": "500Mi"}
    container = {"name": "idle", "image": "idle:1", "resources": {"requests": size, "limits": size}}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0, **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels or {}}, "spec": spec}


def service_pod(number: int) -> dict[str, Any]:
    """As a real service's, with probes, variables and volumes. No two have the same container."""
    container = {
        "name": "api",
        "image": "shop/api:1",
        "args": ["serve", f"--shard={number}"],
        "ports": [{"name": "grpc", "containerPort": 7000}, {"name": "admin", "containerPort": 7001}],
        "env": [
            {"name": "REGION", "value": "north"},
            {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "api", "key": "password"}}},
        ],
        "resources": {"requests": {"cpu": "200m", "memory": "256Mi"}, "limits": {"cpu": "2", "memory": "1Gi"}},
        "startupProbe": {"tcpSocket": {"port": "grpc"}, "failureThreshold": 30},
        "readinessProbe": {"httpGet": {"path": "/status", "port": "admin"}},
        "volumeMounts": [{"name": "settings", "mountPath": "/settings"}, {"name": "scratch", "mountPath": "/tmp"}],
        "securityContext": {"readOnlyRootFilesystem": True, "runAsUser": 1000},
    }
    volumes = [{"name": "settings", "configMap": {"name": "api"}}, {"name": "scratch", "emptyDir": {}}]
    labels = {"app": "api", "team": "shop", "group": str(number % 100)}
    metadata = {"name": f"api-{number}", "labels": labels, "annotations": {"example.com/owner": "shop"}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [container], "volumes": volumes},
    }


def deployment(name: str, replicas: int, template: dict[str, Any]) -> dict[str, Any]:
    labels = {"app": name}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": template["spec"]},
    }
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
