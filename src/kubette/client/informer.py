"""A cache of one resource, kept by list and watch. Like any watcher's, it lags behind the server.

An informer lists once and then watches from that revision. When the watch breaks it goes on from the last event, and
when that revision has expired it lists again and tells its handlers what differs. The objects are shared with every
other reader, so they must not be mutated.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from kubette.api.client import Client, selector_options
from kubette.api.errors import ApiError
from kubette.api.objects import Key, Obj, key_of, uid_of
from kubette.api.resource import Resource
from kubette.tasks import Scope
from kubette.telemetry.logs import Logger

T = TypeVar("T", bound=Obj)
# Called with the old and the new object: (None, new) when one is added, (last, None) when it is deleted.
Handler = Callable[[T | None, T | None], object]
FIRST_RETRY, LASTING_FAILURE_RETRY, LAST_RETRY = 0.1, 5.0, 30.0

log = Logger("informer")


class Index(Generic[T]):
    """The cached objects, grouped by the values that a function gives for each."""

    def __init__(self, values_of: Callable[[T], Iterable[Hashable]]) -> None:
        self._values_of = values_of
        self._groups: dict[Hashable, dict[Key, T]] = {}

    def __getitem__(self, value: Hashable) -> list[T]:
        group = self._groups.get(value)
        return list(group.values()) if group else []

    def __contains__(self, value: Hashable) -> bool:
        return value in self._groups

    def count(self, value: Hashable) -> int:
        return len(self._groups.get(value, ()))

    def _move(self, key: Key, old: T | None, new: T | None) -> None:
        groups = self._groups
        values = () if new is None else tuple(self._values_of(new))
        if old is not None:
            for value in self._values_of(old):
                if value not in values and (group := groups.get(value)):
                    group.pop(key, None)
                    if not group:
                        del groups[value]
        if new is not None:
            for value in values:
                groups.setdefault(value, {})[key] = new


def _namespace(obj: Obj) -> tuple[str]:
    return (obj["metadata"].get("namespace", ""),)


class Informer(Generic[T]):
    def __init__(
        self,
        client: Client,
        scope: Scope,
        resource: Resource[T],
        *,
        labels: str = "",
        fields: str = "",
        any_age: bool = False,
    ) -> None:
        """With `any_age`, the first list may come from a server that is behind, as client-go allows."""
        self.resource = resource
        self.objects: dict[Key, T] = {}
        self._client, self._scope = client, scope
        self._options = selector_options(labels, fields)
        self._first_options = self._options | {"resourceVersion": "0"} if any_age else self._options
        self._handlers: builtins.list[Handler[T]] = []
        self._indexes: dict[object, Index[T]] = {}
        self._synced = scope.signal()
        self._revision = ""
        self._task = scope.spawn(self._run(), f"{scope.name} informer of {resource.qualified_name}")

    def get(self, namespace: str, name: str) -> T | None:
        return self.objects.get((namespace, name))

    def list(self, namespace: str | None = None) -> builtins.list[T]:
        return list(self.objects.values()) if namespace is None else self.index(_namespace)[namespace]

    def index(self, values_of: Callable[[T], Iterable[Hashable]]) -> Index[T]:
        """Callers that pass the same function share one index."""
        if (index := self._indexes.get(values_of)) is None:
            index = self._indexes[values_of] = Index(values_of)
            for key, obj in self.objects.items():
                index._move(key, None, obj)
        return index

    def subscribe(self, handler: Handler[T]) -> None:
        """The handler first hears of what is already cached. It runs after the cache has changed."""
        self._handlers = [*self._handlers, handler]
        for obj in self.list():
            handler(None, obj)

    def unsubscribe(self, handler: Handler[T]) -> None:
        self._handlers = [other for other in self._handlers if other != handler]

    @property
    def has_synced(self) -> bool:
        return self._synced.is_set

    async def synced(self) -> None:
        await self._synced.wait()

    def stop(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        delay, reported = FIRST_RETRY, ""
        while True:
            before = self._revision
            try:
                if not self._revision:
                    await self._list()
                await self._watch()
            except ApiError as error:
                # A refusal will not pass by itself. Other failures usually do, and so are errors only when they last.
                is_serious = error.code in (401, 403) or (
                    delay >= LASTING_FAILURE_RETRY and error.code not in (404, 410)
                )
                if is_serious and error.message != reported:
                    log.error("Failed to list or watch", error, resource=self.resource.qualified_name)
                    reported = error.message
                else:
                    log.info(2, "Watch failed", resource=self.resource.qualified_name, err=error.message)
                if error.code == 410 or error.has_cause("ResourceVersionTooLarge"):
                    self._revision = ""
            if self._revision and self._revision != before:
                delay, reported = FIRST_RETRY, ""
            await self._scope.sleep(delay, "retry")
            delay = min(2 * delay, LAST_RETRY)

    async def _list(self) -> None:
        options = self._options if self.has_synced else self._first_options
        listing = await self._client.call("list", self.resource, options=options)
        listed = {key_of(obj): obj for obj in listing["items"]}
        for key, old in list(self.objects.items()):
            if key not in listed or uid_of(listed[key]) != uid_of(old):
                self._change(key, old, deleted=True)
        for key, obj in listed.items():
            known = self.objects.get(key)
            if known is None or known["metadata"]["resourceVersion"] != obj["metadata"]["resourceVersion"]:
                self._change(key, obj, deleted=False)
        self._revision = listing["metadata"]["resourceVersion"]
        self._synced.set()

    async def _watch(self) -> None:
        options = self._options | {"resourceVersion": self._revision, "allowWatchBookmarks": "true"}
        watch = await self._client.watch(self.resource, options=options)
        try:
            while events := await watch.next_events():
                for event in events:
                    if event.type != "BOOKMARK":
                        obj: Any = event.object
                        self._change(key_of(obj), obj, deleted=event.type == "DELETED")
                self._revision = events[-1].object["metadata"]["resourceVersion"]
        finally:
            watch.close()

    def _change(self, key: Key, obj: T, *, deleted: bool) -> None:
        cached = self.objects.get(key)
        if deleted:
            if cached is None:
                return
            del self.objects[key]
        else:
            self.objects[key] = obj
        old, new = (obj, None) if deleted else (cached, obj)
        for index in self._indexes.values():
            index._move(key, cached, new)
        for handler in self._handlers:
            try:
                handler(old, new)
            except Exception as error:
                self._scope.on_crash(f"handler of {self.resource.qualified_name}", error)


class Informers:
    """A component's informers: one per resource, started when first asked for."""

    def __init__(self, client: Client, scope: Scope) -> None:
        self._client, self._scope = client, scope
        self._informers: dict[Resource[Any], Informer[Any]] = {}

    def __getitem__(self, resource: Resource[T]) -> Informer[T]:
        if (informer := self._informers.get(resource)) is None:
            informer = self._informers[resource] = Informer(self._client, self._scope, resource)
        return informer

    def drop(self, resource: Resource[Any]) -> None:
        """For a resource that is no longer served."""
        if informer := self._informers.pop(resource, None):
            informer.stop()

    async def synced(self) -> None:
        for informer in list(self._informers.values()):
            await informer.synced()
