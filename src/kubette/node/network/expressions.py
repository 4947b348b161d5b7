"""The expressions that nftables rules are made of, encoded for the kernel. A rule is its expressions, joined.

An expression loads a field of the packet into a register, tests a register, or acts. The rule ends at the first test
that fails. Every field takes one 32-bit register, so the key of a set is its fields in consecutive registers.
"""

from __future__ import annotations

import socket
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kubette.node.network.netlink import attribute, big_endian, nested, text

PROTOCOLS = {"TCP": 6, "UDP": 17, "SCTP": 132}
Value = str | int  # an IPv4 address, or a number

_VERDICT_REGISTER, _FIRST_REGISTER = 0, 8
_NETWORK_HEADER, _TRANSPORT_HEADER = 1, 2
_META_MARK, _META_IIFGROUP, _META_L4PROTO, _META_OIF = 3, 21, 16, 5
_CT_STATE, _CT_MARK = 0, 3
_ESTABLISHED_OR_RELATED = 0b110
_EQUAL, _NOT_EQUAL = 0, 1
_DROP, _ACCEPT, _JUMP, _GOTO, _RETURN = 0, 1, -3, -4, -5
_SNAT, _DNAT = 0, 1
_UPDATE, _DELETE = 1, 2
_ICMP_UNREACHABLE, _PORT_UNREACHABLE = 0, 3


class Type(NamedTuple):
    number: int  # only for `nft list ruleset`
    layout: str

    def pack(self, value: Value) -> bytes:
        return socket.inet_aton(value) if isinstance(value, str) else struct.pack(self.layout, value)


ADDRESS, PROTOCOL_NUMBER, PORT, NUMBER = Type(7, "!I"), Type(12, "B"), Type(13, "!H"), Type(19, "I")


def pack(types: Sequence[Type], values: Sequence[Value]) -> bytes:
    return b"".join(kind.pack(value).ljust(4, b"\0") for kind, value in zip(types, values, strict=True))


class Set(NamedTuple):
    """A set, or with `value` or `verdicts` a map."""

    name: str
    key: tuple[Type, ...]
    value: tuple[Type, ...] = ()
    verdicts: bool = False  # each key leads to a chain
    dynamic: bool = False  # rules add its elements, which expire


class Field(NamedTuple):
    type: Type
    load: Callable[[int], bytes]  # into this register


def _expression(name: str, *attributes: bytes) -> bytes:
    return nested(1, text(1, name), nested(2, *attributes))


def _data(kind: int, value: bytes) -> bytes:
    return nested(kind, attribute(1, value))


def _payload(kind: Type, header: int, offset: int, size: int) -> Field:
    place = big_endian(2, header) + big_endian(3, offset) + big_endian(4, size)
    return Field(kind, lambda register: _expression("payload", big_endian(1, register), place))


def _keyed(kind: Type, name: str, key: int) -> Field:
    return Field(kind, lambda register: _expression(name, big_endian(1, register), big_endian(2, key)))


SOURCE = _payload(ADDRESS, _NETWORK_HEADER, 12, 4)
DESTINATION = _payload(ADDRESS, _NETWORK_HEADER, 16, 4)
DESTINATION_PORT = _payload(PORT, _TRANSPORT_HEADER, 2, 2)
PROTOCOL = _keyed(PROTOCOL_NUMBER, "meta", _META_L4PROTO)
INPUT_GROUP = _keyed(NUMBER, "meta", _META_IIFGROUP)
OUTPUT_LINK = _keyed(NUMBER, "meta", _META_OIF)
MARK = _keyed(NUMBER, "meta", _META_MARK)
CONNECTION_MARK = _keyed(NUMBER, "ct", _CT_MARK)


def constant(kind: Type, value: Value) -> Field:
    return Field(kind, lambda register: _expression("immediate", big_endian(1, register), _data(2, kind.pack(value))))


def random_below(limit: int) -> Field:
    choice = big_endian(2, limit) + big_endian(3, 1)
    return Field(NUMBER, lambda register: _expression("numgen", big_endian(1, register), choice))


def _load(*fields: Field) -> bytes:
    return b"".join(field.load(_FIRST_REGISTER + place) for place, field in enumerate(fields))


# Tests


def _compare(operator: int, value: bytes) -> bytes:
    return _expression("cmp", big_endian(1, _FIRST_REGISTER), big_endian(2, operator), _data(3, value))


def equals(field: Field, value: Value) -> bytes:
    return _load(field) + _compare(_EQUAL, field.type.pack(value))


