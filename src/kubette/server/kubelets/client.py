"""`NodeStreams` over the kubelet's HTTP API, for a real kubelet and for kubette's agent in another process."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import ipaddress
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

import h11
import msgspec

from kubette.api import usage
from kubette.api.errors import ApiError, bad_request, internal, quote, unavailable
from kubette.api.objects import Obj, dig, name_of, namespace_of, uid_of
from kubette.api.pods import node_name_of
from kubette.api.streams import LogOptions, Pipe, Session, StreamOptions, connected
from kubette.api.types import Node, Pod
from kubette.client.dialing import describe_failure
from kubette.client.tls import client_context
from kubette.server.kubelets.sessions import RemoteSession, Tunnel
from kubette.server.outbound.proxy import HttpConnection, with_tls
from kubette.streaming import kubelet_api, port_forward, spdy
from kubette.streaming.channels import V4
from kubette.streaming.directions import read_limited
from kubette.streaming.kubelet_api import Registration, Summary
from kubette.streaming.upgrades import Hangup
from kubette.tasks import Scope
from kubette.telemetry.logs import Logger

DIAL_SECONDS, ANSWER_SECONDS, SUMMARY_SECONDS = 5, 30, 10
MAX_ERROR_BYTES, MAX_SUMMARY_BYTES = 64 << 10, 256 << 20
Query = Sequence[tuple[str, str]]
log = Logger("kubelets")


class Endpoint(NamedTuple):
    address: str
    port: int
    tls: ssl.SSLContext
    is_agent: bool  # kubette's own, as opposed to a real kubelet


def kubelet_endpoint(address: str, port: int, identity: str) -> Endpoint:
    """A kubelet signs its own certificate unless it is set up otherwise, so as upstream's default, it is unverified."""
    return Endpoint(address, port, client_context(identity=identity, insecure=True), is_agent=False)


def agent_endpoint(registration: str, ca_certificate: str, identity: str) -> Endpoint:
    """Raises ValueError unless an agent registered with this very cluster, as one from a dump did not."""
    try:
        agent = msgspec.json.decode(registration, type=Registration)
    except msgspec.DecodeError as error:
        raise ValueError(f"its agent's registration cannot be read: {error}") from None
    if agent.cluster != kubelet_api.fingerprint(ca_certificate) or not agent.certificate:
        raise ValueError("its agent did not register with this cluster's CA")
    if agent.version != kubelet_api.REGISTRATION_VERSION:
        raise ValueError("its agent is of another kubette release: restart it with the API server's")
    return Endpoint(agent.address, agent.port, client_context(agent.certificate, identity), is_agent=True)


def unreachable(node_name: str, why: object) -> ApiError:
    return unavailable(f"error dialing backend: node {quote(node_name)}: {why}")


