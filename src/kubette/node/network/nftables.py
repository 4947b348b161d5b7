"""One nftables table, kept as its users want it by sending the kernel only what has changed.

Each chain and each element of a set has an owner, such as one Service or one pod. An owner states all that it wants,
which replaces what it wanted before. `commit` then sends the difference as one transaction, so a packet sees the old
state or the new. Only a change that is too large for the socket's buffer is sent in several.
"""

from __future__ import annotations

import socket
import struct
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from kubette.node.network.expressions import Set, Type, Value, jump_verdict, pack
from kubette.node.network.netlink import APPEND, CREATE, Netlink, attribute, big_endian, message, nested, text

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
Values = tuple[Value, ...]
Element = tuple[Set, Values]
# A set's element has the value (), and that of a map of verdicts is the name of a chain.
Elements = dict[Element, Values | str]
Chains = dict[str, Sequence[bytes]]

NAME = "kubette"
PREROUTING, INPUT, FORWARD, OUTPUT, POSTROUTING = range(5)
BEFORE_DNAT, DNAT, FILTER, SNAT = -150, -100, 0, 100  # priorities

_SUBSYSTEM = 10
_BATCH_EDGE = struct.pack("!BBH", socket.AF_UNSPEC, 0, _SUBSYSTEM)
_BEGIN, _END = message(16, 0, _BATCH_EDGE), message(17, 0, _BATCH_EDGE)
_NEWTABLE, _NEWCHAIN, _DELCHAIN, _NEWRULE, _DELRULE, _NEWSET, _NEWSETELEM, _DELSETELEM = 0, 3, 5, 6, 8, 9, 12, 14
_SET_MAP, _SET_TIMEOUT, _SET_EVAL = 0x8, 0x10, 0x20
_VERDICT_TYPE, _TYPE_BITS = 0xFFFFFF00, 6


class Hook(NamedTuple):
    """Where in a packet's path a chain runs."""

    number: int
    priority: int
    type: str = "filter"


class _Wanted(Generic[K, V]):
    """Values by key, as owners want them. Of two owners that want one key, the earlier wins."""

    def __init__(self) -> None:
        self._by_owner: dict[Hashable, Mapping[K, V]] = {}
        self._by_key: dict[K, dict[Hashable, V]] = {}
        self.changed: dict[K, None] = {}

    def replace(self, owner: Hashable, values: Mapping[K, V]) -> None:
        before = self._by_owner.pop(owner, {})
        if values:
            self._by_owner[owner] = values
        for key, value in values.items():
            if before.get(key) != value:
                self._by_key.setdefault(key, {})[owner] = value
                self.changed[key] = None
        for key in before:
            if key not in values:
                del self._by_key[key][owner]
                if not self._by_key[key]:
                    del self._by_key[key]
                self.changed[key] = None

    def get(self, key: K) -> V | None:
        return next(iter(self._by_key[key].values())) if key in self._by_key else None


