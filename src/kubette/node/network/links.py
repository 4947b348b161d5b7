"""Netlink messages for links, addresses and routes. The caller chooses each link's index, so nothing is read back."""

from __future__ import annotations

import ipaddress
import socket
import struct

from kubette.node.network.netlink import CREATE, REPLACE, attribute, message, native, nested, text

LOOPBACK_INDEX = 1
FORWARDING, RP_FILTER, ROUTE_LOCALNET = 1, 8, 26  # a link's IPv4 settings, as under /proc/sys/net/ipv4/conf

_NEWLINK, _NEWADDR, _NEWROUTE, _DELROUTE = 16, 20, 24, 25
_IFLA_IFNAME, _IFLA_LINKINFO, _IFLA_AF_SPEC, _IFLA_GROUP, _IFLA_NET_NS_FD = 3, 18, 26, 27, 28
_INFO_KIND, _INFO_DATA, _VETH_PEER, _INET_CONF = 1, 2, 1, 1
_IFF_UP = 1
_IFA_ADDRESS, _IFA_LOCAL = 1, 2
_RTA_DST, _RTA_OIF, _RTA_GATEWAY = 1, 4, 5
_MAIN_TABLE, _STATIC_PROTOCOL, _ONLINK = 254, 4, 4
_SCOPE_UNIVERSE, _SCOPE_LINK, _SCOPE_HOST, _SCOPE_ANY = 0, 253, 254, 255
_ANY_TYPE, _UNICAST, _LOCAL = 0, 1, 2


def _link(index: int, flags: int = 0) -> bytes:
    return struct.pack("BxHiII", socket.AF_UNSPEC, 0, index, flags, flags)


def add_veth(index: int, group: int, peer_index: int, peer_namespace: int) -> bytes:
    """The peer is named eth0, in the namespace of that descriptor."""
    peer = attribute(_VETH_PEER, _link(peer_index), text(_IFLA_IFNAME, "eth0"), native(_IFLA_NET_NS_FD, peer_namespace))
    kind = nested(_IFLA_LINKINFO, text(_INFO_KIND, "veth"), nested(_INFO_DATA, peer))
    return message(_NEWLINK, CREATE, _link(index), text(_IFLA_IFNAME, f"veth{index}"), native(_IFLA_GROUP, group), kind)


def set_up(index: int, *enabled: int) -> bytes:
    """Brings the link up, with these IPv4 settings turned on."""
    settings = nested(_INET_CONF, *(native(setting, 1) for setting in enabled))
    return message(_NEWLINK, 0, _link(index, _IFF_UP), nested(_IFLA_AF_SPEC, nested(socket.AF_INET, settings)))


def add_address(index: int, address: str) -> bytes:
    head, packed = struct.pack("BBBBI", socket.AF_INET, 32, 0, _SCOPE_UNIVERSE, index), socket.inet_aton(address)
    return message(_NEWADDR, CREATE, head, attribute(_IFA_ADDRESS, packed), attribute(_IFA_LOCAL, packed))


def _route(destination: str, scope: int, kind: int, flags: int = 0) -> bytes:
    network = ipaddress.IPv4Network(destination)
    head = struct.pack(
        "BBxxBBBBI", socket.AF_INET, network.prefixlen, _MAIN_TABLE, _STATIC_PROTOCOL, scope, kind, flags
    )
    return head + attribute(_RTA_DST, network.network_address.packed)


def set_route(destination: str, index: int, gateway: str = "") -> bytes:
    if gateway:
        route = _route(destination, _SCOPE_UNIVERSE, _UNICAST, _ONLINK)
        route += attribute(_RTA_GATEWAY, socket.inet_aton(gateway))
    else:
        route = _route(destination, _SCOPE_LINK, _UNICAST)
    return message(_NEWROUTE, CREATE | REPLACE, route, native(_RTA_OIF, index))


def set_local_route(destination: str) -> bytes:
    """The namespace itself answers for the address."""
    route = _route(destination, _SCOPE_HOST, _LOCAL)
    return message(_NEWROUTE, CREATE | REPLACE, route, native(_RTA_OIF, LOOPBACK_INDEX))


def delete_route(destination: str, index: int) -> bytes:
    return message(_DELROUTE, 0, _route(destination, _SCOPE_ANY, _ANY_TYPE), native(_RTA_OIF, index))
