"""Calls admission and conversion webhooks."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

import aiohttp
from yarl import URL

from kubette.api.errors import quote
from kubette.api.interfaces import ServiceResolver, WebhookFailure
from kubette.api.objects import Obj
from kubette.api.types import Pod
from kubette.client.dialing import MAX_RETRIES, describe_failure, retry_after
from kubette.formats.json_text import parse_json
from kubette.server.outbound.backends import Backend, Backends, NoEndpoints, Unreachable, read_answer
from kubette.server.outbound.service_pods import ServicePods
from kubette.server.wire.encoding import encode
from kubette.server.wire.negotiation import JSON
from kubette.telemetry.traces import outgoing_headers

MAX_ANSWER_BYTES = 256 << 20  # a conversion answers with a whole list
MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_ADVICE = (
    "To run its image, use --runtime container. To go without, give its pods the script `webhook: admit`, "
    "and give a Job that would make its certificate the script `creates:`"
)
_HEADERS = {"Content-Type": JSON, "Accept": f"{JSON}, */*", "User-Agent": "kube-apiserver-admission"}


class HttpWebhookCaller:
    def __init__(self, resolver: ServiceResolver, pods: ServicePods, admits: Callable[[Pod], bool]) -> None:
        """`admits` tells whether a pod only stands in for a webhook that allows everything."""
        self._resolver, self._pods, self._admits = resolver, pods, admits
        self._backends = Backends(resolver, pods)

    def _is_scripted(self, service: Obj) -> bool:
        wanted = service["namespace"], service["name"], service.get("port") or 443
        return any(self._admits(pod) for pod, _ in self._pods.ready(*wanted)) and not self._resolver.resolve(*wanted)

    async def call(self, client_config: Obj, review: Obj, timeout: float) -> Obj:
        service = client_config.get("service")
        if service and review.get("kind") == "AdmissionReview" and self._is_scripted(service):
            response = {"uid": review["request"]["uid"], "allowed": True}
            return {"kind": review["kind"], "apiVersion": review["apiVersion"], "response": response}
        try:
            return await self._call(client_config, review, timeout)
        except NoEndpoints as error:
            raise WebhookFailure(f"failed to call webhook: {error}. {_ADVICE}") from None
        except Unreachable as error:
            raise WebhookFailure(f"failed to call webhook: {error}") from None

    async def _call(self, client_config: Obj, review: Obj, timeout: float) -> Obj:
        backend = self._backends.locate(client_config)
        target = f"{backend.path or '/'}?timeout={timeout:g}s"
        headers = {**_HEADERS, **outgoing_headers()}
        try:
            async with asyncio.timeout(timeout):
                status, data = await self._post(backend, target, headers, encode(review))
        except NoEndpoints:
            raise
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
                status, data = response.status, await read_answer(response, MAX_ANSWER_BYTES)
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
