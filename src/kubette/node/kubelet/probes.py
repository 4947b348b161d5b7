"""Probes and lifecycle hooks against a real container, in real time. Only the pod's own sockets are dialled."""

from __future__ import annotations

import asyncio
import contextlib
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING

from kubette.api.errors import quote
from kubette.api.objects import Obj
from kubette.api.schema_data import KUBERNETES_VERSION
from kubette.api.streams import StreamOptions
from kubette.node.runtimes.cri import ProbeKind

if TYPE_CHECKING:
    from kubette.node.runtimes.process.instance import ProcessInstance

FIRST_RETRY_SECONDS = 0.1
_USER_AGENT = f"kube-probe/{KUBERNETES_VERSION[1:].rpartition('.')[0]}"
_DATA, _HEADERS, _RESET, _SETTINGS, _GO_AWAY = 0, 1, 3, 4, 7  # HTTP/2 frames
_END_STREAM = _ACKNOWLEDGE = 1
_END_HEADERS = 4


async def run_probe(instance: ProcessInstance, kind: ProbeKind, probe: Obj, report: Callable[[bool], None]) -> None:
    """Reports each time that a threshold is reached. Only a readiness probe goes on after its verdict."""
    period, delay = probe.get("periodSeconds", 10), probe.get("initialDelaySeconds", 0)
    await asyncio.sleep(max(delay - instance.age, 0) if delay or kind != "liveness" else period)
    # A process starts far sooner than a period passes, so the first probe is repeated early, and failures don't count.
    pause = FIRST_RETRY_SECONDS
    while kind != "liveness" and 2 * pause <= period and await _timed(instance, probe):
        await asyncio.sleep(pause)
        pause *= 2
    streak, passing = 0, False
    while True:
        if failure := await _timed(instance, probe):
            instance.warn("Unhealthy", f"{kind.capitalize()} probe failed: {failure}")
        streak, passing = streak + 1 if passing == (not failure) else 1, not failure
        if streak == (probe.get("successThreshold", 1) if passing else probe.get("failureThreshold", 3)):
            report(passing)
            if kind == "startup" or (kind == "liveness" and not passing):
                return
        await asyncio.sleep(period)


async def _timed(instance: ProcessInstance, probe: Obj) -> str:
    seconds = probe.get("timeoutSeconds", 1)
    try:
        async with asyncio.timeout(seconds):
            return await run_handler(instance, probe)
    except TimeoutError:
        return f"timed out after {seconds}s"


async def run_handler(instance: ProcessInstance, handler: Obj) -> str:
    """Why it failed, or "" if it did not."""
    try:
        if "exec" in handler:
            code, output = await instance.run(handler["exec"].get("command", ()), StreamOptions()).outcome()
            return (output or f"command exited with {code}") if code else ""
        if "httpGet" in handler:
            return await _http_get(instance, handler["httpGet"])
        action = handler.get("grpc") or handler["tcpSocket"]
        reader, writer = await instance.sandbox.connect(_port(instance, action))
        with contextlib.closing(writer):
            return await _grpc_health(reader, writer, action.get("service") or "") if "grpc" in handler else ""
    except (OSError, EOFError) as error:
        return str(error) or "the connection was lost"


def _port(instance: ProcessInstance, action: Obj) -> int:
    port = action["port"]
    named = {each.get("name"): each["containerPort"] for each in instance.container.get("ports", ())}
    if isinstance(port, str) and port not in named and not port.isdigit():
        raise OSError(f"the container has no port named {quote(port)}")
    return int(named.get(port) or port)


async def _http_get(instance: ProcessInstance, action: Obj) -> str:
    import aiohttp

    host = instance.sandbox.listener(port := _port(instance, action))
    origin = f"{action.get('scheme', 'HTTP').lower()}://{f'[{host}]' if ':' in host else host}:{port}"
    headers = [(each["name"], each["value"]) for each in action.get("httpHeaders", ())]
    try:
        async with (
            aiohttp.ClientSession(headers={"User-Agent": _USER_AGENT}) as session,
            session.get(
                f"{origin}/{action.get('path', '').removeprefix('/')}",
                headers=headers,
                ssl=False,
                allow_redirects=False,
            ) as response,
        ):
            return "" if 200 <= response.status < 400 else f"HTTP probe failed with statuscode: {response.status}"
    except (aiohttp.ClientError, ValueError) as error:
        return f"Get {quote(origin + action.get('path', ''))}: {error}"


async def _grpc_health(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, service: str) -> str:
    """One call with fixed headers needs so little of HTTP/2 that a gRPC library would be out of proportion."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": "/grpc.health.v1.Health/Check",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    block = b"".join(b"\0" + _counted(name.encode()) + _counted(value.encode()) for name, value in headers.items())
    message = b"\x0a" + _counted(service.encode())
    writer.write(
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(_SETTINGS, 0, 0) + _frame(_HEADERS, _END_HEADERS, 1, block)
    )
    writer.write(_frame(_DATA, _END_STREAM, 1, struct.pack(">BI", 0, len(message)) + message))
    answer = b""
    while len(answer) < 7:
        header = await reader.readexactly(9)
        kind, flags, payload = header[3], header[4], await reader.readexactly(int.from_bytes(header[:3]))
        if kind == _SETTINGS and not flags & _ACKNOWLEDGE:
            writer.write(_frame(_SETTINGS, _ACKNOWLEDGE, 0))
        answer += payload if kind == _DATA else b""
        if kind in (_RESET, _GO_AWAY) or (kind in (_DATA, _HEADERS) and flags & _END_STREAM):
            break
    return "" if answer[5:7] == b"\x08\x01" else "service unhealthy (it did not respond with SERVING)"


def _counted(data: bytes) -> bytes:
    """With its length before it, as a varint. Below 127 that is also how HPACK has it."""
    length, prefix = len(data), b""
    while length >= 128:
        length, prefix = length >> 7, prefix + bytes([length & 127 | 128])
    return prefix + bytes([length]) + data


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload
