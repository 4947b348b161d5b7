"""`AsyncCluster`: what a test does to its cluster, beyond reading and writing objects."""

from __future__ import annotations

import builtins
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kubette.api.errors import InputError
from kubette.api.objects import Obj, deep_copy, name_of
from kubette.api.requests import AUTHENTICATED, MASTERS, User
from kubette.api.resources import NODES
from kubette.cluster.api import identities, operators, pod_logs, waiting
from kubette.cluster.api.bridge import LoopBridge
from kubette.cluster.api.devices import Devices, publish_classes, publish_slices
from kubette.cluster.api.objects import Client, Object, scope_of
from kubette.cluster.api.partition import Partition, Side
from kubette.cluster.api.request_log import RequestLog
from kubette.cluster.api.spawning import Spawner
from kubette.cluster.faults.injector import Fault
from kubette.cluster.faults.matching import Match
from kubette.cluster.faults.spec import fault_spec
from kubette.cluster.options import MAX_NODES
from kubette.cluster.snapshot import Snapshot
from kubette.cluster.wiring.first_objects import node_name, zone_of
from kubette.cluster.wiring.identity import COLLECTION as IDENTITY
from kubette.cluster.wiring.parts import Parts
from kubette.formats.files import FilePath
from kubette.node.agent import Agent
from kubette.node.kubelet.node_templates import simulated_node
from kubette.node.kubelet.nodes import FAILED_ANNOTATION
from kubette.server.kubelets.joined import COLLECTION as KUBELETS


class AsyncCluster(Client):
    """The type of `Cluster.aio`, and of the `sim` in an explored test. Use it from any event loop."""

    def __init__(
        self, bridge: LoopBridge, parts: Parts, request_log: RequestLog, spawner: Spawner | None = None
    ) -> None:
        super().__init__(bridge, parts.client, parts.scope, "kubette")
        self._parts, self._request_log, self._spawner = parts, request_log, spawner or Spawner(parts.scope)

    @property
    def now(self) -> float:
        """The cluster's time, in seconds since the epoch."""
        return self._scope.now()

    async def settle(self, *, timeout: float = 60) -> None:
        """Wait until the cluster has nothing left to do at this moment. Raises `NotSettled`, naming what is busy."""
        await self._bridge.run(self._spawner.checked(self._scope.settle(self._real_seconds(timeout))))

    async def advance(self, seconds: float, *, timeout: float = 60) -> None:
        """Move the clock on, settling before, after and between the timers on the way."""
        if not 0 <= seconds < math.inf:
            raise InputError(f"the clock moves only forward, by a finite time: cannot advance by {seconds}")
        await self._bridge.run(self._spawner.checked(self._scope.advance(seconds, self._real_seconds(timeout))))

    async def wait(
        self,
        kind: str,
        name: str,
        until: str | Callable[[Object], object] | None = None,
        *,
        namespace: str = "default",
        timeout: float = 30,
    ) -> Object:
        """Wait until the object exists and `until` holds, and return it.

        `until` is a function of the object, a condition such as "Available", a phase such as "Succeeded",
        or "deleted". Raises `TimeoutError`, with what it saw last.
        """
        resource = await self._bridge.run(self._resource(kind))
        condition = waiting.Condition(resource, (scope_of(resource, namespace), name), until)
        states = self._bridge.call(lambda: waiting.ObjectStates(self._parts, self._spawner, condition, timeout))
        try:
            while not any(map(condition.is_met_by, await self._bridge.run(self._spawner.checked(states.next())))):
                pass
        finally:
            if not self._bridge.loop.is_closed():
                self._bridge.call(states.close)
        return condition.last

    async def logs(
        self, kind: str, name: str, *, namespace: str = "default", container: str | None = None, previous: bool = False
    ) -> str:
        """The log of a pod, or of a workload's latest pod, without its last newline."""

        async def read() -> str:
            resource = await self._resource(kind)
            pod = await pod_logs.pod_of(self._client, resource, namespace, name)
            return await pod_logs.read(self._parts.streams, pod, container, previous=previous)

        return await self._bridge.run(read())

    async def forward(self, kind: str, name: str, port: int | str, *, namespace: str = "default") -> str:
        """A local "HOST:PORT" that leads to this port of a Service, a pod or a workload, until the cluster stops."""
        from kubette.cluster.api.forwarding import forward

        self._agent()
        resource = await self._bridge.run(self._resource(kind))
        return await self._bridge.run(forward(self._parts, resource, scope_of(resource, namespace), name, port))

    async def load_image(self, path: FilePath) -> builtins.list[str]:
        """Add the images of an OCI or `docker save` archive to the user's image store. Returns their names."""
        from kubette.node.images.service import Images

        async def load() -> builtins.list[str]:
            async with Images() as images:
                names = [image.name for image in await images.load(path)]
            if agent := self._parts.agent:
                agent.images_changed()
            return names

        return await self._bridge.run(load())

    async def add_nodes(
        self,
        count: int = 1,
        *,
        cpu: str | float = "32",
        memory: str | int = "128Gi",
        pods: int = 110,
        zone: str | None = None,
        labels: Mapping[str, str] | None = None,
        taints: Sequence[str] | None = None,
        resources: Mapping[str, str | int] | None = None,
        devices: Devices | None = None,
    ) -> builtins.list[str]:
        """Add Ready nodes, and return their names.

        A taint reads "key=value:NoSchedule". `devices={"gpu.example.com": 8}` publishes that many devices on each
        node, and a DeviceClass with the driver's name.
        """
        template = {"cpu": cpu, "memory": memory, "pods": pods, "labels": labels, "taints": taints}
        adding = _add_nodes(self._parts, count, zone, {**template, "resources": resources}, devices or {})
        return await self._bridge.run(adding)

    async def fail_node(self, name: str) -> None:
        """The node stops answering. Its pods are evicted when their tolerations run out, by default in 300 s."""
        self._agent()
        await self._bridge.run(_set_failed(self._parts, name, failed=True))

    async def recover_node(self, name: str) -> None:
        """A failed node answers again."""
        await self._bridge.run(_set_failed(self._parts, name, failed=False))

    def partition(self, one: Side, other: Side, *, namespace: str | None = None) -> Partition:
        """Drop all traffic between two sides, until `heal()` or the end of a `with` block.

        A side is a label selector of pods, in every namespace unless one is given, or a node's name, or a list of
        nodes' names.
        """
        if (network := self._agent().network) is None:
            raise InputError('a partition needs the pod network of runtime="container"')

        def cut() -> Partition:
            nodes = {name_of(node) for node in self._parts.store.cache.list("nodes")}
            return Partition(self._bridge, network, (one, other), namespace or "", nodes)

        return self._bridge.call(cut)

    def script(self, /, **rule: Any) -> None:
        """Say how simulated containers behave from now on, such as `image="etl:*", seconds=90, logs="done"`."""
        self._bridge.call(lambda: self._agent().script(**rule))
        self._parts.scripts.append(rule)

    def inject(self, /, **rule: Any) -> Fault:
        """Make matching requests go wrong, such as `status=409, verb="patch", resource="widgets", times=2`."""
        spec = fault_spec(rule)
        return Fault(self._bridge, self._bridge.call(lambda: self._parts.allow_faults().add(spec)))

    def requests(
        self,
        *,
        verb: str | None = None,
        resource: str | None = None,
        namespace: str | None = None,
        name: str | None = None,
        user: str | None = None,
    ) -> builtins.list[Object]:
        """The requests that code other than the cluster's own has made, oldest first."""
        match = Match(user=user, verb=verb, resource=resource, namespace=namespace, name=name)
        return deep_copy(self._bridge.call(lambda: self._request_log.entries(match)))

    def map_service(self, service: str, address: str) -> None:
        """Send webhook and API calls for "NAMESPACE/NAME" or "NAMESPACE/NAME:PORT" to "HOST:PORT"."""
        self._parts.services.add(service, address)

    async def snapshot(self) -> Snapshot:
        """Settle, and capture the objects, the clock and the scripts, for `Cluster(snapshot=...)`."""

        async def capture() -> Snapshot:
            await self._scope.settle()
            store = self._parts.store
            objects = {name: items for name, items in store.snapshot().items() if name not in (IDENTITY, KUBELETS)}
            return Snapshot(objects, self.now, store.cache.revision, tuple(self._parts.scripts))

        return await self._bridge.run(capture())

    def client(self, *, user: str = "controller", groups: Sequence[str] | None = None) -> Client:
        """A client for code under test: faults hit it, and its requests are recorded.

        It may do anything, unless it is given `groups`: then RBAC decides.
        """
        identity = User(user, (*((MASTERS,) if groups is None else groups), AUTHENTICATED))
        return Client(self._bridge, self._parts.registry.client(identity, user), self._scope, user)

    async def kubeconfig_for(
        self,
        *,
        user: str | None = None,
        groups: Sequence[str] = (),
        service_account: str | None = None,
        namespace: str = "default",
    ) -> Path:
        """A kubeconfig for a user, or for a ServiceAccount that exists, as "NAME" or "NAMESPACE/NAME". RBAC applies."""
        writing = identities.kubeconfig_for(self._parts, self._url(), user, groups, service_account, namespace)
        return await self._bridge.run(writing)

    def spawn(self, controller: Callable[..., object], *arguments: object) -> None:
        """Run `controller(*arguments)` on the cluster's loop until the cluster stops.

        If it raises, so does the next `settle`, `advance` or `wait`. In a simulated test it may be a plain function,
        which gets a thread. The race finder crashes it and calls it again.
        """
        self._bridge.call(lambda: self._spawner.spawn(controller, arguments))

    def run_operator(
        self,
        operator: FilePath,
        *,
        service_account: str | None = None,
        namespace: str | None = None,
        peering: str | None = None,
        priority: int | None = None,
    ) -> None:
        """Run a kopf operator, from a file or a module's name, as `kopf run` would, until the cluster stops.

        It watches every namespace unless it is given one. With a `service_account`, "NAME" or "NAMESPACE/NAME", RBAC
        decides what it and its handlers' clients may do.
        """
        source, account = operators.source_of(operator), None
        if service_account is not None:
            account = self._bridge.call(lambda: identities.account_named(self._parts, service_account, namespace))
        self._start_operator(operators.Operator(source, namespace, peering, priority), account)

    def _start_operator(self, operator: operators.Operator, account: Obj | None) -> None:
        kubeconfig = self._bridge.block(operators.kubeconfig_of(self._parts, account))
        process = operators.OperatorProcess(operator, kubeconfig)
        self._parts.before_stop(process.kill)
        self.spawn(process.supervise)

    def _url(self) -> str:
        return self._parts.url()

    def _real_seconds(self, timeout: float) -> float | None:
        return timeout

    async def _rest(self) -> None:
        await self._parts.rest()

    def _agent(self) -> Agent:
        if self._parts.agent is None:
            raise InputError('this needs the node agent, and the cluster was started with disable="node"')
        return self._parts.agent


