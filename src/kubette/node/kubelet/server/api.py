"""The routes of the kubelet's HTTP API, for the nodes of one agent. Refusals are plain text, as a kubelet's are."""

from __future__ import annotations

import asyncio
import functools
import socket
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

import msgspec
from aiohttp import web

from kubette.api.client import Client
from kubette.api.errors import ApiError, bad_request, internal, method_not_allowed, quote
from kubette.api.objects import dig, key_of, uid_of
from kubette.api.pods import node_name_of
from kubette.api.resources import PODS
from kubette.api.streams import NodeStreams, Pipe
from kubette.api.types import Pod
from kubette.node.kubelet.nodes import Nodes
from kubette.node.kubelet.pods import Pods
from kubette.node.kubelet.runtime import ContainerRuntime, containers_of
from kubette.node.kubelet.server import auth, stats
from kubette.streaming import kubelet_api, port_forward, remote_command
from kubette.streaming.connection import Connections
from kubette.streaming.upgrades import Hangup, Upgradable
from kubette.tasks import Scope

Route = Callable[[Upgradable, Sequence[str]], Awaitable[web.StreamResponse]]  # with the rest of the path
_EMPTY_FOLDER = "<!doctype html>\n<pre>\n</pre>\n"


class KubeletApi:
    def __init__(
        self,
        client: Client,
        scope: Scope,
        node_name: str | None,
        streams: NodeStreams,
        nodes: Nodes,
        pods: Pods,
        containers: ContainerRuntime,
    ) -> None:
        """With no `node_name`, a request's host names its node, or is the node's address and port."""
        self._client, self._scope, self._own_node, self._streams = client, scope, node_name, streams
        self._nodes, self._pods, self._containers = nodes, pods, containers
        self._resource_metrics: defaultdict[str, stats.ResourceMetrics] = defaultdict(stats.ResourceMetrics)
        self._routes: dict[str, Route] = {
            "healthz": self._healthz,
            "pods": self._pod_list,
            "logs": self._system_logs,
            "stats": self._stats,
            "metrics": self._metrics,
            "containerLogs": self._container_logs,
            "exec": functools.partial(self._session, attaching=False),
            "attach": functools.partial(self._session, attaching=True),
            "portForward": self._port_forward,
        }
        self._in_process = self.connections(authorize=False)

    def connections(self, *, authorize: bool = True) -> Connections:
        """They are closed when the scope stops."""
        connections = Connections(functools.partial(self._handle, authorize=authorize))

        async def close_at_the_end() -> None:
            try:
                await self._scope.signal().wait()
            finally:
                connections.stop_accepting()
                await connections.abort_all()

        self._scope.spawn(close_at_the_end(), "kubelet API").add_done_callback(lambda _: connections.stop_accepting())
        return connections

    async def dial(self) -> Pipe:
        """For the API server in this process, which has authorized the caller."""
        near, far = socket.socketpair()
        await asyncio.get_running_loop().connect_accepted_socket(self._in_process.new, far)
        return await asyncio.open_connection(sock=near)

    async def _handle(self, http: web.BaseRequest, *, authorize: bool) -> web.StreamResponse:
        exchange = Upgradable(http)
        route, *rest = http.path.strip("/").split("/")
        try:
            exchange.cancel_when_abandoned()
            if authorize:
                await auth.authorize(self._client, exchange, self._node_name(exchange), route)
            if http.method not in ("GET", "HEAD", "POST"):
                raise method_not_allowed()
            if route not in self._routes:
                raise _not_found()
            return await self._routes[route](exchange, rest)
        except (Hangup, ConnectionError):
            return exchange.hang_up()
        except Exception as error:
            if not isinstance(error, ApiError):
                self._scope.on_crash(f"kubelet API {http.method} {http.path}", error)
            refusal = error if isinstance(error, ApiError) else internal("the request hit a bug")
            return exchange.hang_up() if exchange.started else web.Response(status=refusal.code, text=refusal.message)
        finally:
            await exchange.clean_up()

    def _node_name(self, exchange: Upgradable) -> str:
        host = exchange.http.host
        if self._own_node or ":" not in host:
            return self._own_node or host
        at = {"type": "InternalIP", "address": host.partition(":")[0]}
        names = self._nodes.names()
        return next((name for name in names if at in (dig(self._nodes.get(name), "status", "addresses") or ())), host)

    def _pods_on(self, node_name: str) -> list[Pod]:
        return sorted(self._pods.on_node[node_name], key=key_of)

    async def _healthz(self, exchange: Upgradable, rest: Sequence[str]) -> web.StreamResponse:
        return web.Response(text="ok")

    async def _pod_list(self, exchange: Upgradable, rest: Sequence[str]) -> web.StreamResponse:
        pods = self._pods_on(self._node_name(exchange))
        return _json({"kind": "PodList", "apiVersion": "v1", "metadata": {}, "items": pods})

    async def _system_logs(self, exchange: Upgradable, rest: Sequence[str]) -> web.StreamResponse:
        """A node has none, and the machine's are not the cluster's to show."""
        if rest:
            raise _not_found()
        return web.Response(text=_EMPTY_FOLDER, content_type="text/html")

    async def _stats(self, exchange: Upgradable, rest: Sequence[str]) -> web.StreamResponse:
        def summary(name: str) -> kubelet_api.Summary:
            return stats.summary(name, self._pods_on(name), self._containers, self._scope.now())

        if list(rest) == ["summary"]:
            return _json(summary(self._node_name(exchange)))
        if exchange.http.path != kubelet_api.SUMMARIES_PATH:
            raise _not_found()
        try:
            names = msgspec.json.decode(await exchange.http.read(), type=list[str])
        except (msgspec.DecodeError, web.HTTPRequestEntityTooLarge) as error:
            raise bad_request(f"expected a list of node names: {error}") from None
        return _json([summary(name) for name in dict.fromkeys(names) if self._nodes.is_up(name)])

    async def _metrics(self, exchange: Upgradable, rest: Sequence[str]) -> web.StreamResponse:
        if list(rest) != ["resource"] or not self._nodes.get(name := self._node_name(exchange)):
            raise _not_found()
        text = self._resource_metrics[name].render(self._pods_on(name), self._containers, self._scope.now())
        return web.Response(text=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def _pod(self, exchange: Upgradable, path: Sequence[str]) -> Pod:
        """From NAMESPACE/NAME[/UID]. It is read afresh, since the caller may know more than the agent's cache."""
        if len(path) not in (2, 3) or not all(path) or any(part.strip(".") == "" for part in path):
            raise _not_found()
        pod = await self._client.find(PODS, *path[:2])
        if not pod or node_name_of(pod) != self._node_name(exchange) or list(path[2:]) not in ([], [uid_of(pod)]):
            raise ApiError(404, "NotFound", f"pod {quote(path[1])} does not exist")
        return pod

    async def _container(self, exchange: Upgradable, path: Sequence[str]) -> tuple[Pod, str]:
        pod = await self._pod(exchange, path[:-1])
        if all(container["name"] != path[-1] for container, _ in containers_of(pod)):
            raise ApiError(404, "NotFound", f"container {quote(path[-1])} not found in pod {quote(path[1])}")
        return pod, path[-1]

    async def _container_logs(self, exchange: Upgradable, rest: Sequence[str]) -> web.StreamResponse:
        options = kubelet_api.parse_log_query(exchange.http.query)
        chunks = await self._streams.logs(*await self._container(exchange, rest), options)
        exchange.cleanups.append(chunks.aclose)
        return await exchange.stream(web.StreamResponse(headers=exchange.headers("text/plain")), chunks)

    async def _session(self, exchange: Upgradable, rest: Sequence[str], *, attaching: bool) -> web.StreamResponse:
        pod, container = await self._container(exchange, rest)
        options = kubelet_api.parse_stream_query(exchange.http.query)
        command = None if attaching else exchange.http.query.getall("command", [])
        return await (await remote_command.start(exchange, self._streams, pod, container, command, options))()

    async def _port_forward(self, exchange: Upgradable, rest: Sequence[str]) -> web.StreamResponse:
        pod = await self._pod(exchange, rest)
        connect: port_forward.Connect = functools.partial(self._streams.connect, pod)
        if ports := port_forward.requested_ports(exchange, kubelet_api.POD_IP_PORT):
            # Before the upgrade, so that the caller is told why it failed.
            pipe = await asyncio.open_connection(sock=await self._streams.dial(pod, ports[0]))
            exchange.cleanups.append(pipe[1].close)
            connect = lambda _: asyncio.sleep(0, pipe)  # noqa: E731
        return await port_forward.negotiate(exchange, connect, pod, port_forward.requested_ports(exchange, "port"))()


def _not_found() -> ApiError:
    return ApiError(404, "NotFound", "404 page not found\n")


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
