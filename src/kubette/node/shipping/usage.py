"""Sends usage samples to a monitoring sink. Each carries the configured cluster name and location."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kubette.api import quantities
from kubette.api.objects import Obj, name_of, namespace_of
from kubette.api.times import parse_time, timestamp
from kubette.api.usage import Usage
from kubette.node.kubelet.metrics import container_usage
from kubette.node.kubelet.nodes import Nodes
from kubette.node.kubelet.pods import Pods
from kubette.node.kubelet.runtime import ContainerRuntime
from kubette.node.settings import NodeSettings
from kubette.node.shipping.sinks import Rejected, Sink, SinkError, open_sink, otlp_attributes
from kubette.tasks import Scope
from kubette.telemetry.logs import Logger

FORMAT_VERSION = 1
EXPORT_SECONDS = 60
_ATTRIBUTES = {
    "cluster_name": "cluster_name",
    "cluster_location": "cluster_location",
    "node": "k8s.node.name",
    "namespace": "k8s.namespace.name",
    "pod": "k8s.pod.name",
    "container": "k8s.container.name",
}

log = Logger("metrics")


def metrics_sink(target: str) -> Sink:
    return open_sink(target, "metrics", _as_otlp)


async def export_metrics(
    sink: Sink, scope: Scope, settings: NodeSettings, nodes: Nodes, pods: Pods, containers: ContainerRuntime
) -> None:
    def samples(now: float) -> Iterator[Obj]:
        cluster = {"cluster_name": settings.cluster_name, "cluster_location": settings.cluster_location}
        for node in filter(nodes.is_up, nodes.names()):
            common = {"version": FORMAT_VERSION, "time": timestamp(now), **cluster, "node": node}
            on_node = []
            for pod in pods.on_node[node]:
                for name, usage in container_usage(pod, containers).items():
                    if usage:
                        on_node.append(usage)
                        subject = {"namespace": namespace_of(pod), "pod": name_of(pod), "container": name}
                        yield common | subject | _amounts([usage])
            yield common | _amounts(on_node)

    try:
        while True:
            await scope.sleep(EXPORT_SECONDS, "periodic")
            for batch in sink.batches(found) if (found := list(samples(scope.now()))) else ():
                try:
                    await sink.send(batch)
                except (SinkError, Rejected) as error:  # the next samples take their place
                    log.error("Usage samples were not exported", error)
                    await scope.sleep(error.retry_after if isinstance(error, SinkError) else 0)
    finally:
        await sink.close()


def _amounts(usages: list[Usage]) -> dict[str, float]:
    cores = sum(usage.cpu for usage in usages) / quantities.NANO
    return {"cpu_cores": cores, "memory_bytes": sum(usage.memory for usage in usages)}


def _as_otlp(samples: Sequence[Obj]) -> Obj:
    return {"resourceMetrics": [_resource_metrics(sample) for sample in samples]}


def _resource_metrics(sample: Obj) -> Obj:
    subject = "container" if "container" in sample else "k8s.node"
    time = {"timeUnixNano": str(int(parse_time(sample["time"])) * quantities.NANO)}
    gauges = (
        ("cpu.usage", "{cpu}", {"asDouble": sample["cpu_cores"]}),
        ("memory.working_set", "By", {"asInt": str(sample["memory_bytes"])}),
    )
    metrics = [
        {"name": f"{subject}.{name}", "unit": unit, "gauge": {"dataPoints": [{**time, **value}]}}
        for name, unit, value in gauges
    ]
    attributes = otlp_attributes({name: sample[key] for key, name in _ATTRIBUTES.items() if key in sample})
    return {
        "resource": {"attributes": attributes},
        "scopeMetrics": [{"scope": {"name": "kubette"}, "metrics": metrics}],
    }
