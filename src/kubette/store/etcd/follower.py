"""Keeps the cache in step with etcd, through one watch on the whole log."""

from __future__ import annotations

import asyncio
import heapq
import itertools
from collections.abc import Iterable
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

PAGE = 500
log = Logger("etcd")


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

    async def fill(self) -> None:
        objects, head = await self._list()
        self._cache.restore(iter(objects), head)

    async def reach(self, revision: int) -> None:
        """Wait for the write with this revision. A watch that does not bring it is moved to another member."""
        for _ in range(3):
            self.check()
            if self._cache.revision >= revision:
                return
            waiter, stream = asyncio.get_running_loop().create_future(), self._stream
            heapq.heappush(self._waiters, (revision, next(self._order), waiter))
            before = self._cache.revision
            try:
                async with asyncio.timeout(ATTEMPT_SECONDS):
                    await waiter
                return
            except TimeoutError:
                if stream and self._cache.revision == before:
                    stream.cancel()
        raise unavailable("this server's watch is behind")

    def check(self) -> None:
        if self.failure:
            raise unavailable(self.failure)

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
            wish = rpc.WatchCreateRequest(key=layout.LOG, range_end=layout.LOG_END, start_revision=self._seen)
            await stream.write(rpc.WatchRequest(create_request=wish))
            while (response := await stream.read()) is not grpc.aio.EOF:
                if response.compact_revision:
                    raise Compacted
                if response.canceled or self.failure:
                    return
                self._apply(response.events)
        except asyncio.InvalidStateError:
            return  # it broke before the request was written
        finally:
            self._stream = None
            stream.cancel()

    def _apply(self, events: Iterable[Any]) -> None:
        own, applied = None, self._seen
        for event in events:
            pair = event.kv
            if pair.mod_revision <= applied:
                continue
            if pair.key == layout.HEAD:
                own = self.own_writes.pop(pair.value, None)
                continue
            self._seen = revision = pair.mod_revision
            if own:
                own.publish(self._cache, revision)
            elif pair.key.startswith(layout.OBJECTS):
                self._apply_foreign(event, revision)
            self._cache.revision = revision  # a fence changes no object
            own = None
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
            objects, head = await self._list()
        except ApiError as error:
            return log.error("Cannot list etcd after a compaction", error)
        if head != self._cache.revision:
            self.gaps += 1
            self._cache.jump_to(objects, head)
            self._wake()

    async def _list(self) -> tuple[list[tuple[str, Obj]], int]:
        """Every object with its collection, and the revision of the last write."""
        objects: list[tuple[str, Obj]] = []
        request, head = rpc.RangeRequest(key=layout.LOG, range_end=layout.LOG_END, limit=PAGE), 1
        while True:
            try:
                page = await self._members.call(lambda kv: kv.Range, request)
            except Compacted:
                return await self._list()
            request.revision = request.revision or page.header.revision
            for pair in page.kvs:
                head = max(head, pair.mod_revision)
                if pair.key.startswith(layout.OBJECTS):
                    objects.append((layout.place_of(pair.key)[0], layout.object_in(pair)))
            if not page.more:
                self._seen = request.revision
                return objects, head
            request.key = page.kvs[-1].key + b"\0"
            request.limit = min(2 * request.limit, 16 * PAGE)  # etcd counts the whole rest of the range for each page
