"""Checks of the hosts and URLs that users give."""

import ipaddress
from urllib.parse import SplitResult, urlsplit


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def http_url(text: str) -> SplitResult | None:
    """None unless it is an http or https URL with a host, and with a port that can be dialled if it has one."""
    try:
        url = urlsplit(text)
        return url if url.scheme in ("http", "https") and url.hostname and url.port != 0 else None
    except ValueError:
        return None
