"""`EtcdStore`: writes are transactions on etcd, and reads come from the cache once it has caught up."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import time
from typing import Any

from aetcd import rpc

from kubette.api.errors import ApiError, InputError
from kubette.api.objects import Key, Obj
from kubette.store.etcd import layout
from kubette.store.etcd.follower import Follower
from kubette.store.etcd.members import Compacted, Members, Uncertain, unavailable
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
    def __init__(self, settings: EtcdSettings, *, for_restore: bool = False) -> None:
        super().__init__()
        self._settings, self._for_restore = settings, for_restore
        self._tasks: set[asyncio.Task[None]] = set()
        self._next_barrier: asyncio.Task[None] | None = None
        self._problem: str | None = None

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

    async def barrier(self) -> None:
        """Callers share a read of HEAD, as long as it has not begun: one that has could predate their call."""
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
        """For one that does no harm if it is carried out twice."""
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
            if reply.succeeded:
                return int(reply.header.revision)
            await self.barrier()
            self._check(write, expected)  # if this passes, it was a fence that stood in the way
        raise unavailable("no attempt at the write got through")

    async def _has_landed(self, write_id: bytes, gaps: int, doubt: str) -> bool:
        """Of an attempt that got no answer. Behind a fence it cannot land later, so the log has the last word."""
        unseen = self._follower.own_writes
        try:
            await self._repeat(layout.fence())
            await self.barrier()
        except ApiError as error:
            if write_id in unseen:
                raise WriteInDoubt(error.message) from None
        if write_id in unseen and self._follower.gaps != gaps:
            raise WriteInDoubt(doubt)
        return write_id not in unseen

    async def _probe(self) -> None:
        while True:
            await asyncio.sleep(PROBE_SECONDS)
            before = self._problem
            try:
                await self.barrier()
                self._problem = None
            except ApiError as error:
                self._problem = error.message
                if not before:
                    log.error("etcd is not answering", error)

    async def _compact(self) -> None:
        while True:
            revision = self.cache.revision
            await asyncio.sleep(COMPACT_SECONDS)
            with contextlib.suppress(ApiError, Compacted):  # as when another server was first
                await self._members.call(lambda kv: kv.Compact, rpc.CompactionRequest(revision=revision))
