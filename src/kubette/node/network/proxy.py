"""kube-proxy's job: turns each Service and its EndpointSlices into pools of endpoints."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from ipaddress import IPv4Address

from kubette.api.objects import EMPTY, Key, dig, key_of, labels_of, name_of
from kubette.api.pods import ZONE_LABEL
from kubette.api.resources import ENDPOINT_SLICES, NODES, SERVICES
from kubette.api.types import EndpointSlice, Node, Service, ServicePort
from kubette.client.informer import Informers
from kubette.client.workqueue import WorkQueue
from kubette.node.network.balancing import ANY_NODE, Balancer, Frontend, Pool
from kubette.node.network.endpoints import (
    API_SERVICE,
    Endpoint,
    Target,
    canonical,
    cluster_ip_of,
    endpoints_of,
    hinted,
    is_ipv4,
    on_node,
    service_key,
    tcp_port_of,
    usable,
)
from kubette.node.network.hub import API_SERVER, NO_NODE, OUTSIDE, Hub
from kubette.node.network.local_ports import LocalPorts
from kubette.node.network.nodes import address_of
from kubette.node.network.policy import address_ranges
from kubette.node.runtimes.cri import LOOPBACK
from kubette.tasks import Scope

OTHER_PROXY_LABEL = "service.kubernetes.io/service-proxy-name"
DEFAULT_AFFINITY_SECONDS = 10800


class ServiceProxy:
    def __init__(self, scope: Scope, informers: Informers, hub: Hub, balancer: Balancer, local: LocalPorts) -> None:
        self._hub, self._balancer, self._local = hub, balancer, local
        self._services, self._nodes = informers[SERVICES], informers[NODES]
        self._slices = informers[ENDPOINT_SLICES].index(service_key)
        self._by_node: dict[Key, None] = {}  # Services whose endpoints depend on the client's node
        self._queue: WorkQueue[Key] = WorkQueue(scope, "service proxy", self._sync, workers=1)
        self._services.subscribe(lambda old, new: self._queue.add(key_of(new or old or EMPTY)))
        informers[ENDPOINT_SLICES].subscribe(self._slice_changed)
        self._nodes.subscribe(self._node_changed)
        self._queue.start()

    def _slice_changed(self, old: EndpointSlice | None, new: EndpointSlice | None) -> None:
        for endpoint_slice in filter(None, (old, new)):
            self._queue.add(*service_key(endpoint_slice))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if not old or not new or (_zone_of(old), address_of(old)) != (_zone_of(new), address_of(new)):
            for key in self._by_node:
                self._queue.add(key)

    def destination(self, key: Key, number: int) -> Target | None:
        """What the API server dials for a Service's TCP port. None if no endpoint would answer."""
        service = self._services.get(*key)
        if not service or not (port := tcp_port_of(service, number)):
            return None
        if not (targets := usable(endpoints_of(self._slices[key], port))):
            return None
        self._program(key)  # its turn in the queue may not have come yet
        return (address, number) if (address := cluster_ip_of(service)) else targets[0]

    async def _sync(self, key: Key) -> None:
        self._program(key)

    def _program(self, key: Key) -> None:
        service = self._services.get(*key)
        pools: dict[Hashable, Pool] = {}
        self._by_node.pop(key, None)
        if service and cluster_ip_of(service) and OTHER_PROXY_LABEL not in labels_of(service):
            for port in service["spec"].get("ports", ()):
                endpoints = endpoints_of(self._slices[key], port)
                if key == API_SERVICE:
                    endpoints = self._past_the_hub(service, endpoints)
                for name, pool in (
                    *self._internal(service, port, endpoints),
                    *self._external(service, port, endpoints),
                ):
                    pools[port.get("name", ""), name] = pool
        self._balancer.set_firewall(key, *(_firewall(service) if service and pools else ((), ())))
        self._balancer.set_pools(key, pools)
        frontends = (frontend for pool in pools.values() for frontend in pool.frontends)
        self._local.set_node_ports(key, (each for each in frontends if each.address == ANY_NODE))

    def _past_the_hub(self, service: Service, endpoints: list[Endpoint]) -> list[Endpoint]:
        """The hub answers for every node's address, and the API server may share its machine with a joined node."""
        taken = {address_of(node) for node in self._each_node(service)}
        return [each._replace(address=API_SERVER) if each.address in taken else each for each in endpoints]

    def _each_node(self, service: Service) -> list[Node]:
        self._by_node[key_of(service)] = None
        return self._nodes.list()

    def _internal(self, service: Service, port: ServicePort, endpoints: list[Endpoint]) -> Iterator[tuple[str, Pool]]:
        """For the cluster IP."""
        frontend = Frontend(cluster_ip_of(service), port.get("protocol", "TCP"), port["port"])
        seconds, targets = _affinity_seconds(service), usable(endpoints)
        yield "cluster", Pool(targets, [frontend], affinity_seconds=seconds)
        is_local = service["spec"].get("internalTrafficPolicy") == "Local"
        if not targets or not (is_local or any(each.hints for each in endpoints)):
            return
        for node in self._each_node(service):
            name = name_of(node)
            near = on_node(endpoints, name) if is_local else hinted(endpoints, name, _zone_of(node))
            if near or is_local:
                from_node = frontend._replace(group=self._hub.group_of(name))
                yield f"from {name}", Pool(near, [from_node], affinity_seconds=seconds, drops=True)

    def _external(self, service: Service, port: ServicePort, endpoints: list[Endpoint]) -> Iterator[tuple[str, Pool]]:
        """For the node port, the load balancer and the external IPs."""
        spec, protocol, node_port = service["spec"], port.get("protocol", "TCP"), port.get("nodePort")
        addresses = *_load_balancers(service), *map(canonical, filter(is_ipv4, spec.get("externalIPs", ())))
        frontends = [Frontend(address, protocol, port["port"]) for address in addresses]
        if node_port:
            frontends.append(Frontend(ANY_NODE, protocol, node_port))
        is_local = spec.get("externalTrafficPolicy") == "Local"
        seconds, targets = _affinity_seconds(service), usable(endpoints)
        if frontends:
            yield "external", Pool(targets, frontends, masquerade=not is_local, affinity_seconds=seconds)
        if not (is_local and node_port and targets):
            return
        # As with kube-proxy, the policy binds only clients outside the cluster. Pods reach every endpoint.
        for node in self._each_node(service):
            if address := address_of(node):
                near, to_node = on_node(endpoints, name_of(node)), Frontend(address, protocol, node_port, NO_NODE)
                yield f"to {name_of(node)}", Pool(near, [to_node], affinity_seconds=seconds, drops=True)


