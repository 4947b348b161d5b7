"""Nodes on the pod network: each has its address, is cut off while it has failed, and has a namespace on demand."""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
from collections.abc import Callable

from kubette.api.objects import EMPTY, annotations_of, dig, name_of
from kubette.api.resources import NODES
from kubette.api.types import Node
from kubette.client.informer import Informers
from kubette.node.kubelet.nodes import FAILED_ANNOTATION
from kubette.node.network.balancing import Balancer
from kubette.node.network.hub import Hub, NetworkNamespace, NewNamespace, open_netlink
from kubette.node.network.local_ports import LocalPorts
from kubette.node.network.members import Member, Members, Selection
from kubette.node.network.netlink import NETFILTER
from kubette.node.network.partitions import Partitions


def address_of(node: Node | None) -> str:
    """Empty unless it has one that the hub can route. Nothing validates what a Node's status holds."""
    for each in dig(node, "status", "addresses") or ():
        if each.get("type") == "InternalIP" and is_routable(each.get("address", "")):
            return str(each["address"])
    return ""


def is_routable(text: str) -> bool:
    try:
        address = ipaddress.IPv4Address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or address.is_multicast or address.is_reserved)


class NodeNetwork:
    def __init__(
        self,
        informers: Informers,
        hub: Hub,
        balancer: Balancer,
        members: Members,
        partitions: Partitions,
        new_namespace: NewNamespace,
        commit_soon: Callable[[], object],
    ) -> None:
        self._hub, self._balancer, self._members, self._partitions = hub, balancer, members, partitions
        self._new_namespace, self._commit_soon = new_namespace, commit_soon
        self._namespaces: dict[str, tuple[NetworkNamespace, contextlib.ExitStack]] = {}  # with what undoes it
        self.local_ports = LocalPorts()
        self._making = asyncio.Lock()
        informers[NODES].subscribe(self._changed)

    def _changed(self, old: Node | None, new: Node | None) -> None:
        name = name_of(new or old or EMPTY)
        before, after = address_of(old), address_of(new)
        if before != after:
            self._set_address(name, before, after)
        if _has_failed(new) and not _has_failed(old):
            self._partitions.cut((self, name), Selection(nodes=frozenset([name])))
        elif not _has_failed(new):
            self._partitions.heal((self, name))
        self._commit_soon()

    def _set_address(self, name: str, before: str, after: str) -> None:
        if before:
            self._hub.stop_answering_for(before)
            self._balancer.set_node(before, present=False)
            self._members.remove(before)
            self._drop_namespace(name)
        if after:
            if name not in self._namespaces:
                self._hub.answer_for(after)
            self._balancer.set_node(after, present=True)
            self._members.put(Member(after, name))

    async def namespace(self, name: str, address: str) -> NetworkNamespace:
        """The one that the node's hostNetwork pods share. Raises OSError."""
        async with self._making:
            if name not in self._namespaces:
                if not is_routable(address):
                    raise OSError(f"the node {name} has no IPv4 address for pods with hostNetwork")
                with contextlib.ExitStack() as stack:
                    namespace = stack.enter_context(contextlib.closing(await self._new_namespace()))
                    netfilter = stack.enter_context(contextlib.closing(await open_netlink(namespace, NETFILTER)))
                    link = await self._hub.connect(namespace, address, self._hub.group_of(name))
                    stack.callback(self._hub.disconnect, link)
                    self.local_ports.add_node(name, address, netfilter)
                    stack.callback(self.local_ports.remove_node, name)
                    self._balancer.set_client(address, present=True)
                    stack.callback(self._balancer.set_client, address, present=False)
                    self._hub.table.commit()
                    self._namespaces[name] = namespace, stack.pop_all()
            return self._namespaces[name][0]

    def _drop_namespace(self, name: str) -> None:
        if name in self._namespaces:
            self._namespaces.pop(name)[1].close()

    def close(self) -> None:
        for name in list(self._namespaces):
            self._drop_namespace(name)


def _has_failed(node: Node | None) -> bool:
    return node is not None and annotations_of(node).get(FAILED_ANNOTATION) == "true"
