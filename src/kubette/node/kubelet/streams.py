"""`NodeStreams` for the nodes of this agent: a kubelet's checks, and then the container runtime."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import socket
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence

from kubette.api import usage
from kubette.api.errors import ApiError, bad_request, internal, quote, unavailable
from kubette.api.objects import EMPTY, Obj, dig, name_of
from kubette.api.pods import node_name_of
from kubette.api.streams import LogOptions, Pipe, Session, StreamOptions
from kubette.api.types import Node, Pod
from kubette.node.kubelet import metrics
from kubette.node.kubelet.nodes import Nodes
from kubette.node.kubelet.pods import Pods
from kubette.node.kubelet.runtime import ContainerRuntime, statuses_of
from kubette.tasks import Scope

_WAITING_FOR = {"ErrImagePull": "image can't be pulled", "ImagePullBackOff": "trying and failing to pull image"}


class LocalStreams:
    def __init__(
        self,
        scope: Scope,
        nodes: Nodes,
        pods: Pods,
        containers: ContainerRuntime,
        dial_api: Callable[[], Awaitable[Pipe]],
    ) -> None:
        self._dial_api = dial_api
        self._scope, self._nodes, self._pods, self._containers = scope, nodes, pods, containers

    async def logs(self, pod: Pod, container: str, options: LogOptions) -> AsyncGenerator[bytes, None]:
        await self._reach(node_name_of(pod))
        attempt, state = _logged_instance(pod, container, options.previous)
        if options.since_seconds is not None:
            options = dataclasses.replace(options, since_time=self._scope.now() - options.since_seconds)
        chunks = self._containers.logs(pod, container, attempt, state, options)
        return chunks if options.limit_bytes is None else _limited(chunks, options.limit_bytes)

    async def exec(self, pod: Pod, container: str, command: Sequence[str], options: StreamOptions) -> Session:
        await self._reach_running(pod, container)
        return await self._containers.exec(pod, container, command, options)

    async def attach(self, pod: Pod, container: str, options: StreamOptions) -> Session:
        await self._reach_running(pod, container)
        return self._containers.attach(pod, container, options)

    async def connect(self, pod: Pod, port: int) -> Pipe:
        await self._reach(node_name_of(pod))
        return await asyncio.open_connection(sock=await self._containers.dial(pod, port, loopback=True))

    async def dial(self, pod: Pod, port: int) -> socket.socket:
        await self._reach(node_name_of(pod))
        return await self._containers.dial(pod, port, loopback=False)

    async def dial_kubelet(self, node_name: str) -> Pipe:
        await self._reach(node_name)
        return await self._dial_api()

    async def node_metrics(self, nodes: Sequence[Node]) -> list[Obj]:
        now = self._scope.now()
        return [
            usage.node_metrics(node, metrics.node_usage(self._pods.on_node[name_of(node)], self._containers, now), now)
            for node in nodes
            if self._nodes.is_up(name_of(node))
        ]

    async def pod_metrics(self, pods: Sequence[Pod]) -> list[Obj]:
        now = self._scope.now()
        found = (
            usage.pod_metrics(pod, metrics.container_usage(pod, self._containers), now)
            for pod in pods
            if self._nodes.is_up(node_name_of(pod))
        )
        return [each for each in found if each]

    async def _reach(self, name: str) -> None:
        if not self._nodes.is_up(name):
            if not await self._nodes.refreshed(name):
                raise unavailable(
                    f"error dialing backend: node {quote(name)} is not kubette's, "
                    "and no kubelet has joined as it with a node's credentials"
                )
            if not self._nodes.is_up(name):
                raise unavailable(f"error dialing backend: node {quote(name)} is not ready")

    async def _reach_running(self, pod: Pod, container: str) -> None:
        await self._reach(node_name_of(pod))
        if dig(statuses_of(pod).get(container), "state", "running") is None:
            raise internal(f"unable to upgrade connection: container not found ({quote(container)})")


def _logged_instance(pod: Pod, container: str, previous: bool) -> tuple[int, Obj]:
    """The restart count and the state of the instance whose log is meant."""

    def refusal(problem: str, prefix: str = "") -> ApiError:
        return bad_request(f"{prefix}container {quote(container)} in pod {quote(name_of(pod))} {problem}")

    if (status := statuses_of(pod).get(container)) is None:
        raise refusal(
            "is not available" if "startTime" in pod.get("status", EMPTY) else "is waiting to start: ContainerCreating"
        )
    state, last = status.get("state", EMPTY), dig(status, "lastState", "terminated")
    attempt = status.get("restartCount", 0)
    if "waiting" in state and last:
        return attempt, last
    if previous:
        if not last:
            raise refusal("not found", "previous terminated ")
        return attempt - 1, last
    if "running" in state:
        return attempt, state["running"]
    if "terminated" in state:
        if not state["terminated"].get("containerID"):
            raise refusal("is terminated")
        return attempt, state["terminated"]
    reason = dig(state, "waiting", "reason") or "no logs yet"
    raise refusal(f"is waiting to start: {_WAITING_FOR.get(reason, reason)}")


async def _limited(chunks: AsyncGenerator[bytes, None], limit: int) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            yield chunk[:limit]
            if (limit := limit - len(chunk)) <= 0:
                return
