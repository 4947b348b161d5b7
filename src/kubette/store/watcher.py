"""One watch on a collection. Writers never wait for it: if it falls too far behind, it is dropped.

Events are handed out in batches of bounded size. The changes behind a full batch wait as they are, packed perhaps, and
meet the selector only when their turn comes.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Sequence

from kubette.api.errors import ApiError, expired
from kubette.api.objects import Obj, with_metadata
from kubette.api.requests import WatchEvent
from kubette.store.cache import Cache
from kubette.store.history import Change
from kubette.tasks import Signal

BATCH_BYTES = 2 << 20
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
        self._batch: list[WatchEvent] = list(first)
        self._backlog: deque[Change] = deque()
        self._batch_bytes = self._backlog_bytes = 0
        self._failure: ApiError | None = None
        self.closed = False
        self.on_dropped: Callable[[], object] | None = None  # lets a server hang up on a client that does not read
        cache.observe(collection, self._offer)
        cache.gap_listeners[self._expire] = None
        try:
            changes = cache.changes_since(collection, since)
            self._backlog.extend(change for change in changes if namespace in (None, change.key[0]))
        except ApiError as error:
            self._failure = error
            self.close()
        self._fill_batch()

    @property
    def has_events(self) -> bool:
        return bool(self._batch)

    async def next_events(self) -> Sequence[WatchEvent]:
        while not self._batch and (self._backlog or not self.closed):
            if self._backlog:
                await asyncio.sleep(0)
                self._fill_batch()
            else:
                self._wake.clear()
                await self._wake.wait()
        if self._failure:
            raise self._failure
        events, self._batch, self._batch_bytes = self._batch, [], 0
        return events

    def bookmark(self, header: Obj) -> None:
        """Queue a BOOKMARK for the current revision. `header` has its kind and apiVersion."""
        if not self.closed and not self._backlog and self._cache.revision >= self._since:
            metadata = {"resourceVersion": str(self._cache.revision)}
            self._batch.append(WatchEvent("BOOKMARK", {**header, "metadata": metadata}))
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
        if not self._backlog and self._batch_bytes < BATCH_BYTES:
            self._add_to_batch(change)
            return
        self._backlog.append(change)
        self._backlog_bytes += change.size
        if self._backlog_bytes > MAX_BACKLOG_BYTES:
            self._batch = []
            self._backlog.clear()
            self.close()
            if self.on_dropped:
                self.on_dropped()

    def _fill_batch(self) -> None:
        room = BATCH_BYTES
        while self._backlog and room > 0:
            self._add_to_batch(change := self._backlog.popleft())
            room -= change.size
            self._backlog_bytes = max(self._backlog_bytes - change.size, 0)  # the history at the start was not counted

    def _add_to_batch(self, change: Change) -> None:
        if event := change if self._selects is None else as_selected(change, change.previous, self._selects):
            self._batch.append(event)
            self._batch_bytes += change.size
            self._wake.set()


def as_selected(change: WatchEvent, previous: Obj | None, selects: Callable[[Obj], bool]) -> WatchEvent | None:
    """The event for a watch with a selector. An object that enters it is ADDED, and one that leaves is DELETED."""
    was = previous is not None and selects(previous)
    if change.type == "DELETED":
        return change if was else None
    if selects(obj := change.object):
        return change if was or previous is None else WatchEvent("ADDED", obj)
    if was and previous is not None:
        return WatchEvent("DELETED", with_metadata(previous, resourceVersion=obj["metadata"]["resourceVersion"]))
    return None