def differs(field: Field, value: Value) -> bytes:
    return _load(field) + _compare(_NOT_EQUAL, field.type.pack(value))


def between(field: Field, first: Value, last: Value) -> bytes:
    bounds = _data(3, field.type.pack(first)) + _data(4, field.type.pack(last))
    return _load(field) + _expression("range", big_endian(1, _FIRST_REGISTER), big_endian(2, _EQUAL), bounds)


def _is_established() -> bytes:
    registers = big_endian(1, _FIRST_REGISTER) + big_endian(2, _FIRST_REGISTER)
    bits = _data(4, NUMBER.pack(_ESTABLISHED_OR_RELATED)) + _data(5, bytes(4))
    masked = _expression("bitwise", registers, big_endian(3, 4), bits)
    return _load(_keyed(NUMBER, "ct", _CT_STATE)) + masked + _compare(_NOT_EQUAL, bytes(4))


ESTABLISHED = _is_established()


def _lookup(where: Set, result_register: int | None = None) -> bytes:
    result = b"" if result_register is None else big_endian(3, result_register)
    return _expression("lookup", text(1, where.name), big_endian(2, _FIRST_REGISTER), result)


def is_in(where: Set, *key: Field) -> bytes:
    return _load(*key) + _lookup(where)


# Actions. One that takes its value from a map is also a test that the key is there.


def _verdict(code: int, chain: str = "") -> bytes:
    return nested(2, big_endian(1, code), text(2, chain) if chain else b"")


def _immediate(verdict: bytes) -> bytes:
    return _expression("immediate", big_endian(1, _VERDICT_REGISTER), nested(2, verdict))


ACCEPT, DROP = _immediate(_verdict(_ACCEPT)), _immediate(_verdict(_DROP))
RETURN = _immediate(_verdict(_RETURN))
REJECT = _expression("reject", big_endian(1, _ICMP_UNREACHABLE), attribute(2, bytes([_PORT_UNREACHABLE])))


def jump(chain: str) -> bytes:
    return _immediate(_verdict(_JUMP, chain))


def goto(chain: str) -> bytes:
    return _immediate(_verdict(_GOTO, chain))


def jump_verdict(chain: str) -> bytes:
    """As the value of a map's element."""
    return _verdict(_JUMP, chain)


def jump_by(where: Set, *key: Field) -> bytes:
    return _load(*key) + _lookup(where, _VERDICT_REGISTER)


def mark_by(where: Set, *key: Field) -> bytes:
    store = _expression("meta", big_endian(2, _META_MARK), big_endian(3, _FIRST_REGISTER))
    return _load(*key) + _lookup(where, _FIRST_REGISTER) + store


def mark_connection_by(where: Set, *key: Field) -> bytes:
    store = _expression("ct", big_endian(2, _CT_MARK), big_endian(4, _FIRST_REGISTER))
    return _load(*key) + _lookup(where, _FIRST_REGISTER) + store


def _nat(kind: int, *, with_port: bool) -> bytes:
    port = big_endian(5, _FIRST_REGISTER + 1) if with_port else b""
    return _expression("nat", big_endian(1, kind), big_endian(2, socket.AF_INET), big_endian(3, _FIRST_REGISTER), port)


def snat(address: str) -> bytes:
    return _load(constant(ADDRESS, address)) + _nat(_SNAT, with_port=False)


def dnat(address: str, port: int) -> bytes:
    return _load(constant(ADDRESS, address), constant(PORT, port)) + _nat(_DNAT, with_port=True)


def dnat_by(where: Set, *key: Field) -> bytes:
    """To the address and port that the map gives."""
    return _load(*key) + _lookup(where, _FIRST_REGISTER) + _nat(_DNAT, with_port=True)


def _change(where: Set, operation: int, key: Sequence[Field], value: Sequence[Field], *more: bytes) -> bytes:
    registers = big_endian(4, _FIRST_REGISTER) + big_endian(5, _FIRST_REGISTER + len(key))
    return _load(*key, *value) + _expression("dynset", text(1, where.name), big_endian(3, operation), registers, *more)


def remember(where: Set, key: Sequence[Field], value: Field, seconds: int) -> bytes:
    """Adds an element to a dynamic map. If it is there already, only its time starts again."""
    return _change(where, _UPDATE, key, [value], attribute(6, struct.pack("!Q", seconds * 1000)))


def forget(where: Set, *key: Field) -> bytes:
    # The kernel wants a value even to delete from a map.
    return _change(where, _DELETE, key, [constant(kind, 0) for kind in where.value])
