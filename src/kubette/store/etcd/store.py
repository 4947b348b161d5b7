"""The store on etcd, which several servers can share.

A write is one transaction (see `layout`), and returns once the follower has brought it into the cache. A consistent
read first asks etcd for the revision of the last write, and waits until the cache has reached it.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import secrets
import time
from typing import Any

from aetcd import rpc

from kubette.api.errors import ApiError, InputError
from kubette.api.objects import Key, Obj
from kubette.store.etcd import layout
from kubette.store.etcd.follower import Follower
from kubette.store.etcd.members import Compacted, Members, NoSpace, Uncertain, unavailable
from kubette.store.etcd.settings import EtcdSettings
from kubette.store.memory import Snapshot, StaleWrite, Store, Write, WriteInDoubt, encoded_write
from kubette.telemetry.logs import Logger

PROBE_SECONDS = 1.0
COMPACT_SECONDS = 60.0  # clients' watches are served from the cache, so etcd's history is only for a server that lags
WRITE_SECONDS = 15.0  # after which no new attempt begins
LOADS_AT_ONCE = 64
_CURRENT, _RESTORING = b"%d" % layout.FORMAT_VERSION, b"restoring"

log = Logger("etcd")


class EtcdStore(Store):
    is_shared = True

    def __init__(self, settings: EtcdSettings, *, for_restore: bool = False) -> None:
        super().__init__()
        self._settings, self._for_restore = settings, for_restore
        self._tasks: set[asyncio.Task[None]] = set()
        self._next_barrier: asyncio.Task[None] | None = None
        self._problem: str | None = None
        self._is_full = False

    async def open(self) -> None:
        self._members = Members(self._settings)
        self._follower = Follower(self.cache, self._members)
        try:
            await self._check_format()
            await self._follower.fill()
        except BaseException as error:
            await self._members.close()
            if isinstance(error, ApiError | ValueError | KeyError | TypeError):
                raise InputError(f"cannot use the etcd at {', '.join(self._settings.urls)}: {error}") from None
            raise
        # These run in real time and belong to no scope: components still write while they are being stopped.
        self._tasks = {asyncio.create_task(work) for work in (self._follower.run(), self._probe(), self._compact())}

    async def close(self) -> None:
        tasks = [*self._tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._members.close()

    def health(self) -> str | None:
        return self._follower.failure or self._problem

    def readiness(self) -> str | None:
        return (
            "etcd is over its quota: delete objects, then defragment it and disarm its alarm" if self._is_full else None
        )

    async def barrier(self) -> None:
        """Callers share a read of HEAD that has not yet begun. One that has begun could predate their call."""
        if self._next_barrier is None:
            self._next_barrier = task = asyncio.create_task(self._read_head())
            self._tasks.add(task)
            task.add_done_callback(self._barrier_ended)
        await asyncio.shield(self._next_barrier)

    async def latest(self, collection: str, key: Key) -> Obj | None:
        await self.barrier()
        return self.cache.get(collection, *key)

    async def load(self, snapshot: Snapshot, after: int = 0) -> None:
        """What another server has stored meanwhile is kept. Revisions are etcd's own, whatever `after` says."""
        writes = (encoded_write(collection, obj) for collection, objects in snapshot.items() for obj in objects)

        async def load_some() -> None:
            for write in writes:
                with contextlib.suppress(StaleWrite):
                    await self._commit(write, 0)

        try:
            async with asyncio.TaskGroup() as loads:
                for _ in range(LOADS_AT_ONCE):
                    loads.create_task(load_some())
        except* ApiError as failures:
            raise failures.exceptions[0] from None

    async def restore(self, snapshot: Snapshot, revision: int) -> None:
        """It takes many transactions, so until the last a mark keeps servers from starting on half a cluster."""
        if not (await self._repeat(layout.stamp(_RESTORING, unless_present=layout.HEAD))).succeeded:
            raise InputError("a cluster has been written to this etcd, and is kept: restore into an empty one")
        await self.load(snapshot)
        await self._members.call(lambda kv: kv.Put, rpc.PutRequest(key=layout.FORMAT, value=_CURRENT))

    async def _repeat(self, transaction: object) -> Any:
        """Send a transaction that does no harm if it is carried out twice."""
        return await self._members.call(lambda kv: kv.Txn, transaction)

    async def _stored_format(self) -> bytes:
        """An empty etcd is stamped. Any other is only read, so that a full one can still be backed up."""
        while not (found := await self._members.call(lambda kv: kv.Range, rpc.RangeRequest(key=layout.FORMAT))).kvs:
            await self._repeat(layout.stamp(_CURRENT, unless_present=layout.FORMAT))
        return bytes(found.kvs[0].value)

    async def _check_format(self) -> None:
        stored = await self._stored_format()
        if stored != _RESTORING:
            if int(stored) > layout.FORMAT_VERSION:
                newest = f"this kubette reads up to {layout.FORMAT_VERSION}"
                raise InputError(f"etcd holds format version {int(stored)}, and {newest}: upgrade kubette to open it")
        elif self._for_restore:
            await self._members.call(
                lambda kv: kv.DeleteRange, rpc.DeleteRangeRequest(key=layout.LOG, range_end=layout.LOG_END)
            )
        else:
            raise InputError("a restore into this etcd has not finished: wait for it, or run it again")

    async def _read_head(self) -> None:
        self._next_barrier, known = None, self.cache.revision
        found = await self._members.call(lambda kv: kv.Range, rpc.RangeRequest(key=layout.HEAD, keys_only=True))
        if (found.header.revision if found.kvs else 1) < known:
            self._follower.give_up(f"etcd no longer has revision {known}, as after a restore")
        await self._follower.reach(found.kvs[0].mod_revision if found.kvs else 1)
        if found.kvs and found.header.revision > found.kvs[0].mod_revision:
            try:
                await self._follower.reach_deletions(found.header.revision)
            except Compacted:
                await self.barrier()

    def _barrier_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # its callers may all have gone

    async def _commit(self, write: Write, expected: int) -> None:
        follower, write_id = self._follower, secrets.token_bytes(12)
        follower.check()
        follower.own_writes[write_id] = write
        try:
            if revision := await self._transact(write, expected, write_id):
                with contextlib.suppress(ApiError):  # it is stored, and later reads wait for the cache themselves
                    await follower.reach(revision)
                write.obj["metadata"].setdefault("resourceVersion", str(revision))
        finally:
            follower.own_writes.pop(write_id, None)

    async def _transact(self, write: Write, expected: int, write_id: bytes) -> int:
        """The write's revision, or 0 if the follower has already published it."""
        key, deadline = layout.key_for(write.collection, write.key), time.monotonic() + WRITE_SECONDS
        while time.monotonic() < deadline:
            request, gaps = layout.write(key, write.data, expected, write_id, self.cache.revision), self._follower.gaps
            try:
                reply = await self._members.call(lambda kv: kv.Txn, request, repeatable=False)
            except Uncertain as why:
                if await self._has_landed(write_id, gaps, str(why)):
                    return 0
                continue
            except NoSpace:
                self._is_full = True
                if await self._has_landed(write_id, gaps, "etcd is over its quota", fence=False):
                    return 0
                if write.data is not None:
                    raise
                return await self._delete_from_full(write, key, expected)
            if reply.succeeded:
                return int(reply.header.revision)
            await self.barrier()
            self._check(write, expected)  # if this passes, it was a fence that stood in the way
        raise unavailable("etcd is unavailable: no attempt at the write got through")

    async def _delete_from_full(self, write: Write, key: bytes, expected: int) -> int:
        call = functools.partial(self._members.call, repeatable=False)
        try:
            try:
                reply = await call(lambda kv: kv.Txn, layout.delete_only(key, expected))
                is_deleted = reply.succeeded
            except NoSpace:
                # etcd 3.4 refuses every transaction. So nobody can change the object between a read and a plain
                # deletion, until etcd has been defragmented and its alarm disarmed.
                await self.barrier()
                self._check(write, expected)
                reply = await call(lambda kv: kv.DeleteRange, rpc.DeleteRangeRequest(key=key))
                is_deleted = reply.deleted
        except Uncertain as why:
            raise WriteInDoubt(str(why)) from None
        if not is_deleted:
            await self.barrier()
            raise StaleWrite
        return int(reply.header.revision)

    async def _has_landed(self, write_id: bytes, gaps: int, doubt: str, *, fence: bool = True) -> bool:
        """Look an attempt up in the log. One that got no answer needs a fence first, or it could still land later."""
        unseen = self._follower.own_writes
        try:
            if fence:
                await self._repeat(layout.fence())
            await self.barrier()
        except ApiError as error:
            if write_id in unseen:
                raise WriteInDoubt(error.message) from None
        if write_id in unseen and self._follower.gaps != gaps:
            raise WriteInDoubt(doubt)
        return write_id not in unseen

    async def _probe(self) -> None:
        reported_full = False
        while True:
            await asyncio.sleep(PROBE_SECONDS)
            before = self._problem
            try:
                await self.barrier()
                self._problem = None
                await self._repeat(layout.trial_write())
                self._is_full = False
            except NoSpace as error:
                self._is_full = True
                if not reported_full:
                    log.error("etcd is over its quota, and takes only deletions", error)
            except ApiError as error:
                self._problem = error.message
                if not before:
                    log.error("etcd is not answering", error)
            reported_full = self._is_full

    async def _compact(self) -> None:
        while True:
            revision = self.cache.revision
            await asyncio.sleep(COMPACT_SECONDS)
            try:
                await self._members.call(lambda kv: kv.Compact, rpc.CompactionRequest(revision=revision))
            except Compacted:
                pass  # another server was first
            except ApiError as error:
                advice = "give kubette's etcd user the root role, or start etcd with --auto-compaction-retention"
                log.error("Cannot compact etcd, whose history grows until it is full", error, advice=advice)
