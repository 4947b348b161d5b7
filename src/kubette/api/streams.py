"""`NodeStreams`: what the API server asks of a pod's node. The caller has authorized the request and read the pod.

Every refusal is an `ApiError`, raised before any data flows.
"""

from __future__ import annotations

import socket
from asyncio import StreamReader, StreamWriter, get_running_loop
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Protocol

from kubette.api.objects import Obj
from kubette.api.types import Node, Pod

AGENT_ANNOTATION = "kubette.dev/agent"  # on a node that has an agent of its own
STDOUT, STDERR = 1, 2  # also their channel numbers on the wire
Pipe = tuple[StreamReader, StreamWriter]


@dataclass(frozen=True, slots=True)
class LogOptions:
    follow: bool = False
    previous: bool = False
    timestamps: bool = False
    since_seconds: int | None = None
    since_time: float | None = None  # seconds since the epoch
    tail_lines: int | None = None
    limit_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class StreamOptions:
    """Which streams the caller wants. A terminal merges stderr into stdout."""

    stdin: bool = False
    stdout: bool = True
    stderr: bool = True
    tty: bool = False


class Session(Protocol):
    """A command started by exec, or an attached container. Always `close()` it."""

    async def read(self) -> tuple[int, bytes] | None:
        """The next output, on `STDOUT` or `STDERR`. None once there is no more."""

    async def write(self, data: bytes) -> None:
        """Send to stdin. Input that nothing reads any more is dropped."""

    async def close_stdin(self) -> None: ...

    async def resize(self, width: int, height: int) -> None: ...

    async def wait(self) -> int:
        """The exit code, once `read` has returned None. Raises `ApiError` if the node was lost."""

    async def close(self) -> None:
        """Ends a command that still runs. An attached container runs on."""


class NodeStreams(Protocol):
    async def logs(self, pod: Pod, container: str, options: LogOptions) -> AsyncGenerator[bytes, None]:
        """Always `aclose()` the result. Following ends when the container does."""

    async def exec(self, pod: Pod, container: str, command: Sequence[str], options: StreamOptions) -> Session: ...

    async def attach(self, pod: Pod, container: str, options: StreamOptions) -> Session: ...

    async def connect(self, pod: Pod, port: int) -> Pipe:
        """A TCP connection to the port on the pod's own loopback, for port-forward. A simulated pod refuses it."""

    async def dial(self, pod: Pod, port: int) -> socket.socket:
        """A non-blocking socket that is connected to the port on the pod's IP, for webhooks and the proxies."""

    async def dial_kubelet(self, node_name: str) -> Pipe:
        """An authorized connection to the node's HTTP API. Give the node's name as each request's host."""

    async def node_metrics(self, nodes: Sequence[Node]) -> list[Obj]:
        """A whole NodeMetrics object for each of these nodes that has a sample."""

    async def pod_metrics(self, pods: Sequence[Pod]) -> list[Obj]:
        """A whole PodMetrics object for each of these pods that has a sample."""


async def connected(sock: socket.socket, address: str, port: int) -> socket.socket:
    """Connects the socket without blocking, as `dial` must. It is closed if that fails. Raises OSError."""
    try:
        sock.setblocking(False)
        await get_running_loop().sock_connect(sock, (address, port))
    except BaseException:
        sock.close()
        raise
    return sock
