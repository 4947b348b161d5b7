"""`LocalClient`: the same authorization, admission and validation as over HTTP, with no HTTP or JSON."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from kubette.api.client import Client
from kubette.api.errors import ApiError
from kubette.api.requests import Reply, Request, User, Watch
from kubette.api.resource import Resource

if TYPE_CHECKING:
    from kubette.registry.registry import Registry

CALLS_PER_TURN = 16  # a local call need not suspend, so a burst of them yields on a count


class LocalClient(Client):
    def __init__(
        self, handle: Callable[[Request], Awaitable[Reply]], registry: Registry, user: User, user_agent: str
    ) -> None:
        self._handle, self._registry, self._user, self._user_agent = handle, registry, user, user_agent
        self._now, self._count = registry.scope.now, registry.metrics.count
        self._calls = 0

    async def send(self, request: Request) -> Reply:
        request.user, request.user_agent = self._user, self._user_agent
        self._calls += 1
        if self._calls % CALLS_PER_TURN == 0:
            await asyncio.sleep(0)
        began = self._now()
        try:
            reply = await self._handle(request)
        except ApiError as error:
            self._count(request, error.code, self._now() - began)
            raise
        self._count(request, reply.code, self._now() - began)
        return reply

    async def open_watch(self, request: Request) -> Watch:
        watch: Watch = (await self.send(request)).body
        return watch

    async def discover(self) -> Sequence[Resource[Any]]:
        return self._registry.catalog.resources()

    def named(self, user_agent: str) -> Client:
        return LocalClient(self._handle, self._registry, self._user, user_agent)
