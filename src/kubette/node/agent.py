"""The node agent. One serves every node of a cluster, or a standalone one serves its own."""

from __future__ import annotations

import functools
import pkgutil
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kubette.api.client import Client
from kubette.api.errors import InputError
from kubette.api.interfaces import ServiceResolver
from kubette.api.pods import is_ready
from kubette.api.streams import NodeStreams
from kubette.client.informer import Informers
from kubette.node.kubelet.leases import send_heartbeats
from kubette.node.kubelet.nodes import Nodes
from kubette.node.kubelet.pods import Pods
from kubette.node.kubelet.runtime import ContainerRuntime
from kubette.node.kubelet.streams import LocalStreams
from kubette.node.runtimes.cri import RuntimeContext
from kubette.node.runtimes.simulated.beside import SimulatedBesideReal
from kubette.node.runtimes.simulated.runtime import SimulatedRuntime
from kubette.node.runtimes.simulated.script import parse_rule, read_rules
from kubette.node.settings import NodeSettings
from kubette.tasks import Scope

if TYPE_CHECKING:
    from kubette.node.kubelet.server.api import KubeletApi
    from kubette.node.network.pod_network import PodNetwork

KUBELET_PORT = 10250


class Agent:
    def __init__(self, client: Client, scope: Scope, settings: NodeSettings) -> None:
        self._client, self._scope, self._settings = client, scope, settings
        informers = Informers(client, scope)
        self._sink = None
        if settings.metrics_sink:
            from kubette.node.shipping.usage import metrics_sink

            self._sink = metrics_sink(settings.metrics_sink)
        self.rules = read_rules(settings.rules_file) if settings.rules_file else []
        simulated = SimulatedRuntime(client, scope, settings, self.rules)
        self._containers: ContainerRuntime = simulated
        self.network: PodNetwork | None = None
        if settings.runtime.service:
            real, self.network = _real_runtime(client, scope, informers, settings)
            self._containers = SimulatedBesideReal(simulated, real)
        self._nodes = Nodes(client, scope, settings)
        self._pods = Pods(client, scope, settings, informers, self._nodes, self._containers)
        self.streams: NodeStreams = LocalStreams(
            scope, self._nodes, self._pods, self._containers, lambda: self.api.dial()
        )
        self.resolver: ServiceResolver = self._containers
        scope.spawn(self._start(), "starting the node agent")

    async def _start(self) -> None:
        await self._nodes.start()
        if self._settings.heartbeats:
            self._scope.spawn(send_heartbeats(self._client, self._scope, self._nodes), "node heartbeats")
        await self._pods.start()
        if self._sink:
            from kubette.node.shipping.usage import export_metrics

            work = export_metrics(self._sink, self._scope, self._settings, self._nodes, self._pods, self._containers)
            self._scope.spawn(work, "exporting metrics")

    @functools.cached_property
    def api(self) -> KubeletApi:
        from kubette.node.kubelet.server.api import KubeletApi

        parts = self.streams, self._nodes, self._pods, self._containers
        return KubeletApi(self._client, self._scope, self._settings.node_name, *parts)

    async def open_network(self, client_ca: str) -> None:
        """Lets programs enter the pod network, if there is one, and its pods call their kubelets.

        For a cluster's own agent, once the API server has its address. Raises `InputError`.
        """
        if self.network is None:
            return
        from kubette.node.kubelet.server.endpoint import serving_tls

        try:
            await self.network.open_entrance()
            listener = await self.network.listen_on_nodes(KUBELET_PORT)
        except OSError as error:
            raise InputError(f"this machine cannot run containers: {error}") from None
        await self.api.connections().accept_from(listener, serving_tls(client_ca)[1])

    def images_changed(self) -> None:
        """Containers that wait for an image look for it again at once."""
        if self._settings.runtime.service:
            self._pods.revisit(lambda pod: not is_ready(pod))

    def script(self, **keywords: Any) -> None:
        """Add a rule, which also applies to containers that already run. Raises `InputError`."""
        self.rules.append(rule := parse_rule(keywords))
        self._pods.revisit(rule.affects)


def _real_runtime(
    client: Client, scope: Scope, informers: Informers, settings: NodeSettings
) -> tuple[ContainerRuntime, PodNetwork | None]:
    from kubette.node.kubelet.kuberuntime.manager import RuntimeManager

    try:
        root = Path(settings.state_dir or tempfile.mkdtemp(prefix="kubette-node-")).resolve()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)  # Secrets and tokens are kept in it
    except OSError as error:
        raise InputError(f"cannot make the node's folder {error.filename}: {error.strerror}") from None
    temporary, standalone = not settings.state_dir, bool(settings.node_name)
    context = RuntimeContext(client, scope, informers, root, settings.api_url, temporary, standalone)
    try:
        service = pkgutil.resolve_name(settings.runtime.service)(context, settings.runtime)
    except InputError:
        if temporary:
            shutil.rmtree(root, ignore_errors=True)
        raise
    return RuntimeManager(service, context, settings), service.network if service.pod_network else None


def start_agent(client: Client, scope: Scope, settings: NodeSettings | None = None) -> Agent:
    """It stops with `scope`. Raises `InputError` for an unusable file or folder."""
    return Agent(client.named("kubelet"), scope, settings or NodeSettings())
