"""Calls admission and conversion webhooks."""

from __future__ import annotations

import asyncio

import aiohttp
from yarl import URL

from kubette.api.errors import quote
from kubette.api.interfaces import ServiceResolver, WebhookFailure
from kubette.api.objects import Obj
from kubette.client.dialing import MAX_RETRIES, describe_failure, retry_after
from kubette.formats.json_text import parse_json
from kubette.server.outbound.backends import Backend, Backends, Unreachable, read_limited
from kubette.server.wire.encoding import encode
from kubette.server.wire.negotiation import JSON
from kubette.telemetry.traces import outgoing_headers

MAX_ANSWER_BYTES = 256 << 20  # a conversion answers with a whole list
MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"Content-Type": JSON, "Accept": f"{JSON}, */*", "User-Agent": "kube-apiserver-admission"}


class HttpWebhookCaller:
    def __init__(self, resolver: ServiceResolver) -> None:
        self._backends = Backends(resolver)

    async def call(self, client_config: Obj, review: Obj, timeout: float) -> Obj:
        try:
            backend = self._backends.locate(client_config)
        except Unreachable as error:
            raise WebhookFailure(f"failed to call webhook: {error}") from None
        target = f"{backend.path or '/'}?timeout={timeout:g}s"
        headers = {**_HEADERS, **outgoing_headers()}
        try:
            async with asyncio.timeout(timeout):
                status, data = await self._post(backend, target, headers, encode(review))
        except (aiohttp.ClientError, OSError, Unreachable) as error:
            why = describe_failure(error)
            raise WebhookFailure(f'failed to call webhook: Post "{backend.origin}{target}": {why}') from None
        if not 200 <= status <= 206:
            text = data[:500].decode(errors="replace").strip()
            raise WebhookFailure(f"failed to call webhook: the server responded with status {status}: {text}")
        try:
            answer = parse_json(data)
        except ValueError as error:
            raise WebhookFailure(f"failed to call webhook: the answer is not JSON: {error}") from None
        if not isinstance(answer, dict):
            raise WebhookFailure("failed to call webhook: the answer is not an object")
        return answer

    async def _post(self, backend: Backend, target: str, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        """Honours Retry-After and follows redirects as a Go client does, but never to another host."""
        method, retries, redirects = "POST", 0, 0
        while True:
            async with await self._backends.send(backend, method, target, headers, body) as response:
                status, data = response.status, await read_limited(response, MAX_ANSWER_BYTES)
            if (delay := retry_after(status, response.headers)) is not None and retries < MAX_RETRIES:
                retries += 1
                await asyncio.sleep(delay)
            elif status in _REDIRECTS and (location := response.headers.get("Location")):
                if (redirects := redirects + 1) >= MAX_REDIRECTS:
                    raise Unreachable(f"stopped after {MAX_REDIRECTS} redirects")
                target = _redirected(URL(backend.origin + target, encoded=True), location)
                if status not in (307, 308):
                    method, body = "GET", b""
            else:
                return status, data

    async def close(self) -> None:
        await self._backends.close()


def _redirected(current: URL, location: str) -> str:
    try:
        url = current.join(URL(location))
    except ValueError:
        raise Unreachable(f"failed to parse Location header {quote(location)}") from None
    if (url.scheme, url.host, url.port) != (current.scheme, current.host, current.port):
        raise Unreachable(f"a redirect to another host is not followed: {quote(location)}")
    return url.raw_path_qs
