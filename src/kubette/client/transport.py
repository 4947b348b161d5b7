"""The connections behind an `HttpClient`, with credentials, retries, and failures as `ApiError`."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Iterator, Sequence
from http import HTTPStatus

import aiohttp
import msgspec
from yarl import URL

from kubette.api import errors
from kubette.api.errors import ApiError
from kubette.client import dialing, timings
from kubette.client.kubeconfig import Connection
from kubette.client.login import Login
from kubette.client.metrics import HttpMetrics
from kubette.client.tls import on_handshake
from kubette.tasks import Scope
from kubette.telemetry.masking import mask_query

POOL_SIZE = 64
CONNECT_SECONDS, READ_SECONDS = 30, 90
MAX_RETRY_AFTER = 60
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')


class Transport:
    def __init__(self, connection: Connection, scope: Scope, pool_size: int = POOL_SIZE) -> None:
        self._connection, self._scope, self._pool_size = connection, scope, pool_size
        self._login = Login(connection, scope)
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self._closed = False
        self._metrics = scope.metrics.get(HttpMetrics)
        self._host = connection.server.partition("://")[2].partition("/")[0].rpartition("@")[2]
        try:
            self._proxy = dialing.proxy_for(connection.server, connection.proxy)
        except ValueError as error:
            raise errors.InputError(f"cannot use the proxy for {self._host}: {error}") from None

    async def send(
        self,
        method: str,
        target: str,
        headers: Sequence[tuple[str, str]],
        data: bytes | None = None,
        *,
        stream_seconds: float = 0,
    ) -> aiohttp.ClientResponse:
        """A successful response, with its body unread. A stream may be silent for `stream_seconds`."""
        retries, may_log_in_again = 0, True
        while True:
            await self._login.refresh()
            token = self._login.token
            with self.reporting_failures():
                response = await self._attempt(method, target, headers, data, stream_seconds)
                if response.status < 300:
                    return response
                async with response:
                    error = _error_of(response.status, await response.read())
            delay = dialing.retry_after(response.status, response.headers)
            if response.status == 401 and may_log_in_again and self._login.rejected(token):
                may_log_in_again = False
            elif delay is not None and retries < dialing.MAX_RETRIES:
                retries += 1
                await self._scope.sleep(min(delay, MAX_RETRY_AFTER), "retry")
            else:
                raise error

    @contextlib.contextmanager
    def reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            raise errors.unavailable(
                f"cannot reach {self._connection.server}: {dialing.describe_failure(error)}"
            ) from None

    async def close(self) -> None:
        self._closed = True
        while self._sessions:
            await self._sessions.popitem()[1].close()

    async def _attempt(
        self, method: str, target: str, headers: Sequence[tuple[str, str]], data: bytes | None, stream_seconds: float
    ) -> aiohttp.ClientResponse:
        connection, login = self._connection, self._login
        url, headers = connection.server + target, [*headers, *connection.headers]
        if login.token:
            headers.append(("Authorization", f"Bearer {login.token}"))
        sending = self._session(streams=bool(stream_seconds)).request
        tracer = self._scope.tracer
        if trace := tracer and tracer.root(method, {}, outgoing=True, url=mask_query(url)):
            headers += trace.headers().items()
        began, code = self._scope.now(), 0
        timed = timings.log.enabled(timings.RESPONSES) and timings.Timings(self._scope.now, method, url, headers)
        observing = on_handshake.set((lambda: timed.mark("handshake")) if timed else None)
        try:
            response = await sending(
                method,
                URL(url, encoded=True),
                headers=headers,
                data=io.BytesIO(data) if data and len(data) > aiohttp.payload.TOO_LARGE_BYTES_BODY else data,
                ssl=login.tls,
                server_hostname=connection.server_name or None,
                proxy=None if self._proxy and self._proxy.scheme in dialing.SOCKS_SCHEMES else self._proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS + stream_seconds),
                trace_request_ctx={"timings": timed} if timed else None,
            )
            code = response.status
            self._metrics.count(self._host, method, code, self._scope.now() - began)
        except (aiohttp.ClientError, OSError) as error:
            self._metrics.count(self._host, method, 0, self._scope.now() - began)
            if timed:
                timed.failed(error)
            raise
        finally:
            on_handshake.reset(observing)
            if trace:
                trace.end(failed=not 0 < code < 500, code=code)
        if timed:
            timed.responded(response.status)
        return response

    def _session(self, *, streams: bool) -> aiohttp.ClientSession:
        """Watches have a pool of their own, without a limit, so that they cannot starve other requests."""
        if self._closed:
            raise errors.unavailable("the client is closed")
        if streams not in self._sessions:
            self._sessions[streams] = aiohttp.ClientSession(
                connector=dialing.connector(0 if streams else self._pool_size, self._proxy),
                cookie_jar=aiohttp.DummyCookieJar(),
                trace_configs=[timings.trace_config()] if timings.log.enabled(timings.PHASES) else None,
            )
        return self._sessions[streams]


def warnings_of(response: aiohttp.ClientResponse) -> list[str]:
    quoted = (text for header in response.headers.getall("Warning", ()) for text in _WARNING.findall(header))
    return [re.sub(r"\\(.)", r"\1", text) for text in quoted]


def _error_of(code: int, data: bytes) -> ApiError:
    with contextlib.suppress(ValueError):
        status = msgspec.json.decode(data)
        if isinstance(status, dict) and status.get("kind") == "Status":
            return errors.from_status({"code": code, **status})
    if code == 404:
        return errors.no_such_resource()
    reason = next((known.phrase for known in HTTPStatus if known == code), "").replace(" ", "")
    text = data[:500].decode(errors="replace").strip()
    return ApiError(code, reason, f"the server responded with status {code}: {text}".removesuffix(": "))
