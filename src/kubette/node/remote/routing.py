"""The API server's `NodeStreams`: each call goes to the agent that serves the node."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Any

from kubette.api.errors import quote, unavailable
from kubette.api.objects import Obj, annotations_of, name_of
from kubette.api.pods import node_name_of
from kubette.api.streams import LogOptions, NodeStreams, Session, StreamOptions
from kubette.api.types import Node, Pod
from kubette.node.kubelet.nodes import AGENT_ANNOTATION
from kubette.tasks import Scope


class RoutedStreams:
    def __init__(
        self,
        scope: Scope,
        local: Callable[[], NodeStreams | None],
        find_node: Callable[[str], Obj | None],
        credentials: Callable[[], tuple[str, str]],
    ) -> None:
        """`credentials` gives the cluster's authority, and a certificate and key for `wire.CALLER_NAME`, in PEM."""
        self._scope, self._local, self._find_node, self._credentials = scope, local, find_node, credentials

    async def logs(self, pod: Pod, container: str, options: LogOptions) -> AsyncGenerator[bytes, None]:
        return await self._agent_of(pod).logs(pod, container, options)

    async def exec(self, pod: Pod, container: str, command: Sequence[str], options: StreamOptions) -> Session:
        return await self._agent_of(pod).exec(pod, container, command, options)

    async def attach(self, pod: Pod, container: str, options: StreamOptions) -> Session:
        return await self._agent_of(pod).attach(pod, container, options)

    async def connect(self, pod: Pod, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await self._agent_of(pod).connect(pod, port)

    async def dial(self, pod: Pod, port: int) -> socket.socket:
        return await self._agent_of(pod).dial(pod, port)

    async def node_metrics(self, nodes: Sequence[Node]) -> list[Obj]:
        return await self._gather(nodes, name_of, lambda agent, own: agent.node_metrics(own))

    async def pod_metrics(self, pods: Sequence[Pod]) -> list[Obj]:
        return await self._gather(pods, node_name_of, lambda agent, own: agent.pod_metrics(own))

    async def _gather(
        self,
        objects: Sequence[Obj],
        node_of: Callable[[Obj], str],
        measure: Callable[[NodeStreams, list[Any]], Awaitable[list[Obj]]],
    ) -> list[Obj]:
        agents = {name: self._agent(name) for name in dict.fromkeys(map(node_of, objects))}
        shares: dict[NodeStreams, list[Obj]] = {}
        for obj in objects:
            if agent := agents[node_of(obj)]:
                shares.setdefault(agent, []).append(obj)
        if len(shares) == 1:
            return await measure(*shares.popitem())
        answers = await asyncio.gather(*(measure(*share) for share in shares.items()))
        found = (metrics for answer in answers for metrics in answer)
        return sorted(found, key=lambda metrics: (metrics["metadata"].get("namespace", ""), name_of(metrics)))

    def _agent_of(self, pod: Pod) -> NodeStreams:
        if (agent := self._agent(node_name_of(pod))) is None:
            raise unavailable(f"error dialing backend: no agent serves node {quote(node_name_of(pod))}")
        return agent

    def _agent(self, node_name: str) -> NodeStreams | None:
        node = self._find_node(node_name)
        if node is None or (annotation := annotations_of(node).get(AGENT_ANNOTATION)) is None:
            return self._local()
        from kubette.node.remote.dialing import RemoteStreams

        return RemoteStreams(self._scope, node_name, annotation, *self._credentials())
