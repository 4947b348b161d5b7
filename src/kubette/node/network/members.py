"""What is on the network, and the selections of it that NetworkPolicies and partitions name.

Each selection has a number, and one nftables set holds the pairs of a number and a member's address. So rules stay as
they are while pods come, go and change their labels.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from kubette.api.objects import labels_of, name_of
from kubette.api.resources import NAMESPACES
from kubette.api.selectors import Selector
from kubette.api.types import Namespace
from kubette.client.informer import Informers
from kubette.node.network import expressions as nft
from kubette.node.network.expressions import ADDRESS, NUMBER, Field, Set
from kubette.node.network.nftables import Table

_MEMBERS = Set("members", (NUMBER, ADDRESS))


@dataclass(frozen=True)
class Member:
    """A pod, or with no namespace a node itself."""

    address: str
    node: str
    namespace: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Selection:
    """The pods that meet all that is given, or else, with `nodes`, those nodes and all that is on them."""

    pods: Selector = field(default_factory=Selector)
    namespace: str = ""
    namespaces: Selector = field(default_factory=Selector)
    nodes: frozenset[str] = frozenset()


IsSelected = Callable[[Selection, Field], bytes]  # gives the expression that tests an address


@dataclass
class _Selected:
    number: int
    owners: set[Hashable] = field(default_factory=set)
    addresses: set[str] = field(default_factory=set)
    departures: int = 0


class Members:
    """Changes take effect with the table's next commit."""

    def __init__(self, informers: Informers, table: Table, commit_soon: Callable[[], object]) -> None:
        self._table, self._commit_soon, self._namespaces = table, commit_soon, informers[NAMESPACES]
        self._members: dict[str, Member] = {}  # by address
        self._selections: dict[Selection, _Selected] = {}
        self._by_owner: dict[Hashable, set[Selection]] = {}
        self._numbers = itertools.count(1)
        table.add_sets(_MEMBERS)
        self._namespaces.subscribe(self._namespace_changed)

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        if new and (old is None or labels_of(old) != labels_of(new)):
            for member in [each for each in self._members.values() if each.namespace == name_of(new)]:
                self.put(member)
                self._commit_soon()

    def put(self, member: Member) -> None:
        self._members[member.address] = member
        for selection, selected in self._selections.items():
            self._include(selected, member.address, self._matches(selection, member))

    def remove(self, address: str) -> None:
        self._members.pop(address, None)
        for selected in self._selections.values():
            self._include(selected, address, False)

    @contextlib.contextmanager
    def selecting(self, owner: Hashable) -> Iterator[IsSelected]:
        """For building the owner's rules anew. Selections that it used before, and does not use here, are let go."""
        used: set[Selection] = set()

        def is_selected(selection: Selection, address: Field) -> bytes:
            used.add(selection)
            return nft.is_in(_MEMBERS, nft.constant(NUMBER, self._hold(owner, selection)), address)

        yield is_selected
        for selection in self._by_owner.pop(owner, set()) - used:
            self._release(owner, selection)
        if used:
            self._by_owner[owner] = used

    def observe(self, selection: Selection) -> Callable[[], bool]:
        """For a selection that is in use. The function tells whether it has had a member at any time since."""
        selected = self._selections[selection]
        before = selected.departures
        return lambda: bool(selected.addresses) or selected.departures > before

    def _hold(self, owner: Hashable, selection: Selection) -> int:
        if (selected := self._selections.get(selection)) is None:
            selected = self._selections[selection] = _Selected(next(self._numbers))
            for member in self._members.values():
                self._include(selected, member.address, self._matches(selection, member))
        selected.owners.add(owner)
        return selected.number

    def _release(self, owner: Hashable, selection: Selection) -> None:
        selected = self._selections[selection]
        selected.owners.remove(owner)
        if not selected.owners:
            del self._selections[selection]
            for address in list(selected.addresses):
                self._include(selected, address, False)

    def _matches(self, selection: Selection, member: Member) -> bool:
        if selection.nodes:
            return member.node in selection.nodes
        if not member.namespace or selection.namespace not in ("", member.namespace):
            return False
        namespace = self._namespaces.get("", member.namespace)
        in_namespaces = selection.namespaces.matches(labels_of(namespace) if namespace else {})
        return in_namespaces and selection.pods.matches(member.labels)

    def _include(self, selected: _Selected, address: str, included: bool) -> None:
        if included != (address in selected.addresses):
            (selected.addresses.add if included else selected.addresses.remove)(address)
            selected.departures += not included
            element = _MEMBERS, (selected.number, address)
            self._table.set_elements(element, {element: ()} if included else {})
