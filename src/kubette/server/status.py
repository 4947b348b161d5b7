"""Health and metrics of a component that runs on its own. Its cluster decides who may read the metrics."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator

from aiohttp import hdrs, web

from kubette.api import errors
from kubette.api.client import Client, review
from kubette.api.errors import ApiError
from kubette.api.resources import SUBJECT_ACCESS_REVIEWS, TOKEN_REVIEWS
from kubette.server.auth.credentials import new_credentials, server_context
from kubette.streaming.connection import Connections, bind
from kubette.tasks import Scope
from kubette.telemetry.health import Checks
from kubette.telemetry.logs import Logger
from kubette.telemetry.metrics import CONTENT_TYPE

MAX_REVIEWS = 8  # at once, so that strangers cannot flood the API server through this port
log = Logger("status")


class _Status:
    def __init__(self, scope: Scope, checks: Checks, client: Client | None) -> None:
        self._scope, self._checks, self._client = scope, checks, client
        self._reviews = 0

    async def __call__(self, http: web.BaseRequest) -> web.Response:
        parts = http.path.strip("/").split("/")
        if http.method not in ("GET", "HEAD"):
            return _text(405, "method not allowed\n")
        if parts[0] in self._checks.endpoints:
            excluded = http.query.getall("exclude", ())
            return _text(*self._checks.answer(parts, excluded, verbose="verbose" in http.query, reasons=True))
        if parts != ["metrics"]:
            return _text(404, "404 page not found\n")
        try:
            await self._admit(http.headers.get(hdrs.AUTHORIZATION, ""))
        except ApiError as error:
            return _text(error.code, f"{error.message}\n")
        return web.Response(body=self._scope.metrics.exposition(), headers={hdrs.CONTENT_TYPE: CONTENT_TYPE})

    async def _admit(self, authorization: str) -> None:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token.strip() or not token.isascii():
            raise errors.unauthorized()
        if self._client is None:
            raise errors.unavailable("there is no cluster to check the token with: give a kubeconfig")
        if self._reviews >= MAX_REVIEWS:
            raise errors.too_many_requests("Too many requests, please try again later.", 1)
        self._reviews += 1
        try:
            refusal = await _refusal(self._client, token.strip())
        except ApiError as error:
            log.info(1, "A token could not be checked", err=error.message)
            raise errors.unavailable("the token could not be checked; verbosity 1 logs why") from None
        finally:
            self._reviews -= 1
        if refusal:
            raise refusal


async def _refusal(client: Client, token: str) -> ApiError | None:
    identity = await review(client, TOKEN_REVIEWS, {"token": token})
    if not identity.get("authenticated"):
        return errors.unauthorized()
    user = dict(identity["user"])
    spec = {"user": user.pop("username", ""), **user, "nonResourceAttributes": {"path": "/metrics", "verb": "get"}}
    if (await review(client, SUBJECT_ACCESS_REVIEWS, spec)).get("allowed"):
        return None
    return ApiError(403, "Forbidden", f'forbidden: User {errors.quote(str(spec["user"]))} cannot get path "/metrics"')


def _text(code: int, text: str) -> web.Response:
    return web.Response(status=code, text=text, headers={"X-Content-Type-Options": "nosniff"})


@contextlib.asynccontextmanager
async def serving_status(
    host: str, port: int, scope: Scope, checks: Checks, client: Client | None
) -> AsyncIterator[int]:
    """Over TLS, with a certificate made for the occasion. Gives the port. Raises `InputError`."""
    tls = server_context(new_credentials().ca, ("localhost", "127.0.0.1", "::1"))
    listening, connections = bind(host, port), Connections(_Status(scope, checks, client))
    port = listening.getsockname()[1]
    try:
        await connections.accept_from(listening, tls)
        log.info(0, "Serving health and metrics", host=host, port=port)
        yield port
    finally:
        connections.stop_accepting()
        await connections.abort_all()
