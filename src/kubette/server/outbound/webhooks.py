"""Calls admission and conversion webhooks."""

from __future__ import annotations

import asyncio

import aiohttp

from kubette.api.interfaces import ServiceResolver, WebhookFailure
from kubette.api.objects import Obj
from kubette.client.failures import describe_failure
from kubette.formats.json_text import parse_json
from kubette.server.outbound.backends import Backends, Unreachable, read_limited
from kubette.server.wire.encoding import encode
from kubette.server.wire.negotiation import JSON
from kubette.telemetry.traces import outgoing_headers

MAX_ANSWER_BYTES = 256 << 20  # a conversion answers with a whole list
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
                async with await self._backends.send(backend, "POST", target, headers, encode(review)) as response:
                    data = await read_limited(response, MAX_ANSWER_BYTES)
        except (aiohttp.ClientError, OSError, Unreachable) as error:
            why = describe_failure(error)
            raise WebhookFailure(f'failed to call webhook: Post "{backend.origin}{target}": {why}') from None
        if not 200 <= response.status <= 206:
            text = data[:500].decode(errors="replace").strip()
            raise WebhookFailure(f"failed to call webhook: the server responded with status {response.status}: {text}")
        try:
            answer = parse_json(data)
        except ValueError as error:
            raise WebhookFailure(f"failed to call webhook: the answer is not JSON: {error}") from None
        if not isinstance(answer, dict):
            raise WebhookFailure("failed to call webhook: the answer is not an object")
        return answer

    async def close(self) -> None:
        await self._backends.close()