class KubeletClient:
    def __init__(self, scope: Scope, endpoint: Endpoint) -> None:
        self._scope, self._endpoint = scope, endpoint

    async def logs(self, pod: Pod, container: str, options: LogOptions) -> AsyncGenerator[bytes, None]:
        path, query = _path("containerLogs", pod, container), kubelet_api.log_query(options)
        async with self._request(node_name_of(pod), "GET", path, query) as connection:
            chunks = _chunks_of(connection)
            await anext(chunks)  # only a generator that has begun cleans up when it is closed
            return chunks

    async def exec(self, pod: Pod, container: str, command: Sequence[str], options: StreamOptions) -> Session:
        return await self._session(pod, _path("exec", pod, container), [("command", word) for word in command], options)

    async def attach(self, pod: Pod, container: str, options: StreamOptions) -> Session:
        return await self._session(pod, _path("attach", pod, container), [], options)

    async def _session(self, pod: Pod, path: str, query: Query, options: StreamOptions) -> Session:
        query = [*query, *kubelet_api.stream_query(options)]
        async with self._request(node_name_of(pod), "POST", path, query, protocol=V4) as connection:
            session = RemoteSession(*connection.upgraded())
            await session.open(options)
            return session

    async def connect(self, pod: Pod, port: int) -> Pipe:
        near, far = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=near)
        try:
            await self._forward(pod, port, far, on_refusal=reader.set_exception)
        except BaseException:
            writer.close()
            raise
        return reader, writer

    async def dial(self, pod: Pod, port: int) -> socket.socket:
        """Straight to the pod's IP, as upstream does. Through its kubelet if this machine has no route to it."""
        if self._endpoint.is_agent:  # its pod network is inside its own namespaces
            return await self._tunnel(pod, port, [(kubelet_api.POD_IP_PORT, str(port))])
        if not (text := dig(pod, "status", "podIP")):
            raise unavailable(f"pod {name_of(pod)} has no IP")
        address = ipaddress.ip_address(text)
        address = getattr(address, "ipv4_mapped", None) or address
        if address.is_loopback or address.is_link_local or address.is_multicast or address.is_unspecified:
            raise bad_request("address not allowed")
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                family = socket.AF_INET if address.version == 4 else socket.AF_INET6
                return await connected(socket.socket(family), str(address), port)
        except OSError as error:
            if error.errno != errno.ENETUNREACH:
                raise unavailable(f"dial tcp {text}:{port}: {describe_failure(error)}") from None
        return await self._tunnel(pod, port)

    async def _tunnel(self, pod: Pod, port: int, query: Query = ()) -> socket.socket:
        near, far = socket.socketpair()
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(near).setblocking(False)
            await self._forward(pod, port, far, query)
            on_failure.pop_all()
        return near

    async def _forward(
        self,
        pod: Pod,
        port: int,
        end: socket.socket,
        query: Query = (),
        on_refusal: Callable[[ApiError], None] | None = None,
    ) -> None:
        """Takes over the socket, and joins it to the pod's port. A kubelet tells only later if nothing listens."""
        local, path = await asyncio.open_connection(sock=end), _path("portForward", pod)
        with contextlib.ExitStack() as closing:
            closing.callback(local[1].close)
            async with self._request(node_name_of(pod), "POST", path, query, protocol=port_forward.PROTOCOL) as http:
                tunnel = Tunnel(*http.upgraded())
                await tunnel.open(port)
            closing.callback(http.close)
            task = self._scope.spawn_outside(tunnel.carry(local, on_refusal), f"connection to pod {name_of(pod)}")
            at_the_end = closing.pop_all()
        task.add_done_callback(lambda _: at_the_end.close())

    async def dial_kubelet(self, node_name: str) -> Pipe:
        address, port, tls, is_agent = self._endpoint
        name = kubelet_api.SERVER_NAME if is_agent else address
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                return await with_tls(await asyncio.open_connection(address, port), tls, name)
        except (OSError, ValueError, OverflowError) as error:
            raise unreachable(node_name, describe_failure(error)) from None

    async def node_metrics(self, nodes: Sequence[Node]) -> list[Obj]:
        usages, _ = await self._usages([name_of(node) for node in nodes])
        now = self._scope.now()
        return [usage.node_metrics(node, used, now) for node in nodes if (used := usages.get(name_of(node)))]

    async def pod_metrics(self, pods: Sequence[Pod]) -> list[Obj]:
        _, usages = await self._usages(list(dict.fromkeys(map(node_name_of, pods))))
        found = (usage.pod_metrics(pod, usages.get(uid_of(pod), {}), self._scope.now()) for pod in pods)
        return [each for each in found if each]

    async def _usages(
        self, node_names: Sequence[str]
    ) -> tuple[dict[str, usage.Usage | None], dict[str, dict[str, usage.Usage | None]]]:
        """By node, and by pod UID and container. Nothing from a node that fails, so that it hides no other."""
        try:
            async with asyncio.timeout(SUMMARY_SECONDS):
                summaries = await self._summaries(node_names)
            pods = (pod for summary in summaries for pod in summary.pods or ())
            return (
                {summary.node.node_name: summary.node.usage() for summary in summaries},
                {pod.pod_ref.uid: {each.name: each.usage() for each in pod.containers or ()} for pod in pods},
            )
        except (ApiError, Hangup, TimeoutError, ValueError) as error:
            log.info(2, "Could not read a node's usage", node=node_names[0], err=describe_failure(error))
            return {}, {}

    async def _summaries(self, names: Sequence[str]) -> list[Summary]:
        if self._endpoint.is_agent:
            request = self._request(names[0], "POST", kubelet_api.SUMMARIES_PATH, body=msgspec.json.encode(names))
        else:
            request = self._request(names[0], "GET", "/stats/summary", [("only_cpu_and_memory", "true")])
        async with request as connection:
            data = await read_limited(connection.body(), MAX_SUMMARY_BYTES)
        connection.close()
        found = msgspec.json.decode(data, type=list[Summary] | Summary)
        return [found] if isinstance(found, Summary) else list(found)

    @contextlib.asynccontextmanager
    async def _request(
        self, node_name: str, method: str, path: str, query: Query = (), *, protocol: str = "", body: bytes = b""
    ) -> AsyncIterator[HttpConnection]:
        """Enters once the kubelet has agreed. The connection is closed only if the block fails."""
        # An agent that serves many nodes tells them apart by the host.
        headers = [("Host", node_name), ("Content-Length", str(len(body)))]
        if protocol:
            headers += [("Connection", "Upgrade"), ("Upgrade", spdy.UPGRADE), (spdy.PROTOCOL_HEADER, protocol)]
        request = h11.Request(method=method, target=f"{path}?{urlencode(query)}".rstrip("?"), headers=headers)
        connection = HttpConnection(*await self.dial_kubelet(node_name))
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.close)
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    for event in (request, h11.Data(body), h11.EndOfMessage()):
                        connection.writer.write(connection.http.send(event))
                    if (code := (await connection.head()).status_code) != (101 if protocol else 200):
                        raise _refusal(node_name, code, await read_limited(connection.body(), MAX_ERROR_BYTES))
                    yield connection
            except (OSError, Hangup, h11.ProtocolError) as error:
                raise unreachable(node_name, describe_failure(error)) from None
            on_failure.pop_all()


def _path(verb: str, pod: Pod, *container: str) -> str:
    return "/".join(("", verb, namespace_of(pod), name_of(pod), *container))


def _refusal(node_name: str, code: int, body: bytes) -> ApiError:
    text = body.decode(errors="replace").strip()
    if reason := {400: "BadRequest", 404: "NotFound", 503: "ServiceUnavailable"}.get(code):
        return ApiError(code, reason, text)
    if code in (401, 403):  # which must not read as if the user had been refused
        return unreachable(node_name, f"its kubelet refused the API server, and must trust the cluster's CA: {text}")
    return internal(text.removeprefix("Internal error occurred: ") or f"the kubelet answered {code}")


async def _chunks_of(connection: HttpConnection) -> AsyncGenerator[bytes, None]:
    with contextlib.closing(connection):
        yield b""
        async for chunk in connection.body():
            yield chunk
