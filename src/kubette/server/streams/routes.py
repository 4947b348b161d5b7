"""The streaming subresources. RBAC has passed; here come CONNECT admission and the pod's own checks."""

from __future__ import annotations

import asyncio
import functools
import socket
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import cast
from urllib.parse import quote

from kubette.api import errors
from kubette.api.interfaces import ServiceResolver
from kubette.api.objects import Obj, dig, name_of
from kubette.api.requests import Reply
from kubette.api.resources import NODES, PODS
from kubette.api.streams import NodeStreams, Pipe, StreamOptions
from kubette.api.types import Pod
from kubette.client.tls import client_context
from kubette.registry.call import Call, is_true
from kubette.registry.registry import Registry
from kubette.server.outbound import proxy
from kubette.server.outbound.service_pods import ServicePods
from kubette.server.streams import logs, targets
from kubette.server.wire.exchange import TEXT, Document, Exchange, Stream
from kubette.streaming import port_forward, remote_command

_KUBELET_PORT = 10250
_STREAM_FLAGS = ("stdin", "stdout", "stderr", "tty")
Dial = Callable[[], Awaitable[Pipe]]


class StreamRoutes:
    def __init__(self, registry: Registry, resolver: ServiceResolver, streams: NodeStreams | None) -> None:
        self._registry, self._resolver, self._streams = registry, resolver, streams
        self._cache = registry.store.cache
        self._service_pods = ServicePods(self._cache, streams, registry.scope.random("service proxy"))
        self._handlers = {
            "log": self._log,
            "exec": self._session,
            "attach": self._session,
            "portforward": self._port_forward,
            "proxy": self._proxy,
        }

    async def serve(self, exchange: Exchange) -> Reply:
        request = exchange.request
        if exchange.rest and request.subresource != "proxy":
            raise errors.no_such_resource()
        # A proxy passes on any method, and the query string is not a write's options.
        checked = replace(request, verb="get") if request.subresource == "proxy" else request
        call = self._registry.call(self._registry.strategy_for(checked), replace(checked, verb="connect"))
        exchange.cancel_when_abandoned()
        return await self._handlers[request.subresource](exchange, call)

    def _node_of(self, pod: Pod) -> NodeStreams:
        if not (node := pod["spec"].get("nodeName")):
            raise errors.bad_request(f"pod {name_of(pod)} does not have a host assigned")
        if not self._cache.get(NODES.qualified_name, "", node):
            raise errors.not_found(PODS, node)  # as upstream words it
        return self._reachable(node)

    def _reachable(self, node: str) -> NodeStreams:
        if self._streams is None:
            raise errors.unavailable(f"no node agent can be reached for node {errors.quote(node)}")
        return self._streams

    async def _log(self, exchange: Exchange, call: Call) -> Reply:
        options, pod = logs.log_options(call.request), await _pod_of(call)
        container = targets.container_of(pod, call.request.options.get("container", ""))
        if not pod["spec"].get("nodeName"):
            return Reply(204, Document(b"", TEXT))
        pieces = await self._node_of(pod).logs(pod, container, options)
        exchange.cleanups.append(pieces.aclose)
        return Reply(200, Stream(functools.partial(logs.send_log, exchange, pieces)))

    async def _session(self, exchange: Exchange, call: Call) -> Reply:
        given, attaching = call.request.options, call.request.subresource == "attach"
        flags = {name: is_true(given.get(name)) for name in _STREAM_FLAGS}
        command = [] if attaching else exchange.http.query.getall("command", [])
        await call.admit_connect({**flags, "container": given.get("container"), "command": command})
        pod = await _pod_of(call)
        container, node = targets.container_of(pod, given.get("container", "")), self._node_of(pod)
        options = StreamOptions(**flags | {"stderr": flags["stderr"] and not flags["tty"]})
        wanted = None if attaching else command
        return Reply(101, Stream(await remote_command.start(exchange, node, pod, container, wanted, options)))

    async def _port_forward(self, exchange: Exchange, call: Call) -> Reply:
        await call.admit_connect({"ports": (ports := port_forward.requested_ports(exchange, "ports"))})
        pod = await _pod_of(call)
        connect = functools.partial(self._node_of(pod).connect, pod)
        return Reply(101, Stream(port_forward.negotiate(exchange, connect, pod, ports)))

    async def _proxy(self, exchange: Exchange, call: Call) -> Reply:
        request, http = call.request, exchange.http
        path = "/".join(("", *exchange.rest)) + ("/" if request.path.endswith("/") else "")
        await call.admit_connect({"path": path})
        target = targets.ProxyName.parse(request.name, call.strategy.resource.singular)
        obj = await self._registry.call(call.strategy, replace(request, name=target.name)).existing()
        if request.plural == "nodes":
            dial, place = self._node_dial(obj, target), ""
        else:
            is_pod, place = request.plural == "pods", f"/namespaces/{request.namespace}"
            dial = self._pod_dial(cast(Pod, obj), target) if is_pod else self._service_dial(obj, target, request.name)
            dial = functools.partial(_with_tls, dial) if target.scheme == "https" else dial
        prefix = quote(f"/api/v1{place}/{request.plural}/{request.name}/proxy", safe="/:")
        if not path and http.method in ("GET", "HEAD") and not exchange.wants_websocket:
            query = f"?{http.rel_url.raw_query_string}".rstrip("?")  # relative links need the slash
            return Reply(301, Document(b"", TEXT, {"Location": f"{prefix}/{query}"}))
        headers = [
            ("Host", target.name if request.plural == "nodes" else http.host),
            ("X-Forwarded-Host", http.host),
            ("X-Forwarded-Proto", "https"),
            ("X-Forwarded-Uri", prefix + quote(path)),
        ]
        # How long a pod takes to answer is not the cluster's work.
        return await self._registry.scope.outside(proxy.forward(exchange, dial, path or "/", headers, prefix=prefix))

    def _node_dial(self, node: Obj, target: targets.ProxyName) -> Dial:
        own_port = dig(node, "status", "daemonEndpoints", "kubeletEndpoint", "Port")
        if target.port not in ("", str(own_port or _KUBELET_PORT)):
            raise errors.unavailable(f"error trying to reach service: port {target.port} is not the kubelet's")
        return functools.partial(self._reachable(target.name).dial_kubelet, target.name)

    def _pod_dial(self, pod: Pod, target: targets.ProxyName) -> Dial:
        if not dig(pod, "status", "podIP"):
            raise errors.bad_request("address not allowed")
        if not (port := port_forward.parse_port(target.port) if target.port else targets.default_port(pod)):
            raise errors.bad_request(f"invalid pod request: {errors.quote(target.port)} is not a port number")
        return _as_pipe(functools.partial(self._node_of(pod).dial, pod, port))

    def _service_dial(self, service: Obj, target: targets.ProxyName, given: str) -> Dial:
        if port := targets.service_port(service, target.port):
            wanted = service["metadata"]["namespace"], target.name, port["port"]
            if address := self._resolver.resolve(*wanted):
                return functools.partial(asyncio.open_connection, *address)
            if self._service_pods.ready(*wanted):
                return _as_pipe(functools.partial(self._service_pods.dial, *wanted))
        raise errors.unavailable(f"no endpoints available for service {errors.quote(given)}")


async def _pod_of(call: Call) -> Pod:
    return cast(Pod, await call.existing())


def _as_pipe(dial: Callable[[], Awaitable[socket.socket]]) -> Dial:
    async def connect() -> Pipe:
        return await asyncio.open_connection(sock=await dial())

    return connect


async def _with_tls(dial: Dial) -> Pipe:
    """Unverified, as upstream's is: no certificate could name a pod's address."""
    return await proxy.with_tls(await dial(), client_context(insecure=True))
