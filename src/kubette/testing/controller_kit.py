"""An informer and a work queue for a controller that runs in `spawn`. kubette's own controllers run on the same."""

from __future__ import annotations

import asyncio
import builtins
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from kubette.api.errors import InputError
from kubette.api.objects import deep_copy
from kubette.api.resource import Resource
from kubette.client import informer, workqueue
from kubette.cluster.api.objects import Client, Labels, Object, scope_of, selector_options
from kubette.cluster.api.spawning import CURRENT_PROGRAM
from kubette.tasks import Scope

K = TypeVar("K", bound=Hashable)
LOOKUPS, SECONDS_BETWEEN_LOOKUPS = 50, 0.1


def _scope_for(client: Client) -> Scope:
    """The spawned controller's scope, so that its informers and queues end when it crashes."""
    if (program := CURRENT_PROGRAM.get()) is None and not client._bridge.is_here():
        raise RuntimeError("an Informer or WorkQueue runs on the cluster's loop: make it inside a spawned controller")
    return program.scope if program else client._scope


class Informer:
    """A cache of one kind in all namespaces. Like any controller's, it lags behind the cluster."""

    def __init__(
        self,
        client: Client,
        kind: str,
        *,
        labels: Labels = "",
        on_change: Callable[[Object | None, Object | None], object] | None = None,
    ) -> None:
        """`on_change(old, new)` runs after the cache has changed. What is not there, before or after, is None."""
        self._client, self._kind, self._on_change = client, kind, on_change
        self._labels = selector_options(labels, "").get("labelSelector", "")
        self._scope = _scope_for(client)
        self._cache: informer.Informer[Any] | None = None

    async def start(self) -> None:
        """Returns once the cache holds its first list."""
        resource = await self._served()
        self._cache = informer.Informer(self._client._client, self._scope, resource, labels=self._labels, any_age=True)
        if on_change := self._on_change:
            self._cache.subscribe(lambda old, new: on_change(deep_copy(old), deep_copy(new)))
        await self._cache.synced()

    def get(self, name: str, *, namespace: str = "default") -> Object | None:
        cache = self._started()
        return deep_copy(cache.get(scope_of(cache.resource, namespace), name))

    def list(self, *, namespace: str | None = "default") -> builtins.list[Object]:
        """In every namespace if `namespace` is None."""
        cache = self._started()
        return deep_copy(cache.list(namespace if cache.resource.namespaced else None))

    async def _served(self) -> Resource[Any]:
        """A test may apply the CRD just after it spawns the controller."""
        for _ in range(LOOKUPS):
            with suppress(InputError):
                return await self._client._resource(self._kind)
            await self._scope.sleep(SECONDS_BETWEEN_LOOKUPS, "retry")
        return await self._client._resource(self._kind)

    def _started(self) -> informer.Informer[Any]:
        if self._cache is None:
            raise RuntimeError("the informer has no cache yet: await its start() first")
        return self._cache


class WorkQueue(Generic[K]):
    """Awaits `reconcile(key)` for each added key, never twice at once for one key.

    After a `kubette.ApiError` it tries again with backoff. Any other exception fails the test.
    """

    def __init__(self, client: Client, reconcile: Callable[[K], Awaitable[object]], *, workers: int = 1) -> None:
        self._scope, program = _scope_for(client), CURRENT_PROGRAM.get()

        async def in_program(key: K) -> None:
            CURRENT_PROGRAM.set(program)  # a worker that a timer starts inherits nothing
            await reconcile(key)

        self._queue = workqueue.WorkQueue(self._scope, client._manager, in_program, workers=workers)

    def add(self, key: K, *, after: float = 0) -> None:
        """At once, or after so many seconds of the cluster's time."""
        self._queue.add_after(key, after)

    async def run(self) -> None:
        """Work until the controller is stopped. Keys that were added before wait for this."""
        self._queue.start()
        await asyncio.Event().wait()
