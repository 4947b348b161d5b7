"""The revisioned log of objects and its watches: in memory, or durable."""

from kubette.store.cache import LARGE_BYTES, Cache
from kubette.store.history import Change
from kubette.store.memory import MAX_OBJECT_BYTES, Snapshot, StaleWrite, Store, WriteInDoubt
from kubette.store.watcher import Watcher

__all__ = [
    "LARGE_BYTES",
    "MAX_OBJECT_BYTES",
    "Cache",
    "Change",
    "Snapshot",
    "StaleWrite",
    "Store",
    "Watcher",
    "WriteInDoubt",
]
