"""NetworkPolicy. A new connection passes its source's egress rules and then its destination's ingress rules.

Both run after a Service's address has been replaced by an endpoint's. A pod's address leads to its namespace's chain,
which tries each policy that selects the pod, and drops the packet if there was one and none accepted it.
"""

from __future__ import annotations

import ipaddress
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubette.api.objects import EMPTY, Obj, namespace_of, uid_of
from kubette.api.resources import NETWORK_POLICIES
from kubette.api.selectors import Selector
from kubette.api.types import NetworkPolicy
from kubette.client.informer import Informers
from kubette.client.workqueue import WorkQueue
from kubette.node.network import expressions as nft
from kubette.node.network.endpoints import canonical
from kubette.node.network.expressions import ADDRESS, NUMBER, PORT, PROTOCOL_NUMBER, PROTOCOLS, Field, Set
from kubette.node.network.members import IsSelected, Members, Selection
from kubette.node.network.nftables import FILTER, FORWARD, INPUT, Chains, Elements, Hook, Table
from kubette.tasks import Scope

_UNFILTERED = Set("unfiltered", (ADDRESS, ADDRESS))
_NAMED_PORTS = Set("named-ports", (NUMBER, ADDRESS, PROTOCOL_NUMBER, PORT))


class Direction(NamedTuple):
    name: str  # also its field in the spec
    peers: str  # the field of a rule that lists them
    own: Field
    other: Field
    pods: Set  # leads from a pod to its namespace's chain

    def chain_of(self, namespace: str) -> str:
        return f"{self.name}/{namespace}"


EGRESS = Direction("egress", "to", nft.SOURCE, nft.DESTINATION, Set("egress-pods", (ADDRESS,), verdicts=True))
INGRESS = Direction("ingress", "from", nft.DESTINATION, nft.SOURCE, Set("ingress-pods", (ADDRESS,), verdicts=True))


class Policies:
    def __init__(self, scope: Scope, informers: Informers, table: Table, members: Members) -> None:
        self._table, self._members, self._policies = table, members, informers[NETWORK_POLICIES]
        self._addresses: dict[str, set[str]] = {}  # of the pods in each namespace
        self._stale: set[str] = set()
        table.add_sets(_UNFILTERED, _NAMED_PORTS, EGRESS.pods, INGRESS.pods)
        always = nft.ESTABLISHED + nft.ACCEPT, nft.is_in(_UNFILTERED, nft.SOURCE, nft.DESTINATION) + nft.ACCEPT
        egress, ingress = (nft.jump_by(each.pods, each.own) for each in (EGRESS, INGRESS))
        # Each is a chain of its own, so that accepting in the first still leads to the second.
        table.add_base_chain("egress-forward", Hook(FORWARD, FILTER), *always, egress)
        table.add_base_chain("ingress-forward", Hook(FORWARD, FILTER + 1), *always, ingress)
        table.add_base_chain("egress-input", Hook(INPUT, FILTER), *always, egress)  # the cluster's DNS is in the hub
        self._queue: WorkQueue[str] = WorkQueue(scope, "network policy", self._sync, workers=1)
        self._policies.subscribe(self._policy_changed)
        self._queue.start()

    def _policy_changed(self, old: NetworkPolicy | None, new: NetworkPolicy | None) -> None:
        namespace = namespace_of(new or old or EMPTY)
        self._stale.add(namespace)
        self._queue.add(namespace)

    async def _sync(self, namespace: str) -> None:
        if namespace in self._stale:
            self._build(namespace)
        self._table.commit()

    def add_pod(self, namespace: str, address: str, node_address: str) -> None:
        """With the table's next commit, every policy that is known by now holds for it."""
        is_first = namespace not in self._addresses
        self._addresses.setdefault(namespace, set()).add(address)
        if is_first or namespace in self._stale:
            self._build(namespace)
        elements: Elements = {(each.pods, (address,)): each.chain_of(namespace) for each in (EGRESS, INGRESS)}
        # No policy parts a pod from itself or from its node.
        for other in filter(None, (address, node_address)):
            elements[_UNFILTERED, (address, other)] = elements[_UNFILTERED, (other, address)] = ()
        self._table.set_elements((self, "pod", address), elements)

    def name_ports(self, address: str, ports: Sequence[Obj]) -> None:
        """Replaces the container ports that are known for the address."""
        elements: Elements = {}
        for port in ports:
            if name := port.get("name"):
                protocol = PROTOCOLS[port.get("protocol", "TCP")]
                elements[_NAMED_PORTS, (_number_of(name), address, protocol, port["containerPort"])] = ()
        self._table.set_elements((self, "ports", address), elements)

    def remove_pod(self, namespace: str, address: str) -> None:
        self._table.set_elements((self, "pod", address), {})
        self._addresses[namespace].discard(address)
        if not self._addresses[namespace]:
            del self._addresses[namespace]
            self._build(namespace)

    def _build(self, namespace: str) -> None:
        """A namespace has chains while it has pods."""
        self._stale.discard(namespace)
        chains: Chains = {}
        with self._members.selecting((self, namespace)) as is_selected:
            for direction in (EGRESS, INGRESS) if namespace in self._addresses else ():
                chains |= _namespace_chains(namespace, self._policies.list(namespace), direction, is_selected)
        self._table.set_chains((self, namespace), chains)


