"""The hub: the network namespace that routes between all the others, and in which Services and policy are applied.

Each pod has a namespace of its own, joined to the hub by a veth pair with one address and no bridge. The namespace
called "outside" is joined in the same way. It stands for the machine and all beyond it: the hub's default route leads
there, and connections from the machine start there. Nothing is routed on the machine itself.
"""

from __future__ import annotations

import contextlib
import itertools
import socket
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from kubette.api.streams import connected
from kubette.node.network import links
from kubette.node.network.netlink import NETFILTER, ROUTE, Netlink
from kubette.node.network.nftables import Table

GATEWAY = "10.244.0.1"  # the hub's own address
HOST = "10.127.0.1"  # host.kubette.internal
OUTSIDE = "10.127.0.2"
API_SERVER = "10.127.0.3"  # in place of its own address, where a node has that too
ENTERED = "10.127.128.0/17"  # for programs that `kubette enter` runs
CLUSTER_DNS = "10.96.0.10"
NO_NODE = 0  # the group of a link that is on no node
_DEFAULT_ROUTE = "0.0.0.0/0"
_LOAD_BALANCERS = "127.64.0.0/10"
_FIRST_INDEX = 100  # above the tunnel devices that a kernel may put in every namespace


class NetworkNamespace(Protocol):
    @property
    def fd(self) -> int: ...

    async def socket(self, family: int, kind: int, protocol: int, /) -> socket.socket:
        """A blank one. It stays in this namespace, whoever binds or connects it."""

    def close(self) -> None: ...


NewNamespace = Callable[[], Awaitable[NetworkNamespace]]


class Link(NamedTuple):
    address: str
    number: int  # the index of its end in the hub


async def open_netlink(namespace: NetworkNamespace, protocol: int) -> Netlink:
    return Netlink(await namespace.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol))


async def bound_socket(namespace: NetworkNamespace, kind: int, address: str, port: int) -> socket.socket:
    sock = await namespace.socket(socket.AF_INET, kind, 0)
    try:
        sock.setblocking(False)
        sock.bind((address, port))
    except OSError:
        sock.close()
        raise
    return sock


async def dial(namespace: NetworkNamespace, address: str, port: int) -> socket.socket:
    """A connected, non-blocking TCP socket. Raises OSError."""
    sock = await namespace.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_STREAM, 0)
    return await connected(sock, address, port)


class Hub:
    def __init__(self, namespace: NetworkNamespace, routes: Netlink, netfilter: Netlink) -> None:
        self.namespace, self.netfilter, self._routes = namespace, netfilter, routes
        self.table = Table(netfilter)
        self._indexes = itertools.count(_FIRST_INDEX, 2)
        self._node_groups: dict[str, int] = {}
        loopback = links.LOOPBACK_INDEX
        routes.request("set up the hub", links.set_up(loopback), links.add_address(loopback, GATEWAY))

    @classmethod
    async def open(cls, namespace: NetworkNamespace, stack: contextlib.ExitStack) -> Hub:
        routes = stack.enter_context(contextlib.closing(await open_netlink(namespace, ROUTE)))
        return cls(namespace, routes, stack.enter_context(contextlib.closing(await open_netlink(namespace, NETFILTER))))

    def group_of(self, node: str) -> int:
        """The group of the links on this node, by which a rule tells where a packet comes from."""
        return self._node_groups.setdefault(node, len(self._node_groups) + 1)

    async def connect(self, namespace: NetworkNamespace, address: str, group: int = NO_NODE) -> Link:
        """Gives a namespace that has only its loopback an eth0 with this address. Raises OSError."""
        with contextlib.closing(await open_netlink(namespace, ROUTE)) as inside:
            return self.add_link(namespace.fd, inside, address, group)

    def add_link(self, namespace: int, inside: Netlink, address: str, group: int = NO_NODE) -> Link:
        """The same, given the namespace's descriptor and a routing socket in it."""
        near = next(self._indexes)
        far = near + 1
        self._routes.request("make a veth pair", links.add_veth(near, group, far, namespace))
        self._routes.request(
            "set up a veth pair",
            links.set_up(near, links.FORWARDING, links.RP_FILTER, links.ROUTE_LOCALNET),
            links.add_address(near, GATEWAY),
            links.set_route(address, near),
        )
        inside.request(
            "set up eth0",
            links.set_up(far, links.ROUTE_LOCALNET),
            links.add_address(far, address),
            links.set_route(_DEFAULT_ROUTE, far, GATEWAY),
            # Load balancers have loopback addresses, so that the machine reaches them. Pods must reach them too.
            links.set_route(_LOAD_BALANCERS, far, GATEWAY),
        )
        return Link(address, near)

    def disconnect(self, link: Link) -> None:
        """The link itself goes with its namespace. Deleting it would block for tens of milliseconds."""
        self._delete_route(link.address, link.number)

    def route_all_else(self, link: Link) -> None:
        self._routes.request("add the default route", links.set_route(_DEFAULT_ROUTE, link.number, link.address))

    def answer_for(self, address: str) -> None:
        """Until a namespace is connected with the address, the hub answers its pings and refuses its ports."""
        self._routes.request("add a node's address", links.set_local_route(address))

    def stop_answering_for(self, address: str) -> None:
        self._delete_route(address, links.LOOPBACK_INDEX)

    def _delete_route(self, address: str, index: int) -> None:
        with contextlib.suppress(ProcessLookupError):  # it went with its link, or was replaced
            self._routes.request("delete a route", links.delete_route(address, index))