async def _add_nodes(
    parts: Parts, count: int, zone: str | None, template: Mapping[str, Any], devices: Devices
) -> list[str]:
    """New nodes take the first free numbers. Unless a zone is given, they are spread over the zones."""
    if not 0 <= count <= MAX_NODES:
        raise InputError(f"the number of nodes must be from 0 to {MAX_NODES}, not {count}")
    await publish_classes(parts.client, devices)
    free = (number for number in itertools.count(1) if not parts.store.cache.get("nodes", "", node_name(number)))
    names = []
    for number in itertools.islice(free, count):
        names.append(name := node_name(number))
        node = simulated_node(name, now=parts.scope.now(), zone=zone or zone_of(number), **template)
        await publish_slices(parts.client, devices, await parts.client.create(NODES, node))
        # Admission taints a new node as not ready, and the controller that lifts that may be switched off.
        await parts.client.patch(NODES, "", name, {"spec": {"taints": node["spec"].get("taints")}})
    return names


async def _set_failed(parts: Parts, name: str, *, failed: bool) -> None:
    """Through the cluster's own client, which no injected fault hits. The agent does the rest."""
    annotations = {FAILED_ANNOTATION: "true" if failed else None}
    await parts.client.patch(NODES, "", name, {"metadata": {"annotations": annotations}})
    await parts.rest()
