"""The node agent. One serves every node of a cluster, or a standalone one serves its own."""

from __future__ import annotations

from typing import Any

from kubette.api.client import Client
from kubette.api.errors import InputError
from kubette.api.ports import ServiceResolver
from kubette.api.streams import NodeStreams
from kubette.client.informer import Informers
from kubette.node.cri import ContainerRuntime
from kubette.node.heartbeats import send_heartbeats
from kubette.node.nodes import Nodes
from kubette.node.pods import Pods
from kubette.node.settings import NodeSettings
from kubette.node.simulated.runtime import SimulatedRuntime
from kubette.node.simulated.script import parse_rule
from kubette.node.streams import LocalStreams
from kubette.runtime import Runtime


class Agent:
    def __init__(self, client: Client, runtime: Runtime, settings: NodeSettings) -> None:
        self._client, self._runtime, self._settings = client, runtime, settings
        informers = Informers(client, runtime)
        self._sink = None
        if settings.metrics_sink:
            from kubette.node.export import metrics_sink

            self._sink = metrics_sink(settings.metrics_sink)
        self._containers: ContainerRuntime
        if settings.runtime == "process":
            from kubette.node.process.runtime import ProcessRuntime

            self._containers = ProcessRuntime(client, runtime, settings, informers)
        else:
            self._containers = SimulatedRuntime(client, runtime, settings)
        self._nodes = Nodes(client, runtime, settings)
        self._pods = Pods(client, runtime, settings, informers, self._nodes, self._containers)
        self.streams: NodeStreams = LocalStreams(runtime, self._nodes, self._pods, self._containers)
        self.resolver: ServiceResolver = self._containers
        runtime.spawn(self._start(), "starting the node agent")

    async def _start(self) -> None:
        await self._nodes.start()
        if self._settings.heartbeats:
            self._runtime.spawn(send_heartbeats(self._client, self._runtime, self._nodes), "node heartbeats")
        await self._pods.start()
        if self._sink:
            from kubette.node.export import export_metrics

            work = export_metrics(self._sink, self._runtime, self._settings, self._nodes, self._pods, self._containers)
            self._runtime.spawn(work, "exporting metrics")

    def script(self, **keywords: Any) -> None:
        """Add a rule, which also applies to containers that already run. Raises `InputError`."""
        if not isinstance(self._containers, SimulatedRuntime):
            raise InputError("scripts need the simulated runtime, but the runtime is process")
        self._containers.rules.append(rule := parse_rule(keywords))
        self._pods.revisit(rule.affects)


def start_agent(client: Client, runtime: Runtime, settings: NodeSettings | None = None) -> Agent:
    """It stops with `runtime`. Raises `InputError` for an unusable file or folder."""
    return Agent(client.named("kubelet"), runtime, settings or NodeSettings())
