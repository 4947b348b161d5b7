"""URLs, IP addresses, CIDRs, and the named formats of `format`."""

import functools
import ipaddress
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from kubette.api import errors, names
from kubette.cel import formats
from kubette.cel.functions import define, defines, first, scan, scan_twice
from kubette.cel.values import NONE, EvalError, Optional

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def succeeds(parse: Callable[..., object]) -> Callable[..., bool]:
    """Turns `url` into `isURL`, and so on."""

    def check(*args: Any) -> bool:
        try:
            parse(*args)
        except EvalError:
            return False
        return True

    return check


@dataclass(frozen=True)
class Url:
    cel_type = "kubernetes.URL"
    parts: formats.Url

    @property
    def host_and_port(self) -> tuple[str, str]:
        found = re.fullmatch(r"(.*):([0-9]*)", self.parts.host)
        return (found[1].strip("[]"), found[2]) if found else (self.parts.host.strip("[]"), "")

    def escaped_path(self) -> str:
        path = self.parts.path
        return (
            path if re.fullmatch(r"[-\w.~!$&'()*+,;=:@\[\]%/]*", path, re.ASCII) else quote(unquote(path), "/$&+,:;=@")
        )


@defines("url(string) URL", cost=scan, size=first)
def _url(text: str) -> Url:
    try:
        return Url(formats.request_url(text))
    except ValueError as error:
        raise EvalError(f"URL parse error during conversion from string: parse {errors.quote(text)}: {error}") from None


define("isURL(string) bool", succeeds(_url))
define("URL .getScheme() string", lambda url: url.parts.scheme)
define("URL .getHost() string", lambda url: url.parts.host)
define("URL .getHostname() string", lambda url: url.host_and_port[0])
define("URL .getPort() string", lambda url: url.host_and_port[1])
define("URL .getEscapedPath() string", Url.escaped_path)
define("URL .getQuery() map<string;list<string>>", lambda url: url.parts.query_values())


@dataclass(frozen=True)
class Ip:
    cel_type = "net.IP"
    address: _Address

    def is_global_unicast(self) -> bool:
        address = self.address
        special = address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
        return not special and str(address) != "255.255.255.255"

    def is_link_local_multicast(self) -> bool:
        packed = self.address.packed
        return packed[:3] == b"\xe0\0\0" if len(packed) == 4 else packed[0] == 0xFF and packed[1] & 0x0F == 2


@dataclass(frozen=True)
class Cidr:
    cel_type = "net.CIDR"
    address: _Address
    bits: int

    @property
    def network(self) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
        return ipaddress.ip_network(f"{self.address}/{self.bits}", strict=False)


@defines("ip(string) IP", cost=scan)
def _ip(text: str) -> Ip:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise EvalError(f"IP Address {errors.quote(text)} parse error during conversion from string") from None
    if "%" in text:
        raise EvalError(f"IP address {errors.quote(text)} with zone value is not allowed")
    if getattr(address, "ipv4_mapped", None):
        raise EvalError(f"IPv4-mapped IPv6 address {errors.quote(text)} is not allowed")
    return Ip(address)


@defines("cidr(string) CIDR", cost=scan)
def _cidr(text: str) -> Cidr:
    host, _, bits = text.rpartition("/")
    if not (
        re.fullmatch("0|[1-9][0-9]{0,2}", bits) and succeeds(_ip)(host) and int(bits) <= (128 if ":" in host else 32)
    ):
        raise EvalError(f"network address parse error during conversion from string: {errors.quote(text)}")
    return Cidr(_ip(host).address, int(bits))


def _covers(cidr: Cidr, other: Cidr) -> bool:
    return cidr.bits <= other.bits and other.address in cidr.network


define("isIP(string) bool", succeeds(_ip), scan)
define("ip.isCanonical(string) bool", lambda text: str(_ip(text).address) == text, scan_twice)
define("string(IP) string", lambda ip: str(ip.address))
define("IP .family() int", lambda ip: ip.address.version)
define("IP .isUnspecified() bool", lambda ip: ip.address.is_unspecified)
define("IP .isLoopback() bool", lambda ip: ip.address.is_loopback)
define("IP .isLinkLocalUnicast() bool", lambda ip: ip.address.is_link_local)
define("IP .isLinkLocalMulticast() bool", Ip.is_link_local_multicast)
define("IP .isGlobalUnicast() bool", Ip.is_global_unicast)
define("isCIDR(string) bool", succeeds(_cidr), scan)
define("string(CIDR) string", lambda cidr: f"{cidr.address}/{cidr.bits}")
define("CIDR .ip() IP", lambda cidr: Ip(cidr.address))
define("CIDR .prefixLength() int", lambda cidr: cidr.bits)
define("CIDR .masked() CIDR", lambda cidr: Cidr(cidr.network.network_address, cidr.bits))
define("CIDR .containsIP(IP) bool", lambda cidr, ip: ip.address in cidr.network, lambda *_: 4)
define("CIDR .containsIP(string) bool", lambda cidr, text: _ip(text).address in cidr.network, lambda _, n: 4 + scan(n))
define("CIDR .containsCIDR(CIDR) bool", _covers, lambda *_: 7)
define("CIDR .containsCIDR(string) bool", lambda cidr, text: _covers(cidr, _cidr(text)), lambda _, n: 7 + scan(n))


@dataclass(frozen=True)
class NamedFormat:
    cel_type = "kubernetes.NamedFormat"
    complaints: Callable[[str], Sequence[str]]


def _prefix(rule: names.NameRule) -> NamedFormat:
    return NamedFormat(lambda text: rule(text[:-2] + "a" if len(text) > 1 and text.endswith("-") else text))


def _schema_format(name: str, complaint: str) -> NamedFormat:
    return NamedFormat(lambda text: () if formats.FORMATS[name](text) else (complaint,))


_LABELS = {
    "dns1123Label": names.dns_label,
    "dns1123Subdomain": names.dns_subdomain,
    "dns1035Label": names.dns_1035_label,
}
_FORMATS = {
    **{name: NamedFormat(rule) for name, rule in _LABELS.items()},
    **{f"{name}Prefix": _prefix(rule) for name, rule in _LABELS.items()},
    "qualifiedName": NamedFormat(names.qualified_name),
    "labelValue": NamedFormat(names.label_value),
    "uri": _schema_format("uri", "invalid URI for request"),
    "uuid": _schema_format("uuid", "does not match the UUID format"),
    "byte": _schema_format("byte", "invalid base64"),
    "date": _schema_format("date", "invalid date"),
    "datetime": _schema_format("datetime", "invalid datetime"),
}
for _name in _FORMATS:
    define(f"format.{_name}() NamedFormat", functools.partial(_FORMATS.get, _name))
define(
    "format.named(string) optional<NamedFormat>", lambda name: Optional(_FORMATS[name]) if name in _FORMATS else NONE
)


@defines("NamedFormat .validate(string) optional<list<string>>", cost=lambda _, size: 32 * scan(size))
def _validate(form: NamedFormat, text: str) -> Optional:
    return Optional(list(complaints)) if (complaints := form.complaints(text)) else NONE
