"""A durable store. A write is answered, readable and watchable only after its commit."""

from __future__ import annotations

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kubette.api import errors
from kubette.api.objects import Key, Obj
from kubette.store.database import Database
from kubette.store.memory import Snapshot, Store, Write, encoded_write
from kubette.tasks import Scope
from kubette.telemetry.logs import Logger

log = Logger("store")


class _Batch:
    """Writes that arrived together, and share one fsync."""

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.finished = asyncio.Event()
        self.committed = False


class SqliteStore(Store):
    def __init__(self, folder: Path, scope: Scope, *, for_restore: bool = False) -> None:
        super().__init__()
        self._folder, self._activity, self._for_restore = folder, scope.activity, for_restore
        self._thread = ThreadPoolExecutor(1, "kubette-sqlite")
        self._next = _Batch()
        self._pending: dict[tuple[str, Key], _Batch] = {}
        self._flusher: asyncio.Task[None] | None = None
        self._failure: str | None = None

    async def open(self) -> None:
        self._database = Database(self._folder)
        try:
            objects, revision = self._database.open(for_restore=self._for_restore)
        except errors.InputError:
            self._database.close()
            raise
        self.cache.restore(iter(objects), revision)

    async def close(self) -> None:
        if self._flusher:
            await self._flusher
        self._failure = "the server is shutting down"
        self._thread.shutdown()
        self._database.close()

    def health(self) -> str | None:
        if not self._failure:
            try:
                self._database.check_in_place()
            except OSError as error:
                self._stop_writes(error)
        return self._failure

    async def latest(self, collection: str, key: Key) -> Obj | None:
        while batch := self._pending.get((collection, key)):
            await batch.finished.wait()
        return self.cache.get(collection, *key)

    async def load(self, snapshot: Snapshot, after: int = 0) -> None:
        self.cache.revision = max(self.cache.revision, after)
        if writes := [encoded_write(collection, obj) for collection, objects in snapshot.items() for obj in objects]:
            self._next.writes += writes
            await self._wait_for(self._next)

    async def restore(self, snapshot: Snapshot, revision: int) -> None:
        await self.load(snapshot, revision)
        self._database.finish_restore()

    async def _commit(self, write: Write, expected: int) -> None:
        slot = write.collection, write.key
        while earlier := self._pending.get(slot):
            await earlier.finished.wait()
        self._check(write, expected)
        self._next.writes.append(write)
        self._pending[slot] = self._next
        await self._wait_for(self._next)

    async def _wait_for(self, batch: _Batch) -> None:
        # The flusher belongs to no scope, so cancelling a caller or the cluster never interrupts a commit.
        if self._flusher is None:
            self._flusher = asyncio.create_task(self._flush())
            self._activity.begin(self._flusher, "commit")
        await batch.finished.wait()
        if not batch.committed:
            raise errors.internal(f"writes have stopped: {self._failure}")

    async def _flush(self) -> None:
        try:
            while self._next.writes:
                batch, self._next = self._next, _Batch()
                try:
                    await self._store(batch)
                finally:
                    for write in batch.writes:
                        self._pending.pop((write.collection, write.key), None)
                    batch.finished.set()
        finally:
            self._activity.end(self._flusher)
            self._flusher = None

    async def _store(self, batch: _Batch) -> None:
        if self._failure:
            return
        numbered = list(enumerate(batch.writes, self.cache.revision + 1))
        rows = [(write.collection, *write.key, revision, write.data) for revision, write in numbered]
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._database.write, rows)
            self._database.check_in_place()
            self._database.note_revision(numbered[-1][0])
            for revision, write in numbered:
                write.publish(self.cache, revision)
            batch.committed = True
        except Exception as error:
            self._stop_writes(error)

    def _stop_writes(self, error: Exception) -> None:
        """The disk and the cache may now disagree, so no later write may build on either."""
        self._failure = f"writing to {self._database.path} failed ({error}); fix the cause and restart"
        log.error("Writes have stopped", error, path=str(self._database.path))
