"""How a client reaches its server: which proxy it takes, TCP keep-alive, and the words for a failure.

The rules are those of Go clients, so that kubette reaches whatever kubectl reaches from the same shell.
"""

from __future__ import annotations

import ipaddress
import os
import socket
from collections.abc import Mapping
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

KEEP_ALIVE_SECONDS = 30
SOCKS_SCHEMES = ("socks5", "socks5h")
MAX_RETRIES = 10


def proxy_for(server: str, named: str = "") -> URL | None:
    """The proxy that the kubeconfig names, or else the environment's. Raises `ValueError`."""
    target = URL(server)
    text = named or ("" if _is_exempt(target) else _variable(f"{target.scheme}_proxy"))
    if not text:
        return None
    proxy = URL(text if "://" in text else f"http://{text}")
    if proxy.scheme not in ("http", "https", *SOCKS_SCHEMES) or not proxy.host:
        raise ValueError("the proxy must be an http, https or socks5 URL")
    return proxy


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _is_exempt(target: URL) -> bool:
    host = target.raw_host or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        address = None
    if host == "localhost" or (address and address.is_loopback):
        return True
    for entry in _variable("no_proxy").lower().replace(" ", "").split(","):
        if entry == "*":
            return True
        if not entry.startswith("[") and entry.count(":") > 1:  # an IPv6 address or network, with no port
            name = entry
        else:
            name = entry.removesuffix(f":{target.port}").strip("[]").removeprefix("*")
        try:
            matches = address is not None and address in ipaddress.ip_network(name, strict=False)
        except ValueError:
            matches = False
        # "example.com" covers that name and those below it, and ".example.com" only those below.
        if matches or (name and not address and (host == name or host.endswith("." + name.removeprefix(".")))):
            return True
    return False


def connector(limit: int, proxy: URL | None = None) -> aiohttp.BaseConnector:
    """It deals with a SOCKS proxy itself. An HTTP proxy is an argument of each request."""
    if proxy and proxy.scheme in SOCKS_SCHEMES:
        return _SocksConnector(proxy, limit)
    return aiohttp.TCPConnector(limit=limit, socket_factory=lambda info: _kept_alive(socket.socket(*info[:3])))


def _kept_alive(sock: socket.socket) -> socket.socket:
    """Without probes, a watch would not notice that its server's host has vanished."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # the second is macOS's name for the first
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEP_ALIVE_SECONDS)
    return sock


class _SocksConnector(aiohttp.BaseConnector):
    def __init__(self, proxy: URL, limit: int) -> None:
        super().__init__(limit=limit)
        self._proxy = proxy

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        from python_socks import ProxyError, ProxyType
        from python_socks.async_.asyncio import Proxy

        url, host = self._proxy, req.url.raw_host or ""
        proxy = Proxy(ProxyType.SOCKS5, url.host or "", url.port or 1080, url.user, url.password, rdns=True)
        try:
            sock = _kept_alive(await proxy.connect(host, req.port or 0, timeout.sock_connect))
        except ProxyError as error:
            raise ConnectionError(f"socks connect: {error}") from None
        tls: dict[str, Any] = {"ssl": req.ssl, "server_hostname": req.server_hostname or host} if req.is_ssl() else {}
        return (await self._loop.create_connection(lambda: ResponseHandler(self._loop), sock=sock, **tls))[1]


def retry_after(status: int, headers: Mapping[str, str]) -> float | None:
    """The seconds after which a response asks for its request to be sent again, if it does."""
    seconds = headers.get("Retry-After", "")
    return float(seconds) if (status == 429 or 500 <= status < 600) and seconds.isdecimal() else None


def describe_failure(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "context deadline exceeded"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"tls: failed to verify certificate: {getattr(error.certificate_error, 'verify_message', error)}"
    if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, ConnectionRefusedError):
        return f"dial tcp {error.host}:{error.port}: connect: connection refused"
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "EOF"
    return str(error) or type(error).__name__
