"""Keeps the cache in step with etcd.

The follower lists the whole log once, and then applies one watch on it. Nothing else writes to the cache, so this
server's own writes arrive in the same order as every other server's. If etcd has compacted changes that the watch
has not yet brought, the follower lists again.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import grpc
from aetcd import rpc

from kubette.api.errors import ApiError
from kubette.api.objects import Obj, with_metadata
from kubette.store.cache import Cache
from kubette.store.etcd import layout
from kubette.store.etcd.members import ATTEMPT_SECONDS, PAUSE_SECONDS, REQUIRE_LEADER, Compacted, Members, unavailable
from kubette.store.memory import Write
from kubette.telemetry.logs import Logger

PAGE_BYTES, FIRST_PAGE_KEYS, MAX_PAGE_KEYS = 4 << 20, 8, 4000
LIST_ATTEMPTS, MAX_STALL_SECONDS = 5, 60.0
log = Logger("etcd")


@dataclass
class _Listing:
    objects: list[tuple[str, Obj]] = field(default_factory=list)  # each with its collection
    last_put: int = 0
    read_at: int = 0

    @property
    def revision(self) -> int:
        """Deletions may have followed the last put, so it is the revision of the read unless the log is empty."""
        return self.read_at if self.last_put else 1


class Follower:
    def __init__(self, cache: Cache, members: Members) -> None:
        self._cache, self._members = cache, members
        self.own_writes: dict[bytes, Write] = {}  # by id; one is taken out when it shows up in the log
        self.gaps = 0  # how often changes were missed, because etcd had compacted them
        self.failure: str | None = None  # why the cache can never be trusted again
        self._seen = 0  # etcd's revision, up to which the cache has everything
        self._waiters: list[tuple[int, int, asyncio.Future[None]]] = []
        self._order = itertools.count()
        self._stream: Any = None
        self._stall_seconds = ATTEMPT_SECONDS  # how long the watch may bring nothing while a change is awaited
        self._write_id = b""  # what HEAD was set to by the transaction that is being applied

    async def fill(self) -> None:
        listing = await self._list()
        self._cache.restore(iter(listing.objects), listing.revision)

    async def reach(self, revision: int) -> None:
        """Wait for the write with this revision. A watch that brings nothing is moved to another member."""
        stalls = 0
        while stalls < 3:
            self.check()
            if self._cache.revision >= revision:
                return
            waiter, stream = asyncio.get_running_loop().create_future(), self._stream
            heapq.heappush(self._waiters, (revision, next(self._order), waiter))
            before = self._cache.revision
            try:
                async with asyncio.timeout(self._stall_seconds):
                    await waiter
                return
            except TimeoutError:
                if self._cache.revision == before:
                    stalls += 1
                    if stream and stream.cancel():
                        # On a slow network one message can take longer than that, so the next watch gets more time.
                        self._stall_seconds = min(2 * self._stall_seconds, MAX_STALL_SECONDS)
        raise unavailable("this server's watch on etcd is behind")

    async def reach_deletions(self, revision: int) -> None:
        """Wait for the deletions that came after the last put and up to this revision, if there are any."""
        if self._cache.revision >= revision:
            return
        request = rpc.RangeRequest(key=layout.OBJECTS, range_end=layout.OBJECTS_END, revision=revision, count_only=True)
        remaining = (await self._members.call(lambda kv: kv.Range, request)).count
        while self._cache.revision < revision and self._cache.count() > remaining:
            await self.reach(self._cache.revision + 1)
        if self._cache.revision < revision:
            self._cache.revision = self._seen = revision

    def check(self) -> None:
        if self.failure:
            raise unavailable(f"etcd cannot be followed: {self.failure}")

    def give_up(self, why: str) -> None:
        self.failure = f"{why}; restart this server"
        self._cache.end_watches()

    async def run(self) -> None:
        try:
            await self._keep_following()
        except Exception as error:
            self.give_up(f"a change in etcd cannot be applied ({error!r})")

    async def _keep_following(self) -> None:
        while not self.failure:
            member = self._members.current
            try:
                await self._follow(member.watch)
            except Compacted:
                await self._catch_up()
            except grpc.aio.AioRpcError as error:
                log.info(1, "The watch on etcd broke", member=member.url, err=error.details())
            except asyncio.CancelledError:  # how a cancelled stream ends, too
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
            self._members.pass_over(member)
            await asyncio.sleep(PAUSE_SECONDS)

    async def _follow(self, stub: Any) -> None:
        self._stream = stream = stub.Watch(metadata=REQUIRE_LEADER)
        try:
            # One revision early: some etcd releases omit a deletion from a watch that starts where they compacted.
            start, self._write_id = self._seen, b""
            create = rpc.WatchCreateRequest(
                key=layout.LOG, range_end=layout.LOG_END, start_revision=start, fragment=True
            )
            await stream.write(rpc.WatchRequest(create_request=create))
            while (response := await stream.read()) is not grpc.aio.EOF:
                if response.compact_revision:
                    raise Compacted
                if response.canceled or self.failure:
                    return
                self._apply(event for event in response.events if event.kv.mod_revision > start)
        except asyncio.InvalidStateError:
            return  # it broke before the request was written
        finally:
            self._stream = None
            stream.cancel()

    def _apply(self, events: Iterable[Any]) -> None:
        for event in events:
            pair = event.kv
            if pair.key == layout.HEAD:
                self._write_id = pair.value
                continue
            self._seen = revision = pair.mod_revision
            if own := self.own_writes.pop(self._write_id, None):
                own.publish(self._cache, revision)
            elif pair.key.startswith(layout.OBJECTS):
                self._apply_foreign(event, revision)
            self._cache.revision = revision  # a fence changes no object
            self._write_id, self._stall_seconds = b"", ATTEMPT_SECONDS
        self._wake()

    def _apply_foreign(self, event: Any, revision: int) -> None:
        collection, key = layout.place_of(event.kv.key)
        if event.type == rpc.Event.PUT:
            self._cache.commit(
                collection, key, layout.object_in(event.kv), revision, len(event.kv.value), deleted=False
            )
        elif last := self._cache.get(collection, *key):
            gone = with_metadata(last, resourceVersion=str(revision))
            self._cache.commit(collection, key, gone, revision, self._cache.size_of(gone), deleted=True)

    def _wake(self) -> None:
        while self._waiters and (self._waiters[0][0] <= self._cache.revision or self._waiters[0][2].done()):
            if not (waiter := heapq.heappop(self._waiters)[2]).done():
                waiter.set_result(None)

    async def _catch_up(self) -> None:
        try:
            listing = await self._list()
        except ApiError as error:
            return log.error("Cannot list etcd after a compaction", error)
        if listing.last_put > self._cache.revision or len(listing.objects) != self._cache.count():
            self.gaps += 1
            self._cache.jump_to(listing.objects, listing.revision)
        else:
            self._cache.revision = max(self._cache.revision, listing.revision)
        self._wake()

    async def _list(self) -> _Listing:
        for _ in range(LIST_ATTEMPTS):
            with contextlib.suppress(Compacted):
                return await self._list_once()
        raise unavailable("etcd compacts its history faster than this server can read all of it")

    async def _list_once(self) -> _Listing:
        listing = _Listing()
        request = rpc.RangeRequest(key=layout.LOG, range_end=layout.LOG_END, limit=FIRST_PAGE_KEYS)
        while True:
            try:
                page = await self._members.call(lambda kv: kv.Range, request)
            except ApiError as error:
                if error.code != 413 or request.limit <= FIRST_PAGE_KEYS:
                    raise
                request.limit = FIRST_PAGE_KEYS
                continue
            request.revision = request.revision or page.header.revision
            for pair in page.kvs:
                listing.last_put = max(listing.last_put, pair.mod_revision)
                if pair.key.startswith(layout.OBJECTS):
                    listing.objects.append((layout.place_of(pair.key)[0], layout.object_in(pair)))
            if not page.more:
                self._seen = listing.read_at = request.revision
                return listing
            request.key = page.kvs[-1].key + b"\0"
            # etcd limits a page only by its number of keys, so that follows the size of the objects just read.
            fitting = request.limit * PAGE_BYTES // page.ByteSize()
            request.limit = max(1, min(fitting, 4 * request.limit, MAX_PAGE_KEYS))
