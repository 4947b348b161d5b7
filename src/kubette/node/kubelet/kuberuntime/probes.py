"""Probes and lifecycle hooks against a real container, in real time. Every connection is made by the pod's sandbox."""

from __future__ import annotations

import asyncio
import contextlib
import socket
import string
import struct
import time
import urllib.parse
from collections.abc import Callable, Sequence

from kubette.api import types
from kubette.api.errors import quote
from kubette.api.objects import Obj
from kubette.api.schema_data import KUBERNETES_VERSION
from kubette.api.streams import StreamOptions
from kubette.client.tls import client_context
from kubette.node.kubelet.environment import probe_command
from kubette.node.kubelet.runtime import ProbeKind, errored_probe, port_of
from kubette.node.runtimes import cri

FIRST_RETRY_SECONDS = 0.1
KEPT_OUTPUT_BYTES = 10 << 10
MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_UNTRIED = (LookupError, cri.StartError)  # there is no such port or command
_USER_AGENT = f"kube-probe/{KUBERNETES_VERSION[1:].rpartition('.')[0]}"
_SERVING = b"\x08\x01"  # a HealthCheckResponse


class Prober:
    def __init__(
        self, sandbox: cri.PodSandbox, container: cri.Container, spec: types.Container, record: cri.Recorder
    ) -> None:
        self._sandbox, self._container, self._spec, self._record = sandbox, container, spec, record
        self._began = time.monotonic()

    async def run(self, kind: ProbeKind, probe: types.Probe, report: Callable[[bool], None]) -> None:
        """Reports each time that a threshold is reached. Only a readiness probe goes on after its verdict."""
        period, delay = probe.get("periodSeconds", 10), probe.get("initialDelaySeconds", 0)
        await asyncio.sleep(self._began + delay - time.monotonic() if delay or kind != "liveness" else period)
        # A process starts long before a period has passed, so early tries are repeated and their failures don't count.
        pause = FIRST_RETRY_SECONDS
        with contextlib.suppress(TimeoutError, *_UNTRIED):
            async with asyncio.timeout(period):
                while kind != "liveness" and 2 * pause <= period and await self._timed(probe):
                    await asyncio.sleep(pause)
                    pause *= 2
        streak, passing = 0, False
        while True:
            next_at = time.monotonic() + period  # a probe that hangs does not put off the next one
            if (passed := await self._try(kind, probe)) is not None:
                streak, passing = streak + 1 if passing == passed else 1, passed
                if streak == (probe.get("successThreshold", 1) if passing else probe.get("failureThreshold", 3)):
                    report(passing)
                    if kind == "startup" or (kind == "liveness" and not passing):
                        return
            await asyncio.sleep(next_at - time.monotonic())

    async def _try(self, kind: ProbeKind, probe: types.Probe) -> bool | None:
        try:
            failure = await self._timed(probe)
        except _UNTRIED as error:
            self._record("Warning", "Unhealthy", errored_probe(kind, error), self._spec["name"])
            return None
        if failure:
            self._record("Warning", "Unhealthy", f"{kind.capitalize()} probe failed: {failure}", self._spec["name"])
        return not failure

    async def _timed(self, probe: types.Probe) -> str:
        seconds = probe.get("timeoutSeconds", 1)
        try:
            return await asyncio.wait_for(self.run_handler(probe), seconds)
        except TimeoutError:
            return f"timed out after {seconds}s"

    async def run_handler(self, handler: Obj, *, is_hook: bool = False) -> str:
        """Why it failed, or "" if it did not. An HTTP hook succeeds with any status.

        For a probe whose port or command does not exist, it raises LookupError or `StartError`.
        """
        try:
            if "exec" in handler:
                command = handler["exec"].get("command", ())
                return await self._exec(command if is_hook else probe_command(command, self._spec))
            action = handler.get("httpGet") or handler.get("grpc") or handler["tcpSocket"]
            port, host = port_of(handler, self._spec), action.get("host", "")
            if "httpGet" in handler:
                code = await self._http_get(host, port, action)
                return "" if code < 400 or is_hook else f"HTTP probe failed with statuscode: {code}"
            with await self._sandbox.dial(port, host) as connection:
                return await _grpc_health(connection, action.get("service") or "") if "grpc" in handler else ""
        except _UNTRIED as error:
            if not is_hook:
                raise
            return str(error)
        except (OSError, ValueError) as error:
            return str(error) or "the connection was lost"

    async def _http_get(self, host: str, port: int, action: Obj) -> int:
        """The status, after any redirects on the same host. Raises OSError."""
        scheme, path = action.get("scheme", "HTTP").lower(), f"/{action.get('path', '').removeprefix('/')}"
        name = host or self._sandbox.ip
        url = first = urllib.parse.urlsplit(f"{scheme}://{f'[{name}]' if ':' in name else name}:{port}{path}")
        for _ in range(MAX_REDIRECTS):
            with await self._sandbox.dial(port, host) as connection:
                code, location = await _http_request(connection, url, action.get("httpHeaders", ()))
            if code not in _REDIRECTS or not location:
                return code
            url = urllib.parse.urlsplit(urllib.parse.urljoin(url.geturl(), location))
            if url.hostname != first.hostname:
                self._record("Warning", "ProbeWarning", "Probe terminated redirects", self._spec["name"])
                return code
            port = url.port or (443 if url.scheme == "https" else 80)
        raise OSError(f"Get {quote(url.geturl())}: stopped after {MAX_REDIRECTS} redirects")

    async def _exec(self, command: list[str]) -> str:
        session, output = await self._container.exec(command, StreamOptions()), b""
        try:
            while chunk := await session.read():
                output += chunk[1][: KEPT_OUTPUT_BYTES - len(output)]
            code = await session.wait()
        finally:
            await session.close()
        return (output.decode(errors="replace") or f"command exited with {code}") if code else ""


