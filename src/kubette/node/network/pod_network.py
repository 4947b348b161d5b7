"""The pod network as a runtime sees it. It owns the hub, and starts all that acts there."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import socket
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

from kubette.api.errors import ApiError
from kubette.api.objects import Key, Obj, labels_of, namespace_of, revision_of, uid_of
from kubette.api.pods import is_sidecar, node_name_of
from kubette.api.resources import ENDPOINT_SLICES, NAMESPACES, NETWORK_POLICIES, NODES, PODS, SERVICES
from kubette.api.streams import Pipe
from kubette.api.types import Pod
from kubette.client.workqueue import WorkQueue
from kubette.formats.urls import is_loopback
from kubette.node.network import expressions as nft
from kubette.node.network import name_server
from kubette.node.network.balancing import ANY_NODE, Balancer, Frontend, Pool
from kubette.node.network.destinations import Destinations
from kubette.node.network.egress import Egress
from kubette.node.network.endpoints import Target
from kubette.node.network.entrance import Entrance
from kubette.node.network.hub import (
    CLUSTER_DNS,
    GATEWAY,
    HOST,
    OUTSIDE,
    Hub,
    Link,
    NetworkNamespace,
    NewNamespace,
    bound_socket,
    dial,
)
from kubette.node.network.listeners import Listener, Listeners
from kubette.node.network.members import Member, Members, Selection
from kubette.node.network.nftables import FILTER, FORWARD, Hook
from kubette.node.network.nodes import NodeNetwork, address_of, is_routable
from kubette.node.network.partitions import Partitions
from kubette.node.network.policy import Policies
from kubette.node.network.proxy import ServiceProxy
from kubette.node.network.records import HOST_NAME, Records
from kubette.node.network.stand_ins import StandIns
from kubette.node.runtimes import ContainerSettings
from kubette.node.runtimes.cri import LOOPBACK, RuntimeContext
from kubette.telemetry.logs import Logger

log = Logger("network")


class PodNetwork:
    cluster_dns, node_dns = CLUSTER_DNS, OUTSIDE

    def __init__(self, context: RuntimeContext, settings: ContainerSettings, new_namespace: NewNamespace) -> None:
        """It starts in the background. The methods that need it wait, and raise OSError if it could not start."""
        self._context, self._scope, self._informers = context, context.scope, context.informers
        self._settings, self._new_namespace = settings, new_namespace
        self._stack = contextlib.ExitStack()
        self._pods: dict[str, tuple[Link, Member]] = {}  # by UID
        self._sides: dict[Hashable, tuple[Callable[[], bool], ...]] = {}  # of each partition
        self._commits: WorkQueue[None] = WorkQueue(self._scope, "pod network", self._commit, workers=1)
        self._started, self._failure = self._scope.signal(), ""
        self._scope.spawn(self._start(), "starting the pod network")

    async def _start(self) -> None:
        try:
            await self._connect_outside()
            self._start_rules()
            await self._start_servers()
            for resource in (NODES, NAMESPACES, NETWORK_POLICIES, SERVICES, ENDPOINT_SLICES):
                await self._informers[resource].synced()
            self._hub.table.commit()
        except OSError as error:
            self._failure = f"the pod network could not start: {error.strerror or error}"
            log.error("Failed to start the pod network", error)
        self._started.set()
        if not self._failure and not self._context.standalone:
            await self._publish_dns()

    async def _namespace(self) -> NetworkNamespace:
        return self._stack.enter_context(contextlib.closing(await self._new_namespace()))

    async def _connect_outside(self) -> None:
        hub = self._hub = await Hub.open(await self._namespace(), self._stack)
        self._outside = await self._namespace()
        link = await hub.connect(self._outside, OUTSIDE)
        hub.route_all_else(link)
        # The outside namespace has an answer only for TCP, and for what is addressed to itself.
        leaves = nft.equals(nft.OUTPUT_LINK, link.number) + nft.differs(nft.DESTINATION, OUTSIDE)
        not_tcp = nft.differs(nft.PROTOCOL, socket.IPPROTO_TCP)
        hub.table.add_base_chain("only-tcp-leaves", Hook(FORWARD, FILTER + 2), leaves + not_tcp + nft.REJECT)

    def _start_rules(self) -> None:
        scope, informers, hub = self._scope, self._informers, self._hub
        commit_soon = functools.partial(self._commits.add, None)
        self._balancer, self._members = Balancer(hub), Members(informers, hub.table, commit_soon)
        self._policies = Policies(scope, informers, hub.table, self._members)
        self._partitions = Partitions(hub.table, self._members)
        self._nodes = NodeNetwork(
            informers, hub, self._balancer, self._members, self._partitions, self._new_namespace, commit_soon
        )
        self._stack.callback(self._nodes.close)
        self._balancer.set_node(GATEWAY, present=True)  # for the machine's connections to node ports
        self._add_dns_rules()
        proxy = ServiceProxy(scope, informers, hub, self._balancer, self._nodes.local_ports)
        self._stand_ins = StandIns(scope, informers, proxy, self._dial_from_outside)
        informers[PODS].subscribe(self._pod_changed)
        self._commits.start()

    def _add_dns_rules(self) -> None:
        """It works with or without its Service, and policies see it as the pod that they would find elsewhere."""
        port, pools = name_server.PORT, dict[Hashable, Pool]()
        for protocol in ("UDP", "TCP"):
            pools[protocol] = Pool([(GATEWAY, port)], [Frontend(CLUSTER_DNS, protocol, port)])
        self._balancer.set_pools("dns", pools)
        self._members.put(Member(GATEWAY, "", name_server.NAMESPACE, name_server.LABELS))
        self._policies.name_ports(GATEWAY, [{**each, "containerPort": port} for each in name_server.PORTS])

    async def _start_servers(self) -> None:
        context, stack = self._context, self._stack
        names = name_server.NameServer(self._scope, Records(self._informers), forwards=not self._settings.no_egress)
        await names.listen(self._hub.namespace, GATEWAY, stack, in_cluster=True)
        await names.listen(self._outside, OUTSIDE, stack, in_cluster=False)
        destinations = Destinations(self._informers, self._settings, context.api_url)
        await Egress(self._scope, destinations.route).start(self._outside, stack)
        stack.callback(Listeners(context, self._dial_for_listener).close)

    async def _publish_dns(self) -> None:
        service, endpoint_slice = name_server.service_objects()
        try:
            if not self._informers[SERVICES].get(name_server.NAMESPACE, "kube-dns"):
                await self._context.client.create(SERVICES, service)
                await self._context.client.create(ENDPOINT_SLICES, endpoint_slice)
        except ApiError as error:
            log.error("Failed to create the kube-dns Service", error)

    async def _commit(self, _: None) -> None:
        self._hub.table.commit()

    async def started(self) -> Hub:
        await self._started.wait()
        if self._failure:
            raise OSError(self._failure)
        return self._hub

    # Pods

    async def attach(self, pod: Obj, address: str, namespace: NetworkNamespace) -> None:
        """Connects the pod's empty namespace. Its policies and host ports hold once this returns. Raises OSError."""
        hub, uid, node = await self.started(), uid_of(pod), node_name_of(pod)
        link = await hub.connect(namespace, address, hub.group_of(node))
        latest = self._informers[PODS].get(namespace_of(pod), pod["metadata"]["name"])
        if latest and uid_of(latest) == uid and revision_of(latest) > revision_of(pod):
            pod = latest
        member = Member(address, node, namespace_of(pod), labels_of(pod))
        self._pods[uid] = link, member
        node_address, ports = address_of(self._informers[NODES].get("", node)), _ports_of(pod)
        self._members.put(member)
        self._policies.add_pod(member.namespace, address, node_address)
        self._policies.name_ports(address, ports)
        self._balancer.set_client(address, present=True)
        try:
            self._set_host_ports(uid, node, _host_ports(ports, address, node_address))
        except OSError:
            self.detach(uid)
            raise

    def detach(self, uid: str) -> None:
        """Before the pod's namespace is closed. The pod need not be attached."""
        if uid not in self._pods:
            return
        link, member = self._pods.pop(uid)
        self._hub.disconnect(link)
        self._members.remove(link.address)
        self._policies.remove_pod(member.namespace, link.address)
        self._policies.name_ports(link.address, ())
        self._balancer.set_client(link.address, present=False)
        self._set_host_ports(uid, member.node, {})

    def _set_host_ports(self, uid: str, node: str, ports: Mapping[Frontend, Target]) -> None:
        """Commits the hub's table."""
        public = {frontend: target for frontend, target in ports.items() if frontend.address != LOOPBACK}
        self._balancer.set_pools(uid, {frontend: Pool([target], [frontend]) for frontend, target in public.items()})
        self._nodes.local_ports.set_host_ports(uid, node, ports)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and (uid := uid_of(new)) in self._pods and labels_of(old) != labels_of(new):
            link, member = self._pods[uid]
            self._pods[uid] = link, (member := replace(member, labels=labels_of(new)))
            self._members.put(member)
            self._commits.add(None)

    async def node_namespace(self, node: str, address: str) -> NetworkNamespace:
        """For the node's pods with hostNetwork. It lasts as long as the node. Raises OSError."""
        await self.started()
        return await self._nodes.namespace(node, address)

    async def listen_on_nodes(self, port: int) -> socket.socket:
        """A bound socket for the TCP connections to this port of every node's address. Raises OSError."""
        hub, frontend = await self.started(), Frontend(ANY_NODE, "TCP", port)
        self._balancer.set_pools(frontend, {frontend: Pool([(GATEWAY, port)], [frontend])})
        self._nodes.local_ports.set_node_ports(frontend, [frontend])
        return await bound_socket(hub.namespace, socket.SOCK_STREAM, GATEWAY, port)

    async def dial(self, host: str, port: int) -> socket.socket:
        """As a kubelet would, for probes and hooks: no policy applies. Raises OSError."""
        hub = await self.started()
        return await dial(hub.namespace, await self._address_of(host), port)

    async def _address_of(self, host: str) -> str:
        """A kubelet looks a name up as its node would, and not in the cluster's DNS."""
        if is_routable(host):
            return host
        if is_loopback(host):
            return LOOPBACK  # the hub's, where nothing listens
        if host == HOST_NAME:
            return HOST
        if self._settings.no_egress:
            raise OSError(f"lookup {host}: no such host")
        return await asyncio.to_thread(socket.gethostbyname, host)

    # From the machine

    async def _dial_from_outside(self, address: str, port: int) -> Pipe:
        return await asyncio.open_connection(sock=await dial(self._outside, address, port))

    async def _dial_for_listener(self, key: Key, listener: Listener) -> Pipe:
        return await self._dial_from_outside(
            GATEWAY if listener.address == LOOPBACK else listener.address, listener.port
        )

    def resolve(self, namespace: str, name: str, port: int) -> Target | None:
        """As `ServiceResolver`. The API server's calls come from outside, so they meet policies and partitions."""
        return self._stand_ins.resolve((namespace, name), port) if self._started.is_set and not self._failure else None

    async def open_entrance(self) -> None:
        """For `kubette enter`, once the API server has its address. Raises OSError."""
        Entrance(self._scope, await self.started(), self._balancer, self._context.api_url())

    # Faults, once it has started

    def partition(self, key: Hashable, one: Selection, other: Selection) -> None:
        """In force once this returns, and until `heal`."""
        self._partitions.cut(key, one, other)
        self._sides[key] = self._members.observe(one), self._members.observe(other)
        self._hub.table.commit()

    def heal(self, key: Hashable) -> tuple[bool, ...]:
        """Whether each side has had a member."""
        if key not in self._sides:
            return True, True
        held = tuple(has_had_members() for has_had_members in self._sides.pop(key))
        self._partitions.heal(key)
        self._hub.table.commit()
        return held

    def close(self) -> None:
        self._pods.clear()
        self._stack.close()


def _ports_of(pod: Obj) -> list[Obj]:
    containers = *pod["spec"]["containers"], *filter(is_sidecar, pod["spec"].get("initContainers", ()))
    return [port for container in containers for port in container.get("ports", ())]


def _host_ports(ports: list[Obj], address: str, node_address: str) -> dict[Frontend, Target]:
    """A port with no hostIP is open on the node's address and on its loopback."""
    found = {}
    for port in ports:
        given = port.get("hostIP") or "0.0.0.0"
        for own in filter(None, (node_address, LOOPBACK)):
            if port.get("hostPort") and given in ("0.0.0.0", own):
                found[Frontend(own, port.get("protocol", "TCP"), port["hostPort"])] = address, port["containerPort"]
    return found
