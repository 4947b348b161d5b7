"""The nftables rules that spread connections over endpoints, for Services and host ports alike.

The rules are fixed, and all else is data in hash maps, so that a change costs the same however many Services there
are. A connection's destination gives the number of a *pool* of endpoints, which is kept in the packet's mark. The
pool's size leads to a chain that draws a random place below that size, and the pool and place give the endpoint.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kubette.api.objects import Key, key_text
from kubette.node.network import expressions as nft
from kubette.node.network.conntrack import forget_udp_flows
from kubette.node.network.endpoints import Target
from kubette.node.network.expressions import ADDRESS, NUMBER, PORT, PROTOCOL_NUMBER, PROTOCOLS, Set
from kubette.node.network.hub import GATEWAY, Hub
from kubette.node.network.nftables import DNAT, OUTPUT, POSTROUTING, PREROUTING, SNAT, Element, Elements, Hook

ANY_NODE = ""  # as the address of a node port
_CLOSED_PORT = 9  # of the hub, whose kernel then refuses the connection

_NODES = Set("nodes", (ADDRESS,))
_HAIRPINS = Set("hairpins", (ADDRESS, ADDRESS))
_FRONTENDS = Set("frontends", (ADDRESS, PROTOCOL_NUMBER, PORT), (NUMBER,))
_FRONTENDS_BY_GROUP = Set("frontends-by-group", (NUMBER, ADDRESS, PROTOCOL_NUMBER, PORT), (NUMBER,))
_NODE_PORTS = Set("node-ports", (PROTOCOL_NUMBER, PORT), (NUMBER,))
_SIZES = Set("pool-sizes", (NUMBER,), (NUMBER,))
_DRAWS = Set("draws", (NUMBER,), verdicts=True)
_ENDPOINTS = Set("endpoints", (NUMBER, NUMBER), (ADDRESS, PORT))
_MASQUERADED = Set("masqueraded-pools", (NUMBER,))
_FIREWALLS = Set("firewalls", (ADDRESS, PROTOCOL_NUMBER, PORT), verdicts=True)
_AFFINITY = Set("affinity", (NUMBER, ADDRESS), (ADDRESS,), dynamic=True)  # a pool's client, and its last endpoint
_AFFINITY_ENDPOINTS = Set("affinity-endpoints", (NUMBER, ADDRESS), (ADDRESS, PORT))
_AFFINITY_TIMES = Set("affinity-times", (NUMBER,), verdicts=True)


class Frontend(NamedTuple):
    address: str
    protocol: str
    port: int
    group: int | None = None  # if given, it is only for clients on links of this group, and comes first for those


@dataclass(frozen=True)
class Pool:
    targets: Sequence[Target]
    frontends: list[Frontend] = field(default_factory=list)
    masquerade: bool = False  # endpoints see the hub's address in place of the client's
    affinity_seconds: int = 0
    drops: bool = False  # with no targets, connections time out instead of being refused


class Balancer:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._table = hub, hub.table
        self._new_numbers = itertools.count(1)
        self._numbers: dict[Hashable, dict[Hashable, int]] = {}
        self._udp: dict[Hashable, dict[Frontend, set[Target]]] = {}
        self._nodes: set[str] = set()
        self._add_rules()

    def _add_rules(self) -> None:
        table, port = self._table, (nft.PROTOCOL, nft.DESTINATION_PORT)
        table.add_sets(_NODES, _HAIRPINS, _FRONTENDS, _FRONTENDS_BY_GROUP, _NODE_PORTS, _SIZES, _DRAWS, _ENDPOINTS)
        table.add_sets(_MASQUERADED, _FIREWALLS, _AFFINITY, _AFFINITY_ENDPOINTS, _AFFINITY_TIMES)
        balance = nft.goto("balance")
        find_pool = [
            nft.mark_by(_FRONTENDS_BY_GROUP, nft.INPUT_GROUP, nft.DESTINATION, *port) + balance,
            nft.mark_by(_FRONTENDS, nft.DESTINATION, *port) + balance,
            nft.is_in(_NODES, nft.DESTINATION) + nft.mark_by(_NODE_PORTS, *port) + balance,
        ]
        last_endpoint = nft.mark_connection_by(_AFFINITY, nft.MARK, nft.SOURCE)
        find_endpoint = [
            last_endpoint + nft.dnat_by(_AFFINITY_ENDPOINTS, nft.MARK, nft.CONNECTION_MARK),
            last_endpoint + nft.forget(_AFFINITY, nft.MARK, nft.SOURCE),  # it has left the pool
            nft.mark_connection_by(_SIZES, nft.MARK) + nft.jump_by(_DRAWS, nft.CONNECTION_MARK),
            nft.DROP,
        ]
        table.set_chains(self, {"balance": find_endpoint})
        firewall = nft.jump_by(_FIREWALLS, nft.DESTINATION, *port)
        table.add_base_chain("dnat-prerouting", Hook(PREROUTING, DNAT, "nat"), firewall, *find_pool)
        table.add_base_chain("dnat-output", Hook(OUTPUT, DNAT, "nat"), *find_pool)
        table.add_base_chain(
            "snat-postrouting",
            Hook(POSTROUTING, SNAT, "nat"),
            nft.jump_by(_AFFINITY_TIMES, nft.MARK),
            nft.is_in(_MASQUERADED, nft.MARK) + nft.snat(GATEWAY),
            # A pod would not accept a packet from its own address.
            nft.is_in(_HAIRPINS, nft.SOURCE, nft.DESTINATION) + nft.snat(GATEWAY),
        )

    def set_node(self, address: str, *, present: bool) -> None:
        """Node ports are open on each node's address. Takes effect with the next commit."""
        self._table.set_elements((_NODES, address), {(_NODES, (address,)): ()} if present else {})
        (self._nodes.add if present else self._nodes.discard)(address)

    def set_client(self, address: str, *, present: bool) -> None:
        """Lets it reach itself through a Service. Takes effect with the next commit."""
        self._table.set_elements((_HAIRPINS, address), {(_HAIRPINS, (address, address)): ()} if present else {})

    def set_firewall(self, service: Key, frontends: Sequence[Frontend], sources: Sequence[tuple[str, str]]) -> None:
        """Only clients in these ranges reach the frontends. Takes effect with the next commit."""
        name = f"firewall/{key_text(service)}"
        allowed = [nft.between(nft.SOURCE, first, last) + nft.RETURN for first, last in sources]
        self._table.set_chains(name, {name: [*allowed, nft.DROP]} if frontends else {})
        self._table.set_elements(name, {(_FIREWALLS, _element_of(frontend)[1]): name for frontend in frontends})

    def set_pools(self, owner: Hashable, pools: Mapping[Hashable, Pool]) -> None:
        """Replaces the owner's pools and commits. A pool keeps its clients' affinity while it keeps its key."""
        known = self._numbers.pop(owner, {})
        numbers = {key: known.get(key) or next(self._new_numbers) for key in pools}
        if numbers:
            self._numbers[owner] = numbers
        elements: Elements = {}
        for key, pool in pools.items():
            elements |= self._elements(numbers[key], pool)
        self._table.set_elements((self, owner), elements)
        self._table.commit()
        self._move_udp_flows(owner, pools)

    def _elements(self, number: int, pool: Pool) -> Elements:
        elements: Elements = {(_ENDPOINTS, (number, place)): target for place, target in enumerate(pool.targets)}
        if pool.targets or not pool.drops:
            self._add_draw(len(pool.targets))
            elements[_SIZES, (number,)] = (len(pool.targets),)
        if pool.masquerade:
            elements[_MASQUERADED, (number,)] = ()
        if pool.affinity_seconds:
            elements[_AFFINITY_TIMES, (number,)] = self._affinity_chain(pool.affinity_seconds)
            elements |= {(_AFFINITY_ENDPOINTS, (number, target[0])): target for target in pool.targets}
        return elements | {_element_of(frontend): (number,) for frontend in pool.frontends}

    def _add_draw(self, size: int) -> None:
        """All pools of one size share the chain, and it stays."""
        name = f"draw-from-{size}"
        rule = nft.dnat_by(_ENDPOINTS, nft.MARK, nft.random_below(size)) if size else nft.dnat(GATEWAY, _CLOSED_PORT)
        self._table.set_chains(name, {name: [rule]})
        self._table.set_elements(name, {(_DRAWS, (size,)): name})

    def _affinity_chain(self, seconds: int) -> str:
        name = f"affinity-for-{seconds}s"
        rule = nft.remember(_AFFINITY, [nft.MARK, nft.SOURCE], nft.DESTINATION, seconds)
        self._table.set_chains(name, {name: [rule]})
        return name

    def _move_udp_flows(self, owner: Hashable, pools: Mapping[Hashable, Pool]) -> None:
        """A flow whose endpoint has gone, or that found none, is balanced anew with its next packet."""
        now: dict[Frontend, set[Target]] = {}
        for pool in pools.values():
            for frontend in pool.frontends:
                if frontend.protocol == "UDP":
                    now.setdefault(frontend._replace(group=None), set()).update(pool.targets)
        before = self._udp.get(owner, {})
        for frontend in before | now:
            old, new = before.get(frontend), now.get(frontend, set())
            # A flow to a node's address is tracked even before it is a frontend. One to any other is rejected.
            is_on_node = frontend.address == ANY_NODE or frontend.address in self._nodes
            if old != now.get(frontend) and (old is not None or is_on_node):
                addresses = self._nodes if frontend.address == ANY_NODE else {frontend.address}
                forget_udp_flows(self._hub.netfilter, addresses, frontend.port, new)
        if now:
            self._udp[owner] = now
        else:
            self._udp.pop(owner, None)


def _element_of(frontend: Frontend) -> Element:
    port = PROTOCOLS[frontend.protocol], frontend.port
    if frontend.address == ANY_NODE:
        return _NODE_PORTS, port
    if frontend.group is None:
        return _FRONTENDS, (frontend.address, *port)
    return _FRONTENDS_BY_GROUP, (frontend.group, frontend.address, *port)