def _load_balancers(service: Service) -> list[str]:
    addresses = (each.get("ip", "") for each in dig(service, "status", "loadBalancer", "ingress") or ())
    return [canonical(address) for address in addresses if is_ipv4(address)]


def _firewall(service: Service) -> tuple[list[Frontend], list[tuple[str, str]]]:
    """The frontends that loadBalancerSourceRanges guards, and the ranges. The machine counts as its loopback."""
    cidrs = service["spec"].get("loadBalancerSourceRanges", ())
    if not (ranges := [found for cidr in cidrs for found in address_ranges({"cidr": cidr.strip()})]):
        return [], []
    machine = IPv4Address(LOOPBACK)
    if any(IPv4Address(first) <= machine <= IPv4Address(last) for first, last in ranges):
        ranges.append((OUTSIDE, OUTSIDE))
    ports = [(port.get("protocol", "TCP"), port["port"]) for port in service["spec"].get("ports", ())]
    return [Frontend(address, *port) for address in _load_balancers(service) for port in ports], ranges


def _zone_of(node: Node) -> str:
    return labels_of(node).get(ZONE_LABEL, "")


def _affinity_seconds(service: Service) -> int:
    if service["spec"].get("sessionAffinity") != "ClientIP":
        return 0
    return int(dig(service, "spec", "sessionAffinityConfig", "clientIP", "timeoutSeconds") or DEFAULT_AFFINITY_SECONDS)
