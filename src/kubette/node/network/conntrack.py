"""The kernel's connection tracking. A UDP flow keeps its first endpoint for as long as it has an entry there."""

from __future__ import annotations

import contextlib
import socket
import struct
from collections.abc import Container

from kubette.node.network.netlink import Netlink, attribute, dump_request, message, native, nested, parse_attributes

_GET, _DELETE = 0x101, 0x102
_HEAD = struct.pack("BBH", socket.AF_INET, 0, 0)
_ORIGINAL, _REPLY, _FILTER = 1, 2, 25
_TUPLE_IP, _TUPLE_PROTOCOL = 1, 2
_SOURCE_IP, _DESTINATION_IP = 1, 2
_PROTOCOL_NUMBER, _SOURCE_PORT, _DESTINATION_PORT = 1, 2, 3
_FILTER_ORIGINAL, _BY_PROTOCOL, _BY_DESTINATION_PORT = 1, 1 << 3, 1 << 5


def forget_udp_flows(netlink: Netlink, addresses: Container[str], port: int, kept: Container[tuple[str, int]]) -> None:
    """Deletes the flows to this port of these addresses, but for those that a kept endpoint answers."""
    wanted = attribute(_PROTOCOL_NUMBER, bytes([socket.IPPROTO_UDP])) + attribute(_DESTINATION_PORT, port.to_bytes(2))
    only = nested(_FILTER, native(_FILTER_ORIGINAL, _BY_PROTOCOL | _BY_DESTINATION_PORT))
    request = dump_request(_GET, _HEAD, nested(_ORIGINAL, nested(_TUPLE_PROTOCOL, wanted)), only)
    for answer in netlink.dump("list UDP flows", request):
        flow = parse_attributes(answer[len(_HEAD) :])
        address, _ = _end(flow[_ORIGINAL], _DESTINATION_IP, _DESTINATION_PORT)
        if address in addresses and _end(flow[_REPLY], _SOURCE_IP, _SOURCE_PORT) not in kept:
            with contextlib.suppress(FileNotFoundError):  # it has just expired
                netlink.request("delete a UDP flow", message(_DELETE, 0, _HEAD, nested(_ORIGINAL, flow[_ORIGINAL])))


def _end(direction: bytes, address_kind: int, port_kind: int) -> tuple[str, int]:
    parts = parse_attributes(direction)
    address = parse_attributes(parts[_TUPLE_IP])[address_kind]
    return socket.inet_ntoa(address), int.from_bytes(parse_attributes(parts[_TUPLE_PROTOCOL])[port_kind])
