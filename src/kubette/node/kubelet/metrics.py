"""The resource usage of a node's containers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from kubette.api import quantities
from kubette.api.types import Pod
from kubette.api.usage import Usage, running_containers, total
from kubette.node.kubelet.runtime import ContainerRuntime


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
    return {name: containers.usage(pod, name) for name in running_containers(pod)}


def node_usage(pods: Iterable[Pod], containers: ContainerRuntime, now: float) -> Usage:
    """A node uses what its pods use."""
    return total([usage for pod in pods for usage in container_usage(pod, containers).values() if usage], now)
