"""Opens the store that the user chose, and moves whole clusters in and out of one."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from kubette.api.errors import InputError
from kubette.store import Store
from kubette.store.etcd.settings import EtcdSettings
from kubette.tasks import Scope

Place = Path | EtcdSettings  # a data directory, or an etcd


@contextlib.asynccontextmanager
async def opened(place: Place | None, scope: Scope, *, for_restore: bool = False) -> AsyncIterator[Store]:
    store = _store_at(place, scope, for_restore=for_restore)
    await store.open()
    try:
        yield store
    finally:
        await store.close()


def _store_at(place: Place | None, scope: Scope, *, for_restore: bool) -> Store:
    if place is None:
        return Store()
    if isinstance(place, Path):
        from kubette.store.sqlite import SqliteStore

        return SqliteStore(place, scope, for_restore=for_restore)
    try:
        from kubette.store.etcd.store import EtcdStore
    except ModuleNotFoundError:
        raise InputError("etcd needs an extra: install kubette[etcd]") from None
    return EtcdStore(place, for_restore=for_restore)


async def back_up(place: Place, path: Path) -> int:
    """Returns the number of objects. A cluster on etcd may be running."""
    from kubette.store.backup import write_backup
    from kubette.store.database import FILE_NAME

    if isinstance(place, Path) and not (place / FILE_NAME).exists():
        raise InputError(f"{place} holds no cluster")
    async with opened(place, Scope()) as store:
        snapshot, revision = store.snapshot(), store.cache.revision
    if not snapshot:
        raise InputError("there is no cluster to back up")
    write_backup(path, snapshot, revision)
    return sum(map(len, snapshot.values()))


async def restore(path: Path, place: Place) -> int:
    from kubette.store.backup import read_backup

    snapshot, revision = read_backup(path)
    async with opened(place, Scope(), for_restore=True) as store:
        if store.cache.collections():
            raise InputError("the target already holds a cluster, which is kept: restore into an empty one")
        await store.restore(snapshot, revision)
    return sum(map(len, snapshot.values()))
