"""IP addresses and CIDRs in objects: lenient for the older fields, strict for the newer."""

import re
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from kubette.api.errors import FieldError, quote
from kubette.api.objects import Obj, dig
from kubette.api.pods import PROCESS_POD_RANGE

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
_LEADING_ZEROS = re.compile(r"(?<![0-9a-fA-F])0+(?=[0-9a-fA-F])")
_BYTE = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
# Nearly every endpoint has such an address, and the pattern is ten times faster than parsing it.
is_ordinary_ipv4 = re.compile(rf"(?!(?:0|127|169|224)\.){_BYTE}(?:\.{_BYTE}){{3}}").fullmatch
_MAX_LENGTH = 100
_NOT_AN_IP = "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)"
_NOT_A_CIDR = "must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)"
_FUTURE = "will be considered invalid in a future Kubernetes release"


def _as_written(text: str) -> Address | None:
    try:
        return None if "%" in text or len(text) > _MAX_LENGTH else ip_address(_LEADING_ZEROS.sub("", text))
    except ValueError:
        return None


def parse_ip(text: str) -> Address | None:
    """Leading zeros are decimal, and an IPv4-mapped address is its IPv4 address."""
    address = _as_written(text)
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address


def parse_cidr(text: str) -> Network | None:
    """Bits beyond the prefix are dropped."""
    host, _, length = text.partition("/")
    address = _as_written(host)
    if address is None or not (length.isascii() and length.isdigit() and len(length) < 10):
        return None
    if (bits := int(length)) > address.max_prefixlen:
        return None
    if isinstance(address, IPv6Address) and address.ipv4_mapped and bits >= 96:
        address, bits = address.ipv4_mapped, bits - 96
    return ip_network((address, bits), strict=False)


def family_of(address: Address | Network) -> str:
    return f"IPv{address.version}"


def is_dual_stack(cidrs: Sequence[str]) -> bool:
    """Whether these are one CIDR of each family."""
    return sorted(network.version if network else 0 for network in map(parse_cidr, cidrs)) == [4, 6]


def canonical_ip(text: str) -> tuple[str, ...]:
    """A name rule."""
    if (address := parse_ip(text)) is None:
        return (_NOT_AN_IP,)
    return () if text == str(address) else (_oddity(text, str(address)),)


def validate_ip(text: str, path: str, *, strict: bool = False) -> Iterator[FieldError]:
    if not is_ordinary_ipv4(text) and (strict or parse_ip(text) is None):
        yield from (FieldError.invalid(path, text, problem) for problem in canonical_ip(text))


def validate_cidr(text: str, path: str, *, strict: bool = False) -> Iterator[FieldError]:
    if (network := parse_cidr(text)) is None:
        yield FieldError.invalid(path, text, _NOT_A_CIDR)
    elif strict and parse_ip(text.partition("/")[0]) != network.network_address:
        yield FieldError.invalid(path, text, "must not have bits set beyond the prefix length")
    elif strict and text != str(network):
        yield FieldError.invalid(path, text, _oddity(text, str(network)))


def validate_interface_address(text: str, path: str) -> Iterator[FieldError]:
    """An address with the length of its network's prefix."""
    if (network := parse_cidr(text)) is None:
        yield FieldError.invalid(
            path, text, "must be a valid address in CIDR form, (e.g. 10.9.8.7/24 or 2001:db8::1/64)"
        )
    elif text != (canonical := f"{parse_ip(text.partition('/')[0])}/{network.prefixlen}"):
        yield FieldError.invalid(path, text, f"must be in canonical form ({quote(canonical)})")


def _oddity(text: str, canonical: str) -> str:
    if ":" in canonical:
        return f"must be in canonical form ({quote(canonical)})"
    return "must not be an IPv4-mapped IPv6 address" if ":" in text else "must not have leading 0s"


def validate_routable_ip(text: str, path: str) -> Iterator[FieldError]:
    """For an address that traffic is sent to from every node."""
    if is_ordinary_ipv4(text):
        return
    if (address := parse_ip(text)) is None:
        yield FieldError.invalid(path, text, _NOT_AN_IP)
    elif address.is_unspecified:
        yield FieldError.invalid(path, text, f"may not be unspecified ({text})")
    elif address.is_loopback:
        yield FieldError.invalid(path, text, "may not be in the loopback range (127.0.0.0/8, ::1/128)")
    elif address.is_link_local:
        yield FieldError.invalid(path, text, "may not be in the link-local range (169.254.0.0/16, fe80::/10)")
    elif address.is_multicast and _is_link_scoped(address):
        yield FieldError.invalid(path, text, "may not be in the link-local multicast range (224.0.0.0/24, ff02::/10)")


def validate_endpoint_ip(text: str, endpoint: Obj, path: str) -> Iterator[FieldError]:
    """Unlike upstream, this accepts the loopback address of a pod of the process runtime."""
    if is_ordinary_ipv4(text):
        return
    address = parse_ip(text)
    if not (address and address in PROCESS_POD_RANGE and dig(endpoint, "targetRef", "kind") == "Pod"):
        yield from validate_routable_ip(text, path)


def _is_link_scoped(multicast: Address) -> bool:
    return multicast.packed[1] & 0x0F == 2 if multicast.version == 6 else str(multicast).startswith("224.0.0.")


def ip_warnings(text: str, path: str) -> Iterator[str]:
    if is_ordinary_ipv4(text) or (address := parse_ip(text)) is None or text == (canonical := str(address)):
        return
    if address.version == 4:
        yield f"{path}: non-standard IP address {quote(text)} {_FUTURE}: use {quote(canonical)}"
    else:
        yield f"{path}: IPv6 address {quote(text)} should be in RFC 5952 canonical format ({quote(canonical)})"


def cidr_warnings(text: str, path: str) -> Iterator[str]:
    if (network := parse_cidr(text)) is None or text == (canonical := str(network)):
        return
    address = parse_ip(text.partition("/")[0])
    if ambiguous := address != network.network_address:
        meanings = f"{quote(canonical)} or {quote(f'{address}/{network.max_prefixlen}')}"
        yield f"{path}: CIDR value {quote(text)} is ambiguous in this context (should be {meanings}?)"
    if network.version == 4 and text != f"{address}/{network.prefixlen}":
        yield f"{path}: non-standard CIDR value {quote(text)} {_FUTURE}: use {quote(canonical)}"
    elif not ambiguous:
        yield f"{path}: IPv6 CIDR value {quote(text)} should be in RFC 5952 canonical format ({quote(canonical)})"