class Table:
    def __init__(self, netlink: Netlink) -> None:
        self._netlink = netlink
        self._chains: _Wanted[str, Sequence[bytes]] = _Wanted()
        self._elements: _Wanted[Element, Values | str] = _Wanted()
        self._hooks: dict[str, Hook] = {}
        self._sent_chains: set[str] = set()
        self._sent_elements: Elements = {}
        self._send([_command(_NEWTABLE, CREATE)])

    def add_sets(self, *sets: Set) -> None:
        self._send([_new_set(each, number) for number, each in enumerate(sets)])

    def add_base_chain(self, name: str, hook: Hook, *rules: bytes) -> None:
        self._hooks[name] = hook
        self.set_chains(name, {name: rules})

    def set_chains(self, owner: Hashable, chains: Chains) -> None:
        self._chains.replace(owner, chains)

    def set_elements(self, owner: Hashable, elements: Elements) -> None:
        self._elements.replace(owner, elements)

    def commit(self) -> None:
        """Raises OSError. The changes are then sent again with the next commit."""
        chains = {name: self._chains.get(name) for name in self._chains.changed}
        gone = [name for name, rules in chains.items() if rules is None and name in self._sent_chains]
        self._send([*self._chain_changes(chains), *self._element_changes(), *map(_flush, gone), *map(_delete, gone)])
        self._sent_chains.update(name for name, rules in chains.items() if rules is not None)
        self._sent_chains.difference_update(gone)
        for element in self._elements.changed:
            if (value := self._elements.get(element)) is None:
                self._sent_elements.pop(element, None)
            else:
                self._sent_elements[element] = value
        self._chains.changed.clear()
        self._elements.changed.clear()

    def _chain_changes(self, chains: Mapping[str, Sequence[bytes] | None]) -> Iterator[bytes]:
        """All chains come before any rule, since rules jump to them."""
        for name, rules in chains.items():
            if rules is not None and name not in self._sent_chains:
                yield _new_chain(name, self._hooks.get(name))
        for name, rules in chains.items():
            if rules is not None:
                yield _flush(name)
                yield from (_command(_NEWRULE, CREATE | APPEND, text(2, name), nested(4, rule)) for rule in rules)

    def _element_changes(self) -> Iterator[bytes]:
        for element in self._elements.changed:
            old, new = self._sent_elements.get(element), self._elements.get(element)
            if old != new:
                removal = b"" if old is None else _element(_DELSETELEM, element)
                yield removal if new is None else removal + _element(_NEWSETELEM, element, new)

    def _send(self, commands: Sequence[bytes]) -> None:
        batch: list[bytes] = []
        size = 0
        for command in commands:
            if size + len(command) > self._netlink.max_request_bytes:
                self._netlink.request("change nftables", _BEGIN, *batch, _END)
                batch, size = [], 0
            batch.append(command)
            size += len(command)
        if batch:
            self._netlink.request("change nftables", _BEGIN, *batch, _END)


def _command(kind: int, flags: int, *attributes: bytes) -> bytes:
    return message(_SUBSYSTEM << 8 | kind, flags, struct.pack("BBH", socket.AF_INET, 0, 0), text(1, NAME), *attributes)


def _new_chain(name: str, hook: Hook | None) -> bytes:
    if hook is None:
        return _command(_NEWCHAIN, CREATE, text(3, name))
    where = nested(4, big_endian(1, hook.number), big_endian(2, hook.priority))
    return _command(_NEWCHAIN, CREATE, text(3, name), where, text(7, hook.type))


def _flush(chain: str) -> bytes:
    return _command(_DELRULE, 0, text(2, chain))


def _delete(chain: str) -> bytes:
    return _command(_DELCHAIN, 0, text(3, chain))


def _joined(types: Sequence[Type]) -> int:
    number = 0
    for each in types:
        number = number << _TYPE_BITS | each.number
    return number


def _new_set(new: Set, number: int) -> bytes:
    flags, value = 0, b""
    if new.verdicts:
        flags, value = _SET_MAP, big_endian(6, _VERDICT_TYPE)
    elif new.value:
        flags, value = _SET_MAP, big_endian(6, _joined(new.value)) + big_endian(7, 4 * len(new.value))
    if new.dynamic:
        flags |= _SET_TIMEOUT | _SET_EVAL
    key = big_endian(4, _joined(new.key)) + big_endian(5, 4 * len(new.key))
    return _command(_NEWSET, CREATE, text(2, new.name), big_endian(3, flags), key, value, big_endian(10, number))


def _element(command: int, element: Element, value: Values | str = ()) -> bytes:
    where, key = element
    parts = nested(1, attribute(1, pack(where.key, key)))
    if isinstance(value, str):
        parts += nested(2, jump_verdict(value))
    elif value:
        parts += nested(2, attribute(1, pack(where.value, value)))
    return _command(command, CREATE if command == _NEWSETELEM else 0, text(2, where.name), nested(3, nested(1, parts)))
