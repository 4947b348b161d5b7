"""Resource usage as the objects of metrics.k8s.io."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from kubette.api import quantities
from kubette.api.objects import Obj, dig
from kubette.api.times import timestamp
from kubette.api.types import Node, Pod
from kubette.node.kubelet.runtime import ContainerRuntime, Usage, statuses_of

API_VERSION = "metrics.k8s.io/v1beta1"
RESOLUTION_SECONDS = 15


class Sample(NamedTuple):
    at: float
    cpu_seconds: float  # since the container started
    memory: int


def usage_between(earlier: Sample | None, latest: Sample) -> Usage | None:
    """None unless two samples of one counter give a rate."""
    if earlier is None or latest.at <= earlier.at or latest.cpu_seconds < earlier.cpu_seconds:
        return None
    window = latest.at - earlier.at
    cores = (latest.cpu_seconds - earlier.cpu_seconds) / window
    return Usage(round(cores * quantities.NANO), latest.memory, latest.at, window)


def container_usage(pod: Pod, containers: ContainerRuntime) -> dict[str, Usage | None]:
    """Of each running container."""
    running = (name for name, status in statuses_of(pod).items() if dig(status, "state", "running") is not None)
    return {name: containers.usage(pod, name) for name in running}


def pod_metrics(pod: Pod, containers: ContainerRuntime, now: float) -> Obj | None:
    """None until every running container has a rate, since a part would pass for the whole."""
    usages = container_usage(pod, containers)
    known = {name: usage for name, usage in usages.items() if usage}
    if not known or len(known) < len(usages):
        return None
    entries = [{"name": name, "usage": _amounts([usage])} for name, usage in known.items()]
    return _header("PodMetrics", pod, list(known.values()), now) | {"containers": entries}


def node_metrics(node: Node, pods: Iterable[Pod], containers: ContainerRuntime, now: float) -> Obj:
    """A node uses what its pods use."""
    usages = [usage for pod in pods for usage in container_usage(pod, containers).values() if usage]
    return _header("NodeMetrics", node, usages, now) | {"usage": _amounts(usages)}


def _header(kind: str, subject: Obj, usages: list[Usage], now: float) -> dict[str, Any]:
    metadata = {key: subject["metadata"][key] for key in ("name", "namespace", "labels") if key in subject["metadata"]}
    oldest = min(usages, key=lambda usage: usage.at, default=Usage(0, 0, now, RESOLUTION_SECONDS))
    return {
        "kind": kind,
        "apiVersion": API_VERSION,
        "metadata": metadata | {"creationTimestamp": timestamp(now)},
        "timestamp": timestamp(oldest.at),
        "window": f"{round(oldest.window, 3):g}s",
    }


def _amounts(usages: list[Usage]) -> Obj:
    memory = sum(usage.memory for usage in usages) * quantities.NANO
    return {"cpu": quantities.render(sum(usage.cpu for usage in usages)), "memory": quantities.render(memory, "binary")}
