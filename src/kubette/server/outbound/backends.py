"""Reaches the HTTPS servers that objects name: webhooks and extension API servers."""

from __future__ import annotations

import asyncio
import base64
import ssl
from collections.abc import Mapping
from dataclasses import dataclass

import aiohttp
from yarl import URL

from kubette.api.interfaces import ServiceResolver
from kubette.api.objects import Obj
from kubette.client.tls import client_context


class Unreachable(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Backend:
    origin: str  # as messages and the Host header name it
    address: URL  # what is dialled
    server_name: str
    path: str
    tls: ssl.SSLContext

    async def dial(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        host, port = self.address.raw_host, self.address.port
        return await asyncio.open_connection(host, port, ssl=self.tls, server_hostname=self.server_name)


class Backends:
    def __init__(self, resolver: ServiceResolver) -> None:
        self._resolver = resolver
        self._session: aiohttp.ClientSession | None = None

    def locate(self, config: Obj, identity: str = "") -> Backend:
        """For a webhook's clientConfig or an APIService's spec. `identity` is our certificate and key."""
        try:
            authority = base64.b64decode(config.get("caBundle") or "").decode(errors="replace")
            tls = client_context(authority, identity, insecure=bool(config.get("insecureSkipTLSVerify")))
            if not (service := config.get("service")):
                url = URL(config.get("url") or "")
                return Backend(str(url.origin()), url.origin(), url.raw_host or "", url.raw_path, tls)
        except ValueError as error:
            raise Unreachable(str(error)) from None
        namespace, name, port = service["namespace"], service["name"], service.get("port") or 443
        if (local := self._resolver.resolve(namespace, name, port)) is None:
            raise Unreachable(
                f'no endpoints available for service "{name}": '
                f"no local address stands in for port {port} of {namespace}/{name}"
            )
        host, address = f"{name}.{namespace}.svc", URL.build(scheme="https", host=local[0], port=local[1])
        return Backend(f"https://{host}:{port}", address, host, service.get("path") or "", tls)

    async def send(
        self, backend: Backend, method: str, target: str, headers: Mapping[str, str], body: bytes = b""
    ) -> aiohttp.ClientResponse:
        """Returns with the response's headers. Never follows a redirect, and leaves timeouts to the caller."""
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return await self._session.request(
            method,
            URL(f"{backend.address}{target}", encoded=True),
            headers=[("Host", backend.origin.removeprefix("https://")), *headers.items()],
            data=body or None,
            ssl=backend.tls,
            server_hostname=backend.server_name,
            allow_redirects=False,
        )

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()


async def read_limited(response: aiohttp.ClientResponse, limit: int) -> bytes:
    data = bytearray()
    while piece := await response.content.readany():
        data += piece
        if len(data) > limit:
            raise Unreachable(f"the answer is longer than {limit} bytes")
    return bytes(data)
