"""One watch on a collection. Writers never wait for it: if it falls too far behind, it is dropped."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kubette.api.errors import ApiError, expired
from kubette.api.objects import Obj, with_metadata
from kubette.api.requests import WatchEvent
from kubette.store.cache import Cache, Change
from kubette.tasks import Signal

MAX_BACKLOG_BYTES = 64 << 20


class Watcher:
    def __init__(
        self,
        cache: Cache,
        collection: str,
        wake: Signal,
        *,
        since: int,
        namespace: str | None = None,
        selects: Callable[[Obj], bool] | None = None,
        first: Sequence[WatchEvent] = (),
    ) -> None:
        """Yields the events in `first`, then each change after the revision `since`."""
        self._cache, self._collection, self._wake = cache, collection, wake
        self._since, self._namespace, self._selects = since, namespace, selects
        self._backlog: list[WatchEvent] = list(first)
        self._backlog_bytes = 0
        self._failure: ApiError | None = None
        self.closed = False
        self.on_dropped: Callable[[], object] | None = None  # lets a server hang up on a client that does not read
        cache.observe(collection, self._offer)
        cache.gap_listeners[self._expire] = None
        try:
            for change in cache.changes_since(collection, since):
                self._offer(change)
        except ApiError as error:
            self._failure = error
            self.close()
        self._backlog_bytes = 0

    @property
    def has_events(self) -> bool:
        return bool(self._backlog)

    async def next_events(self) -> Sequence[WatchEvent]:
        while not self._backlog and not self.closed:
            self._wake.clear()
            await self._wake.wait()
        if self._failure:
            raise self._failure
        events, self._backlog, self._backlog_bytes = self._backlog, [], 0
        return events

    def bookmark(self, header: Obj) -> None:
        """Queue a BOOKMARK for the current revision. `header` has its kind and apiVersion."""
        if not self.closed and self._cache.revision >= self._since:
            metadata = {"resourceVersion": str(self._cache.revision)}
            self._backlog.append(WatchEvent("BOOKMARK", {**header, "metadata": metadata}))
            self._wake.set()

    def close(self) -> None:
        """Events that are already queued can still be read."""
        if not self.closed:
            self.closed = True
            self._cache.unobserve(self._collection, self._offer)
            del self._cache.gap_listeners[self._expire]
            self._wake.set()

    def _expire(self) -> None:
        self._failure = expired("too old resource version: this server missed some changes")
        self.close()

    def _offer(self, change: Change) -> None:
        if change.revision <= self._since or (self._namespace is not None and change.key[0] != self._namespace):
            return
        event = change if self._selects is None else _as_selected(change, self._selects)
        if event is None:
            return
        self._backlog.append(event)
        self._backlog_bytes += change.size
        self._wake.set()
        if self._backlog_bytes > MAX_BACKLOG_BYTES:
            self._backlog = []
            self.close()
            if self.on_dropped:
                self.on_dropped()


def _as_selected(change: Change, selects: Callable[[Obj], bool]) -> WatchEvent | None:
    """The event for a watch with a selector. An object that enters it is ADDED, and one that leaves is DELETED."""
    was = change.previous is not None and selects(change.previous)
    if change.type == "DELETED":
        return change if was else None
    if selects(change.object):
        return change if was or change.previous is None else WatchEvent("ADDED", change.object)
    if was and change.previous is not None:
        return WatchEvent("DELETED", with_metadata(change.previous, resourceVersion=str(change.revision)))
    return None
