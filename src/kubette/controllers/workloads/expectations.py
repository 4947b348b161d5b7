"""Keeps a controller from acting on a cache that does not yet show its own writes."""

from __future__ import annotations

import heapq
from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from kubette.api.errors import ApiError
from kubette.api.objects import Key, Obj, key_of, revision_of, uid_of
from kubette.client.informer import Informer

T = TypeVar("T", bound=Obj)
R = TypeVar("R", bound=Obj | None)


class Expectations(Generic[T]):
    """A cache, and the revision that it must reach before each owner is reconciled again.

    A write whose reply was lost has no known revision. Its owner is then unconfirmed, until `confirm`.
    """

    def __init__(self, informer: Informer[T], wake: Callable[[Key], None]) -> None:
        self.cache, self._wake = informer, wake
        self._seen = 0
        self._awaited: dict[Key, int] = {}
        self._unconfirmed: set[Key] = set()
        self._removed: dict[Key, list[Obj]] = {}
        self._waiting: list[tuple[int, Key]] = []
        informer.subscribe(self._observe)

    def _observe(self, old: T | None, new: T | None) -> None:
        if (obj := new or old) and (revision := int(obj["metadata"]["resourceVersion"])) > self._seen:
            self._seen = revision
            while self._waiting and self._waiting[0][0] <= revision:
                self._wake(heapq.heappop(self._waiting)[1])

    async def write(self, owner: Key, call: Awaitable[R]) -> R:
        try:
            reply = await call
        except ApiError as error:
            if error.code >= 500:
                self._unconfirmed.add(owner)
            raise
        if reply is not None:
            self._awaited[owner] = max(self._awaited.get(owner, 0), revision_of(reply))
        return reply

    def expect_gone(self, owner: Key, obj: Obj) -> None:
        """For a write that removed the object, since its reply need not carry the revision of the removal."""
        self._removed.setdefault(owner, []).append(obj)

    def _holds(self, obj: Obj) -> bool:
        cached = self.cache.get(*key_of(obj))
        return cached is not None and uid_of(cached) == uid_of(obj)

    def is_current(self, owner: Key) -> bool:
        if owner in self._unconfirmed or self._awaited.get(owner, 0) > self._seen:
            return False
        if any(map(self._holds, self._removed.get(owner, ()))):
            return False
        self._clear(owner)
        return True

    def wake_when_current(self, owner: Key) -> None:
        if (revision := self._awaited.get(owner, 0)) > self._seen:
            heapq.heappush(self._waiting, (revision, owner))

    def is_unconfirmed(self, owner: Key) -> bool:
        return owner in self._unconfirmed

    def confirm(self, owner: Key, live: Iterable[T]) -> None:
        """Wait for these objects, just read from the server, in place of the owner's writes."""
        self._clear(owner)
        self._awaited[owner] = max(map(revision_of, live), default=0)

    def owner_gone(self, owner: Key) -> None:
        self._clear(owner)

    def _clear(self, owner: Key) -> None:
        self._unconfirmed.discard(owner)
        self._awaited.pop(owner, None)
        self._removed.pop(owner, None)
