"""`NodeStreams` for one node that a standalone agent has registered."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import msgspec

from kubette.api.errors import ApiError, from_status, quote, unavailable
from kubette.api.objects import Obj
from kubette.api.streams import LogOptions, Session, StreamOptions
from kubette.api.types import Node, Pod
from kubette.client.tls import client_context
from kubette.node.network.relay import CHUNK_BYTES, Connection
from kubette.node.remote import wire
from kubette.node.remote.wire import Call, Frames, Registration
from kubette.tasks import Scope

DIAL_SECONDS = 5


class RemoteStreams:
    def __init__(self, scope: Scope, node_name: str, annotation: str, authority: str, identity: str) -> None:
        self._scope, self._node_name, self._annotation = scope, node_name, annotation
        self._authority, self._identity = authority, identity

    async def logs(self, pod: Pod, container: str, options: LogOptions) -> AsyncGenerator[bytes, None]:
        chunks = _chunks_of(await self._open(Call("logs", [dict(pod)], container, logs=options)))
        await anext(chunks)  # only a generator that has begun cleans up when it is closed
        return chunks

    async def exec(self, pod: Pod, container: str, command: Sequence[str], options: StreamOptions) -> Session:
        return await self._open(Call("exec", [dict(pod)], container, list(command), streams=options))

    async def attach(self, pod: Pod, container: str, options: StreamOptions) -> Session:
        return await self._open(Call("attach", [dict(pod)], container, streams=options))

    async def connect(self, pod: Pod, port: int) -> Connection:
        return await asyncio.open_connection(sock=await self.dial(pod, port))

    async def dial(self, pod: Pod, port: int) -> socket.socket:
        session = await self._open(Call("connect", [dict(pod)], port=port))
        near, far = socket.socketpair()
        self._scope.spawn(self._carry(session, far), f"connection to node {self._node_name}")
        near.setblocking(False)
        return near

    async def _carry(self, session: Session, local: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=local)

        async def outward() -> None:
            with contextlib.suppress(OSError):
                while data := await reader.read(CHUNK_BYTES):
                    await session.write(data)
            await session.close_stdin()

        async def inward() -> None:
            with contextlib.suppress(OSError, ApiError):
                while (chunk := await session.read()) and not writer.is_closing():
                    writer.write(chunk[1])
                    await writer.drain()
                if not chunk and not writer.is_closing():
                    await session.wait()
                    return writer.write_eof()
            writer.close()

        try:
            await self._scope.outside(asyncio.gather(outward(), inward()))
        finally:
            writer.close()
            await session.close()

    async def node_metrics(self, nodes: Sequence[Node]) -> list[Obj]:
        return await self._metrics(Call("node_metrics", [dict(node) for node in nodes]))

    async def pod_metrics(self, pods: Sequence[Pod]) -> list[Obj]:
        return await self._metrics(Call("pod_metrics", [dict(pod) for pod in pods]))

    async def _metrics(self, call: Call) -> list[Obj]:
        """Nothing from a node that cannot be reached, so that it hides no other."""
        try:
            frames, answer = await self._call(call)
        except ApiError:
            return []
        frames.close()
        return list(msgspec.json.decode(answer, type=list[dict[str, Any]]))

    async def _open(self, call: Call) -> Session:
        return _RemoteSession((await self._call(call))[0])

    async def _call(self, call: Call) -> tuple[Frames, bytes]:
        with contextlib.ExitStack() as on_failure:
            try:
                agent = self._registration()
                context = client_context(agent.certificate, self._identity)
                async with asyncio.timeout(DIAL_SECONDS):
                    dial = asyncio.open_connection(
                        agent.address, agent.port, ssl=context, server_hostname=wire.SERVER_NAME
                    )
                    frames = on_failure.enter_context(contextlib.closing(Frames(*await dial)))
                    await frames.send(wire.CALL, msgspec.json.encode(call))
                    kind, answer = await frames.receive()
            except (OSError, ValueError, OverflowError) as error:
                why = str(error) or "it did not answer in time"
                raise unavailable(f"error dialing backend: node {quote(self._node_name)}: {why}") from None
            if kind == wire.REFUSED:
                raise from_status(msgspec.json.decode(answer))
            on_failure.pop_all()
        return frames, answer

    def _registration(self) -> Registration:
        """Raises ValueError unless an agent registered it with this very cluster, as one from a dump was not."""
        try:
            agent = msgspec.json.decode(self._annotation, type=Registration)
        except msgspec.DecodeError as error:
            raise ValueError(f"its agent's registration cannot be read: {error}") from None
        if agent.version != wire.VERSION:
            raise ValueError(f"its agent speaks version {agent.version}, and this kubette version {wire.VERSION}")
        if agent.cluster != wire.fingerprint(self._authority) or not agent.certificate:
            raise ValueError("its agent did not register with this cluster's certificate authority")
        return agent


async def _chunks_of(session: Session) -> AsyncGenerator[bytes, None]:
    try:
        yield b""
        while chunk := await session.read():
            yield chunk[1]
        await session.wait()
    finally:
        await session.close()


class _RemoteSession:
    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        self._exit_code: int | None = None

    async def read(self) -> tuple[int, bytes] | None:
        with contextlib.suppress(OSError):
            if self._exit_code is None:
                kind, data = await self._frames.receive()
                if kind != wire.END:
                    return kind, data
                self._exit_code = int(data)
        return None

    async def _send(self, kind: int, data: bytes = b"") -> None:
        with contextlib.suppress(OSError):  # `wait` tells of the loss
            await self._frames.send(kind, data)

    async def write(self, data: bytes) -> None:
        await self._send(wire.STDIN, data)

    async def close_stdin(self) -> None:
        await self._send(wire.CLOSE_STDIN)

    async def resize(self, width: int, height: int) -> None:
        await self._send(wire.RESIZE, msgspec.json.encode((width, height)))

    async def wait(self) -> int:
        if self._exit_code is None:
            raise unavailable("the connection to the node was lost")
        return self._exit_code

    async def close(self) -> None:
        self._frames.close()
