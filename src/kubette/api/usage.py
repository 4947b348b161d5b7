"""Resource usage, and the objects of metrics.k8s.io that report it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kubette.api import quantities
from kubette.api.objects import EMPTY, Obj, dig
from kubette.api.times import timestamp
from kubette.api.types import Node, Pod

API_VERSION = "metrics.k8s.io/v1beta1"
RESOLUTION_SECONDS = 15


class Usage(NamedTuple):
    cpu: int  # billionths of a core
    memory: int  # bytes
    at: float
    window: float


def total(usages: Sequence[Usage], now: float) -> Usage:
    """It is as old as the oldest."""
    oldest = min(usages, key=lambda usage: usage.at, default=Usage(0, 0, now, RESOLUTION_SECONDS))
    return oldest._replace(cpu=sum(usage.cpu for usage in usages), memory=sum(usage.memory for usage in usages))


def running_containers(pod: Pod) -> list[str]:
    status: Obj = pod.get("status") or EMPTY
    lists = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
    return [each["name"] for key in lists for each in status.get(key, ()) if dig(each, "state", "running") is not None]


def pod_metrics(pod: Pod, usages: Mapping[str, Usage | None], now: float) -> Obj | None:
    """None until every running container has a rate, since a part would pass for the whole."""
    running = running_containers(pod)
    known = {name: usage for name in running if (usage := usages.get(name))}
    if not known or len(known) < len(running):
        return None
    entries = [{"name": name, "usage": _amounts(usage)} for name, usage in known.items()]
    return _header("PodMetrics", pod, total(list(known.values()), now), now) | {"containers": entries}


def node_metrics(node: Node, usage: Usage, now: float) -> Obj:
    return _header("NodeMetrics", node, usage, now) | {"usage": _amounts(usage)}


def _header(kind: str, subject: Obj, usage: Usage, now: float) -> dict[str, Any]:
    metadata = {key: subject["metadata"][key] for key in ("name", "namespace", "labels") if key in subject["metadata"]}
    return {
        "kind": kind,
        "apiVersion": API_VERSION,
        "metadata": metadata | {"creationTimestamp": timestamp(now)},
        "timestamp": timestamp(usage.at),
        "window": f"{round(usage.window, 3):g}s",
    }


def _amounts(usage: Usage) -> Obj:
    return {"cpu": quantities.render(usage.cpu), "memory": quantities.render(usage.memory * quantities.NANO, "binary")}
