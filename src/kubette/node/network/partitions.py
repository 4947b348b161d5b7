"""Cuts in the network: partitions, and failed nodes. Unlike a policy, a cut also stops connections that are open."""

from __future__ import annotations

from collections.abc import Hashable

from kubette.node.network import expressions as nft
from kubette.node.network.hub import GATEWAY
from kubette.node.network.members import Members, Selection
from kubette.node.network.nftables import BEFORE_DNAT, FORWARD, INPUT, PREROUTING, Hook, Table

_CHAIN = "partitions"


class Partitions:
    """Changes take effect with the table's next commit."""

    def __init__(self, table: Table, members: Members) -> None:
        self._table, self._members = table, members
        self._cuts: dict[Hashable, tuple[Selection, Selection | None]] = {}
        # A kubelet's probes do not cross the network.
        rules = nft.equals(nft.DESTINATION, GATEWAY) + nft.ESTABLISHED + nft.ACCEPT, nft.jump(_CHAIN)
        # A packet is checked both with the address that its sender gave it, and with that of the endpoint.
        for name, hook in (("prerouting", PREROUTING), ("forward", FORWARD), ("input", INPUT)):
            table.add_base_chain(f"{_CHAIN}-{name}", Hook(hook, BEFORE_DNAT), *rules)
        self._build()

    def cut(self, key: Hashable, one: Selection, other: Selection | None = None) -> None:
        """With no other side, the one is cut off from everything."""
        self._cuts[key] = one, other
        self._build()

    def heal(self, key: Hashable) -> None:
        if self._cuts.pop(key, None):
            self._build()

    def _build(self) -> None:
        rules = []
        with self._members.selecting(self) as is_selected:
            for one, other in self._cuts.values():
                for near, far in ((nft.SOURCE, nft.DESTINATION), (nft.DESTINATION, nft.SOURCE)):
                    rules.append(is_selected(one, near) + (is_selected(other, far) if other else b"") + nft.DROP)
        self._table.set_chains(self, {_CHAIN: rules})
