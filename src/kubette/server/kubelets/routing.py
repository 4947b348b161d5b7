"""The API server's `NodeStreams`: each call goes to the kubelet or agent that serves the node."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Any

from kubette.api.errors import ApiError, quote, unavailable
from kubette.api.objects import Obj, annotations_of, name_of
from kubette.api.pods import node_name_of
from kubette.api.streams import AGENT_ANNOTATION, LogOptions, NodeStreams, Pipe, Session, StreamOptions
from kubette.api.types import Node, Pod
from kubette.server.kubelets.joined import endpoint_of
from kubette.store import Cache
from kubette.tasks import Scope

MAX_SCRAPES = 64  # at once


class RoutedStreams:
    def __init__(
        self,
        scope: Scope,
        cache: Callable[[], Cache],
        local: Callable[[], NodeStreams | None],
        credentials: Callable[[], tuple[str, str]],
    ) -> None:
        """`credentials` gives the cluster's CA, and the API server's client certificate with its key, in PEM."""
        self._scope, self._cache, self._local, self._credentials = scope, cache, local, credentials
        self._scrapes = asyncio.Semaphore(MAX_SCRAPES)

    async def logs(self, pod: Pod, container: str, options: LogOptions) -> AsyncGenerator[bytes, None]:
        return await self._kubelet(node_name_of(pod)).logs(pod, container, options)

    async def exec(self, pod: Pod, container: str, command: Sequence[str], options: StreamOptions) -> Session:
        return await self._kubelet(node_name_of(pod)).exec(pod, container, command, options)

    async def attach(self, pod: Pod, container: str, options: StreamOptions) -> Session:
        return await self._kubelet(node_name_of(pod)).attach(pod, container, options)

    async def connect(self, pod: Pod, port: int) -> Pipe:
        return await self._kubelet(node_name_of(pod)).connect(pod, port)

    async def dial(self, pod: Pod, port: int) -> socket.socket:
        return await self._kubelet(node_name_of(pod)).dial(pod, port)

    async def dial_kubelet(self, node_name: str) -> Pipe:
        return await self._kubelet(node_name).dial_kubelet(node_name)

    async def node_metrics(self, nodes: Sequence[Node]) -> list[Obj]:
        return await self._gather(nodes, name_of, lambda kubelet, own: kubelet.node_metrics(own))

    async def pod_metrics(self, pods: Sequence[Pod]) -> list[Obj]:
        return await self._gather(pods, node_name_of, lambda kubelet, own: kubelet.pod_metrics(own))

    async def _gather(
        self,
        objects: Sequence[Obj],
        node_of: Callable[[Obj], str],
        measure: Callable[[NodeStreams, list[Any]], Awaitable[list[Obj]]],
    ) -> list[Obj]:
        kubelets = {}
        for name in dict.fromkeys(map(node_of, objects)):
            with contextlib.suppress(ApiError):
                kubelets[name] = self._kubelet(name)
        shares: dict[NodeStreams, list[Obj]] = {}
        for obj in objects:
            if kubelet := kubelets.get(node_of(obj)):
                shares.setdefault(kubelet, []).append(obj)
        if len(shares) == 1:
            return await measure(*shares.popitem())

        async def scrape(kubelet: NodeStreams, own: list[Obj]) -> list[Obj]:
            async with self._scrapes:
                return await measure(kubelet, own)

        answers = await asyncio.gather(*(scrape(*share) for share in shares.items()))
        found = (metrics for answer in answers for metrics in answer)
        return sorted(found, key=lambda metrics: (metrics["metadata"].get("namespace", ""), name_of(metrics)))

    def _kubelet(self, node_name: str) -> NodeStreams:
        node = self._cache().get("nodes", "", node_name)
        registration = annotations_of(node).get(AGENT_ANNOTATION) if node else None
        joined = endpoint_of(self._cache(), node) if node else None
        if registration is None and joined is None:
            if (local := self._local()) is None:
                raise unavailable(f"error dialing backend: no agent serves node {quote(node_name)}")
            return local
        from kubette.server.kubelets import client

        ca_certificate, identity = self._credentials()
        if joined and registration is None:
            return client.KubeletClient(self._scope, client.kubelet_endpoint(*joined, identity))
        try:
            return client.KubeletClient(
                self._scope, client.agent_endpoint(registration or "", ca_certificate, identity)
            )
        except ValueError as error:
            raise client.unreachable(node_name, error) from None
