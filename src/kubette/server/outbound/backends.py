"""Reaches the HTTPS servers that objects name: webhooks and extension API servers."""

from __future__ import annotations

import asyncio
import base64
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from kubette.api.errors import ApiError
from kubette.api.interfaces import ServiceResolver
from kubette.api.objects import Obj
from kubette.client.tls import client_context
from kubette.server.outbound.service_pods import ServicePods
from kubette.streaming.directions import read_limited


class Unreachable(Exception):
    """The message says why."""


class NoEndpoints(Unreachable):
    def __init__(self, service: str, why: str) -> None:
        super().__init__(f'no endpoints available for service "{service}": {why}')


@dataclass(frozen=True)
class Backend:
    origin: str  # as messages and the Host header name it
    address: URL  # what is dialled
    server_name: str
    path: str
    tls: ssl.SSLContext
    via_pods: bool = False  # whether `address` is a Service's name, whose pods are reached through their nodes


class _PodConnector(aiohttp.BaseConnector):
    def __init__(self, pods: ServicePods) -> None:
        super().__init__(limit=0)
        self._pods = pods

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: object, timeout: object) -> ResponseHandler:
        loop, connection = asyncio.get_running_loop(), await _dial_pod(self._pods, req.url)
        _, protocol = await loop.create_connection(
            lambda: ResponseHandler(loop),
            sock=connection,
            ssl=cast(ssl.SSLContext, req.ssl),
            server_hostname=req.server_hostname,
        )
        return protocol


async def _dial_pod(pods: ServicePods, address: URL) -> socket.socket:
    name, namespace, _ = (address.raw_host or "").split(".")
    try:
        return await pods.dial(namespace, name, address.port or 443)
    except ApiError as error:
        raise NoEndpoints(name, error.message) from None


class Backends:
    def __init__(self, resolver: ServiceResolver, pods: ServicePods) -> None:
        self._resolver, self._pods = resolver, pods
        self._sessions: dict[bool, aiohttp.ClientSession] = {}  # by `via_pods`

    async def dial(self, backend: Backend) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Raises OSError."""
        address, tls, name = backend.address, backend.tls, backend.server_name
        if not backend.via_pods:
            return await asyncio.open_connection(address.raw_host, address.port, ssl=tls, server_hostname=name)
        try:
            connection = await _dial_pod(self._pods, address)
        except NoEndpoints as error:
            raise OSError(str(error)) from None
        return await asyncio.open_connection(sock=connection, ssl=tls, server_hostname=name)

    def locate(self, config: Obj, identity: str = "") -> Backend:
        """For a webhook's clientConfig or an APIService's spec. `identity` is our certificate and key."""
        try:
            ca = base64.b64decode(config.get("caBundle") or "").decode(errors="replace")
            tls = client_context(ca, identity, insecure=bool(config.get("insecureSkipTLSVerify")))
            if not (service := config.get("service")):
                url = URL(config.get("url") or "")
                return Backend(str(url.origin()), url.origin(), url.raw_host or "", url.raw_path, tls)
        except ValueError as error:
            raise Unreachable(str(error)) from None
        namespace, name, port = service["namespace"], service["name"], service.get("port") or 443
        host, path = f"{name}.{namespace}.svc", service.get("path") or ""
        origin = f"https://{host}:{port}"
        if local := self._resolver.resolve(namespace, name, port):
            return Backend(origin, URL.build(scheme="https", host=local[0], port=local[1]), host, path, tls)
        if not self._pods.ready(namespace, name, port):
            raise NoEndpoints(
                name, f"no local address stands in for port {port} of {namespace}/{name}, and no pod behind it is ready"
            )
        return Backend(origin, URL(origin), host, path, tls, via_pods=True)

    async def send(
        self, backend: Backend, method: str, target: str, headers: Mapping[str, str], body: bytes = b""
    ) -> aiohttp.ClientResponse:
        """Returns with the response's headers. Never follows a redirect, and leaves timeouts to the caller."""
        if backend.via_pods not in self._sessions:
            self._sessions[backend.via_pods] = aiohttp.ClientSession(
                connector=_PodConnector(self._pods) if backend.via_pods else aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return await self._sessions[backend.via_pods].request(
            method,
            URL(f"{backend.address}{target}", encoded=True),
            headers=[("Host", backend.origin.removeprefix("https://")), *headers.items()],
            data=body or None,
            ssl=backend.tls,
            server_hostname=backend.server_name,
            allow_redirects=False,
        )

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()


async def read_answer(response: aiohttp.ClientResponse, limit: int) -> bytes:
    if len(data := await read_limited(response.content.iter_any(), limit)) > limit:
        raise Unreachable(f"the answer is longer than {limit} bytes")
    return data