async def _http_request(
    connection: socket.socket, url: urllib.parse.SplitResult, given_headers: Sequence[Obj]
) -> tuple[int, str]:
    """The status, and the Location header."""
    import h11

    path = urllib.parse.urlunsplit(("", "", url.path or "/", url.query, ""))
    own = [(each["name"].encode(), each["value"].encode()) for each in given_headers]
    usual = {"Host": url.netloc, "User-Agent": _USER_AGENT, "Accept": "*/*", "Connection": "close"}
    headers = [
        (name.encode(), value.encode())
        for name, value in usual.items()
        if name.lower().encode() not in {key.lower() for key, _ in own}
    ]
    tls = client_context(insecure=True) if url.scheme == "https" else None  # a kubelet checks no certificate here
    reader, writer = await asyncio.open_connection(sock=connection.dup(), ssl=tls, server_hostname="" if tls else None)
    try:
        http = h11.Connection(h11.CLIENT)
        target = urllib.parse.quote(path, safe=string.punctuation)
        writer.write(http.send(h11.Request(method="GET", target=target, headers=headers + own)))
        while not isinstance(event := http.next_event(), h11.Response):
            if event is h11.NEED_DATA:
                http.receive_data(await reader.read(KEPT_OUTPUT_BYTES))
    except h11.ProtocolError as error:
        raise OSError(f"Get {quote(url.geturl())}: {error}") from None
    finally:
        writer.transport.abort()
    return event.status_code, dict(event.headers).get(b"location", b"").decode(errors="replace")


async def _grpc_health(connection: socket.socket, service: str) -> str:
    import h2.connection
    import h2.events
    import h2.exceptions

    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": "/grpc.health.v1.Health/Check",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    name = service.encode()
    request = b"\x0a" + _varint(len(name)) + name
    loop, http, answer, ended = asyncio.get_running_loop(), h2.connection.H2Connection(), b"", False
    try:
        http.initiate_connection()
        http.send_headers(1, list(headers.items()))
        http.send_data(1, struct.pack(">BI", 0, len(request)) + request, end_stream=True)
        while not ended and len(answer) < 7:
            await loop.sock_sendall(connection, http.data_to_send())
            ended = not (data := await loop.sock_recv(connection, KEPT_OUTPUT_BYTES))
            for event in http.receive_data(data):
                if isinstance(event, h2.events.DataReceived):
                    answer += event.data
                elif isinstance(event, h2.events.StreamEnded | h2.events.StreamReset | h2.events.ConnectionTerminated):
                    ended = True
    except h2.exceptions.H2Error as error:
        return f"health rpc probe failed: {error}"
    return "" if answer[5:7] == _SERVING else "service unhealthy (it did not respond with SERVING)"


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