def _namespace_chains(
    namespace: str, policies: Sequence[NetworkPolicy], direction: Direction, is_selected: IsSelected
) -> Chains:
    chains: Chains = {}
    tries, drops = [], []
    for policy in policies:
        spec: Obj = policy.get("spec", EMPTY)
        if direction.name.title() not in spec.get("policyTypes", ()):
            continue
        name, rules = f"{direction.name}.{uid_of(policy)}", []
        for number, rule in enumerate(spec.get(direction.name) or ()):
            action = nft.ACCEPT
            if ports := rule.get("ports"):  # in a chain of their own, or there would be a rule for each peer and port
                chains[f"{name}.{number}"] = [_port_test(port) + nft.ACCEPT for port in ports]
                action = nft.jump(f"{name}.{number}")
            peers = rule.get(direction.peers)
            tests = _peer_tests(peers, namespace, direction.other, is_selected) if peers else [b""]
            rules += [test + action for test in tests]
        chains[name] = rules
        pods = Selection(Selector.from_spec(spec.get("podSelector") or EMPTY), namespace)
        applies = is_selected(pods, direction.own)
        tries.append(applies + nft.jump(name))
        drops.append(applies + nft.DROP)
    return chains | {direction.chain_of(namespace): [*tries, *dict.fromkeys(drops)]}


def _peer_tests(peers: Sequence[Obj], namespace: str, address: Field, is_selected: IsSelected) -> Iterator[bytes]:
    for peer in peers:
        pods = Selector.from_spec(peer.get("podSelector") or EMPTY)
        if block := peer.get("ipBlock"):
            yield from (nft.between(address, first, last) for first, last in address_ranges(block))
        elif (namespaces := peer.get("namespaceSelector")) is not None:
            yield is_selected(Selection(pods, namespaces=Selector.from_spec(namespaces)), address)
        else:
            yield is_selected(Selection(pods, namespace), address)


def _port_test(port: Obj) -> bytes:
    test, number = nft.equals(nft.PROTOCOL, PROTOCOLS[port.get("protocol", "TCP")]), port.get("port")
    if isinstance(number, str):
        name = nft.constant(NUMBER, _number_of(number))
        return test + nft.is_in(_NAMED_PORTS, name, nft.DESTINATION, nft.PROTOCOL, nft.DESTINATION_PORT)
    if number:
        return test + nft.between(nft.DESTINATION_PORT, number, port.get("endPort") or number)
    return test


def _number_of(port_name: str) -> int:
    """It need only differ among the ports of one pod."""
    return zlib.crc32(port_name.encode())


def address_ranges(block: Obj) -> list[tuple[str, str]]:
    """The first and last address of each stretch that an ipBlock covers. An IPv6 block covers none."""
    if ":" in block["cidr"]:
        return []
    start, end = _bounds(block["cidr"])
    ranges = []
    for first, last in sorted(_bounds(cidr) for cidr in block.get("except") or () if ":" not in cidr):
        if start < first:
            ranges.append((start, first - 1))
        start = max(start, last + 1)
    if start <= end:
        ranges.append((start, end))
    return [(str(ipaddress.IPv4Address(first)), str(ipaddress.IPv4Address(last))) for first, last in ranges]


def _bounds(cidr: str) -> tuple[int, int]:
    address, _, length = cidr.partition("/")
    network = ipaddress.IPv4Network((canonical(address), int(length)), strict=False)
    return int(network.network_address), int(network.broadcast_address)
