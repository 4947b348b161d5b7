"""The in-memory store: compare-and-swap writes over the cache. The durable stores extend it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from kubette.api import errors
from kubette.api.objects import Key, Obj, key_of, revision_of
from kubette.store.cache import Cache

MAX_OBJECT_BYTES = 1532 << 10  # etcd takes 1536 KiB in a request, which also names the key twice
Snapshot = Mapping[str, Sequence[Obj]]  # by collection
_encode = msgspec.json.Encoder().encode


class StaleWrite(Exception):
    """The object is not at the expected revision. Read it again with `latest`."""


class WriteInDoubt(errors.ApiError):
    """The write may have been stored, or may yet be. It has no Retry-After, since repeating it blindly is unsafe."""

    def __init__(self, why: str) -> None:
        super().__init__(504, "Timeout", f"Timeout: the write was not confirmed, and may or may not last: {why}", {})


@dataclass(slots=True)
class Write:
    collection: str
    key: Key
    obj: dict[str, Any]  # private until `publish` stamps its resourceVersion
    data: bytes | None  # without a resourceVersion; None deletes
    size: int

    def publish(self, cache: Cache, revision: int) -> None:
        self.obj["metadata"]["resourceVersion"] = str(revision)
        cache.commit(self.collection, self.key, self.obj, revision, self.size, deleted=self.data is None)


class Store:
    is_shared = False  # whether other servers may write to it

    def __init__(self) -> None:
        self.cache = Cache()

    async def open(self) -> None:
        """Raises `InputError` if the stored data cannot be used."""

    async def close(self) -> None:
        """Finishes the writes in flight."""

    def health(self) -> str | None:
        """Why the store cannot be used now, if that is so."""
        return None

    def readiness(self) -> str | None:
        """Why a store that still answers takes no new objects, if that is so. A restart would not help."""
        return None

    async def barrier(self) -> None:
        """Wait until the cache holds every write that any server has acknowledged."""

    async def latest(self, collection: str, key: Key) -> Obj | None:
        """The object to base a write on."""
        return self.cache.get(collection, *key)

    async def put(self, collection: str, obj: Obj, expected: int) -> Obj:
        """Store the object if its key is at revision `expected` (0: absent). Returns it with its new revision."""
        stored = _without_revision(obj)
        data = _encode(stored)
        if len(data) > MAX_OBJECT_BYTES:
            raise errors.too_large(f"the object has {len(data)} bytes, and the limit is {MAX_OBJECT_BYTES}")
        await self._commit(Write(collection, key_of(stored), stored, data, len(data)), expected)
        return stored

    async def remove(self, collection: str, obj: Obj) -> Obj:
        """Delete the object if it is still at its revision. Returns it with the deletion's revision."""
        last = _without_revision(obj)
        await self._commit(Write(collection, key_of(last), last, None, Cache.size_of(last)), revision_of(obj))
        return last

    def snapshot(self) -> Snapshot:
        return {collection: self.cache.list(collection) for collection in self.cache.collections()}

    async def load(self, snapshot: Snapshot, after: int = 0) -> None:
        """Restore objects as they are, under new revisions above `after`, before anything observes the store."""
        revision = max(self.cache.revision, after)
        restored = []
        for collection, objects in snapshot.items():
            for obj in objects:
                revision += 1
                restored.append(
                    (collection, {**obj, "metadata": {**obj["metadata"], "resourceVersion": str(revision)}})
                )
        self.cache.restore(iter(restored), revision)

    async def restore(self, snapshot: Snapshot, revision: int) -> None:
        """`load` a backup into an empty store, all of it or none."""
        await self.load(snapshot, revision)

    async def _commit(self, write: Write, expected: int) -> None:
        self._check(write, expected)
        write.publish(self.cache, self.cache.revision + 1)

    def _check(self, write: Write, expected: int) -> None:
        current = self.cache.get(write.collection, *write.key)
        if (0 if current is None else revision_of(current)) != expected:
            raise StaleWrite


def _without_revision(obj: Obj) -> dict[str, Any]:
    metadata = dict(obj["metadata"])
    metadata.pop("resourceVersion", None)
    return {**obj, "metadata": metadata}


def encoded_write(collection: str, obj: Obj) -> Write:
    """For a durable store that loads a snapshot."""
    stored = _without_revision(obj)
    data = _encode(stored)
    return Write(collection, key_of(stored), stored, data, len(data))
