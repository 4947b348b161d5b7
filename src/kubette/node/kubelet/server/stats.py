"""A node's usage in the kubelet's two forms: /stats/summary, and /metrics/resource, which metrics-server reads."""

from __future__ import annotations

from collections.abc import Collection

from kubette.api import quantities
from kubette.api.objects import name_of, namespace_of, uid_of
from kubette.api.times import parse_time
from kubette.api.types import Pod
from kubette.api.usage import Usage, total
from kubette.node.kubelet.metrics import container_usage, node_usage
from kubette.node.kubelet.runtime import ContainerRuntime, statuses_of
from kubette.streaming.kubelet_api import ContainerStats, NodeStats, PodReference, PodStats, Summary

_CPU, _MEMORY = "cpu_usage_seconds_total", "memory_working_set_bytes"


def summary(node_name: str, pods: Collection[Pod], containers: ContainerRuntime, now: float) -> Summary:
    node, entries = NodeStats(node_name), []
    node.set_usage(node_usage(pods, containers, now))
    for pod in pods:
        if usages := container_usage(pod, containers):
            stats = [ContainerStats(name) for name in usages]
            for each in stats:
                each.set_usage(usages[each.name])
            entries.append(entry := PodStats(PodReference(name_of(pod), namespace_of(pod), uid_of(pod)), stats))
            entry.set_usage(total([usage for usage in usages.values() if usage], now))
    return Summary(node, entries)


class ResourceMetrics:
    """Of one node. Runtimes give rates, and Prometheus wants counters, so the rates are added up between scrapes."""

    def __init__(self) -> None:
        self._counters: dict[tuple[str, ...], tuple[float, float]] = {}  # the time, and the CPU seconds until then

    def render(self, pods: Collection[Pod], containers: ContainerRuntime, now: float) -> str:
        earlier, self._counters = self._counters, {}
        families: dict[str, list[str]] = {}

        def add(level: str, labels: str, usage: Usage, *key: str) -> None:
            at, seconds = earlier.get(key, (usage.at - usage.window, 0.0))
            seconds += usage.cpu / quantities.NANO * max(usage.at - at, 0)
            self._counters[key] = max(at, usage.at), seconds
            for name, value in ((_CPU, seconds), (_MEMORY, usage.memory)):
                families.setdefault(f"{level}_{name}", []).append(f"{labels} {value} {round(usage.at * 1000)}")

        add("node", "", node_usage(pods, containers, now)._replace(at=now))
        for pod in pods:
            usages = {name: usage for name, usage in container_usage(pod, containers).items() if usage}
            of_pod = f'namespace="{namespace_of(pod)}",pod="{name_of(pod)}"'
            if usages:
                add("pod", f"{{{of_pod}}}", total(list(usages.values()), now), uid_of(pod))
            for name, usage in usages.items():
                labels, status = f'{{container="{name}",{of_pod}}}', statuses_of(pod)[name]
                add("container", labels, usage, uid_of(pod), name, status.get("containerID", ""))
                if started := status["state"]["running"].get("startedAt"):
                    families.setdefault("container_start_time_seconds", []).append(f"{labels} {parse_time(started)}")
        lines = []
        for name, samples in sorted(families.items()):
            lines.append(f"# TYPE {name} {'counter' if name.endswith(_CPU) else 'gauge'}")
            lines += [name + sample for sample in samples]
        return "\n".join((*lines, ""))
