"""A standalone agent's TLS endpoint, which serves its `NodeStreams` to the cluster's API server and to nobody else."""

from __future__ import annotations

import asyncio
import contextlib
import ssl
from collections.abc import AsyncGenerator, Coroutine
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kubette.api.errors import ApiError, InputError, bad_request, unavailable
from kubette.api.requests import MASTERS
from kubette.api.streams import STDOUT, NodeStreams, Session
from kubette.client.tls import load_identity
from kubette.node.network.relay import CHUNK_BYTES, Connection
from kubette.node.remote import wire
from kubette.node.remote.wire import Call, Frames
from kubette.tasks import Scope

CALL_SECONDS = 10


class Endpoint:
    def __init__(self, scope: Scope, authority: str) -> None:
        """With no authority it trusts no caller."""
        self.streams: NodeStreams | None = None
        self._scope = scope
        self.certificate, key = _self_signed()
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.verify_mode = ssl.CERT_REQUIRED
        load_identity(self._context, self.certificate + key)
        if authority:
            self._context.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())

    async def listen(self, host: str, port: int) -> int:
        """Until the runtime stops. Returns the port."""
        try:
            server = await asyncio.start_server(self._accept, host, port, ssl=self._context)
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on {host}:{port}: {error}") from None
        self._scope.spawn(self._scope.signal().wait(), "node endpoint").add_done_callback(lambda _: server.close())
        return int(server.sockets[0].getsockname()[1])

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        subject = {part for name in (writer.get_extra_info("peercert") or {}).get("subject", ()) for part in name}
        trusted = subject >= {("commonName", wire.CALLER_NAME), ("organizationName", MASTERS)}
        self._scope.spawn(self._serve(Frames(reader, writer), trusted), "node call")

    async def _serve(self, frames: Frames, trusted: bool) -> None:
        with contextlib.closing(frames), contextlib.suppress(OSError):
            try:
                if not trusted:
                    raise ApiError(403, "Forbidden", "only the cluster's API server may call a node")
                async with asyncio.timeout(CALL_SECONDS):
                    _, text = await self._scope.outside(frames.receive())
                await self._scope.outside(self._answer(frames, _decoded(text)))
            except ApiError as error:
                await frames.send(wire.REFUSED, msgspec.json.encode(error.status))
                await self._scope.outside(asyncio.wait_for(_until_closed(frames), CALL_SECONDS))

    async def _answer(self, frames: Frames, call: Call) -> None:
        if (streams := self.streams) is None:
            raise unavailable("the node agent is starting")
        if call.operation in ("node_metrics", "pod_metrics"):
            measure = streams.node_metrics if call.operation == "node_metrics" else streams.pod_metrics
            await frames.send(wire.ACCEPTED, msgspec.json.encode(await measure(call.objects)))
            return await _until_closed(frames)
        pod = call.objects[0]
        if call.operation == "logs":
            async with contextlib.aclosing(await streams.logs(pod, call.container, call.logs)) as chunks:
                return await _converse(frames, _send_logs(frames, chunks), _until_closed(frames))
        session: Session
        if call.operation == "connect":
            session = _ConnectionSession(await streams.connect(pod, call.port))
        elif call.operation == "exec":
            session = await streams.exec(pod, call.container, call.command, call.streams)
        else:
            session = await streams.attach(pod, call.container, call.streams)
        try:
            await _converse(frames, _send_output(frames, session), _take_input(frames, session))
        finally:
            await session.close()


def _decoded(text: bytes) -> Call:
    try:
        return msgspec.json.decode(text, type=Call)
    except msgspec.DecodeError as error:
        raise bad_request(f"the node cannot read the call: {error}") from None


async def _converse(frames: Frames, sending: Coroutine[Any, Any, None], taking: Coroutine[Any, Any, None]) -> None:
    """Until the caller hangs up, which it does once it has all that it wants."""

    def hang_up_on_failure(task: asyncio.Future[None]) -> None:
        if not task.cancelled() and task.exception():
            frames.close()

    sender = asyncio.ensure_future(sending)
    sender.add_done_callback(hang_up_on_failure)
    try:
        await taking
    finally:
        sender.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await sender


async def _until_closed(frames: Frames) -> None:
    while True:
        await frames.receive()


async def _send_logs(frames: Frames, chunks: AsyncGenerator[bytes, None]) -> None:
    await frames.send(wire.ACCEPTED)
    async for chunk in chunks:
        await frames.send(STDOUT, chunk)
    await frames.send(wire.END, b"0")


async def _send_output(frames: Frames, session: Session) -> None:
    await frames.send(wire.ACCEPTED)
    while chunk := await session.read():
        await frames.send(*chunk)
    await frames.send(wire.END, b"%d" % await session.wait())


async def _take_input(frames: Frames, session: Session) -> None:
    while True:
        kind, data = await frames.receive()
        if kind == wire.STDIN:
            await session.write(data)
        elif kind == wire.RESIZE:
            await session.resize(*msgspec.json.decode(data, type=tuple[int, int]))
        elif kind == wire.CLOSE_STDIN:
            await session.close_stdin()


class _ConnectionSession:
    """A TCP connection as a `Session`, since TLS alone cannot carry the end of one direction."""

    def __init__(self, connection: Connection) -> None:
        self._reader, self._writer = connection

    async def read(self) -> tuple[int, bytes] | None:
        return (STDOUT, data) if (data := await self._reader.read(CHUNK_BYTES)) else None

    async def write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)
            await self._writer.drain()

    async def close_stdin(self) -> None:
        if not self._writer.is_closing():
            self._writer.write_eof()

    async def resize(self, width: int, height: int) -> None:
        pass

    async def wait(self) -> int:
        return 0

    async def close(self) -> None:
        self._writer.close()


def _self_signed() -> tuple[str, str]:
    """A certificate and its key, which never leaves this process."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)  # peers judge by real time
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, wire.SERVER_NAME)])
    validity = now - timedelta(days=1), now + timedelta(days=3650)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *validity)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(wire.SERVER_NAME)]), critical=False)
    pem = serialization.Encoding.PEM
    key_text = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem).decode(), key_text.decode()
