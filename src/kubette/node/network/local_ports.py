"""Node ports and host ports for pods with hostNetwork.

A connection from such a pod to its own node's address, or to localhost, would never leave the node's namespace. So
each of those namespaces has rules of its own, which send it to the hub or to the pod that has the host port.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

from kubette.node.network import expressions as nft
from kubette.node.network.balancing import Frontend
from kubette.node.network.endpoints import Target
from kubette.node.network.expressions import ADDRESS, PORT, PROTOCOL_NUMBER, PROTOCOLS, Set
from kubette.node.network.hub import GATEWAY
from kubette.node.network.links import LOOPBACK_INDEX
from kubette.node.network.netlink import Netlink
from kubette.node.network.nftables import DNAT, OUTPUT, POSTROUTING, SNAT, Elements, Hook, Table
from kubette.node.runtimes.cri import LOOPBACK

_EVERY_NODE = ""
_HOST_PORTS = Set("host-ports", (ADDRESS, PROTOCOL_NUMBER, PORT), (ADDRESS, PORT))
_NODE_PORTS = Set("node-ports", (PROTOCOL_NUMBER, PORT), (ADDRESS, PORT))


class LocalPorts:
    """Changes take effect at once. Each method raises OSError."""

    def __init__(self) -> None:
        self._tables: dict[str, Table] = {}  # of the nodes that have a namespace
        self._wanted: dict[Hashable, tuple[str, Elements]] = {}  # by owner, with the node

    def add_node(self, node: str, address: str, netfilter: Netlink) -> None:
        table, port = Table(netfilter), (nft.PROTOCOL, nft.DESTINATION_PORT)
        table.add_sets(_HOST_PORTS, _NODE_PORTS)
        node_ports = [nft.equals(nft.DESTINATION, own) + nft.dnat_by(_NODE_PORTS, *port) for own in (address, LOOPBACK)]
        host_ports = nft.dnat_by(_HOST_PORTS, nft.DESTINATION, *port)
        table.add_base_chain("dnat-output", Hook(OUTPUT, DNAT, "nat"), host_ports, *node_ports)
        leaves_loopback = nft.equals(nft.SOURCE, LOOPBACK) + nft.differs(nft.OUTPUT_LINK, LOOPBACK_INDEX)
        table.add_base_chain("snat-postrouting", Hook(POSTROUTING, SNAT, "nat"), leaves_loopback + nft.snat(address))
        for owner, (where, elements) in self._wanted.items():
            if where in (node, _EVERY_NODE):
                table.set_elements(owner, elements)
        table.commit()
        self._tables[node] = table

    def remove_node(self, node: str) -> None:
        self._tables.pop(node, None)

    def set_node_ports(self, owner: Hashable, ports: Iterable[Frontend]) -> None:
        elements: Elements = {
            (_NODE_PORTS, (PROTOCOLS[each.protocol], each.port)): (GATEWAY, each.port) for each in ports
        }
        self._set(owner, _EVERY_NODE, elements)

    def set_host_ports(self, owner: Hashable, node: str, ports: Mapping[Frontend, Target]) -> None:
        elements: Elements = {
            (_HOST_PORTS, (each.address, PROTOCOLS[each.protocol], each.port)): target for each, target in ports.items()
        }
        self._set(owner, node, elements)

    def _set(self, owner: Hashable, node: str, elements: Elements) -> None:
        self._wanted.pop(owner, None)
        if elements:
            self._wanted[owner] = node, elements
        for name, table in self._tables.items():
            if node in (name, _EVERY_NODE):
                table.set_elements(owner, elements)
                table.commit()
