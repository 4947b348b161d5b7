"""The least replicas that HorizontalPodAutoscalers and KEDA's ScaledObjects keep."""

from __future__ import annotations

from typing import NamedTuple

from kubette.api.objects import Obj


class Autoscaler(NamedTuple):
    label: str
    target: tuple[str, str, str]  # namespace, kind and name
    minimum: int


def autoscaler_in(obj: Obj, namespace: str = "default") -> Autoscaler | None:
    """From an object as it was written, in any version."""
    header = obj["apiVersion"].partition("/")[0], obj["kind"]
    if header not in (("autoscaling", "HorizontalPodAutoscaler"), ("keda.sh", "ScaledObject")):
        return None
    try:
        spec, namespace = obj["spec"], obj["metadata"].get("namespace") or namespace
        target = namespace, spec["scaleTargetRef"].get("kind", "Deployment"), spec["scaleTargetRef"]["name"]
        minimum = spec.get("minReplicas") or spec.get("minReplicaCount", 0)
        return Autoscaler(f"{obj['kind']} {namespace}/{obj['metadata']['name']}", target, int(minimum))
    except (AttributeError, KeyError, TypeError, ValueError):  # it scales nothing that could be found
        return None
