"""The recent changes of every collection, within a budget of memory.

A decoded object can take ten times the room of its JSON. So only the latest changes hold the objects that they
replaced, and older changes are packed: they hold those objects as JSON, and decode one when it is asked for. A change
is packed in place, so a watcher that has fallen behind holds no more than the history does.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Reversible

import msgspec

from kubette.api.objects import Key, Obj
from kubette.api.requests import WatchEvent

HISTORY_BYTES = 64 << 20
UNPACKED_BYTES = 2 << 20  # counted as JSON
CHANGE_BYTES = 400  # what a change, its key and its places in the queues take
_encode = msgspec.json.Encoder().encode


class Change(WatchEvent):
    """For a deletion, `object` is the last state under the deletion's revision. `size` is that of its JSON."""

    __slots__ = ("_object", "_previous", "collection", "held", "key", "revision", "size")

    def __init__(
        self, event_type: str, obj: Obj, previous: Obj | None, collection: str, key: Key, revision: int, size: int
    ) -> None:
        self.type, self.collection, self.key, self.revision, self.size = event_type, collection, key, revision, size
        self._object: Obj | bytes = obj
        self._previous: Obj | bytes | None = previous
        self.held = CHANGE_BYTES  # in bytes, once packed; not an object that exists or that a later change replaced

    @property
    def object(self) -> Obj:  # type: ignore[override]
        obj = self._object
        return _unpacked(obj) if isinstance(obj, bytes) else obj

    @property
    def previous(self) -> Obj | None:
        obj = self._previous
        return _unpacked(obj) if isinstance(obj, bytes) else obj


class _Log:
    __slots__ = ("changes", "compacted", "last_packed")

    def __init__(self) -> None:
        self.changes: deque[Change] = deque()
        self.compacted = 0  # every change after this revision is here
        self.last_packed: dict[Key, Change] = {}  # each holds an object that the next change of its key replaces


class History:
    def __init__(self) -> None:
        self.packs = True  # without it, only the latest changes are kept
        self._logs: defaultdict[str, _Log] = defaultdict(_Log)
        self._unpacked: deque[Change] = deque()
        self._packed: deque[Change] = deque()
        self._unpacked_bytes = self._packed_bytes = 0

    def of(self, collection: str) -> Reversible[Change]:
        return self._logs[collection].changes

    def compacted_at(self, collection: str) -> int:
        return self._logs[collection].compacted

    def add(self, change: Change) -> None:
        self._logs[change.collection].changes.append(change)
        self._unpacked.append(change)
        self._unpacked_bytes += change.size
        while self._unpacked_bytes > UNPACKED_BYTES:
            oldest = self._unpacked.popleft()
            self._unpacked_bytes -= oldest.size
            (self._pack if self.packs else self._forget)(oldest)
        while self._packed_bytes > HISTORY_BYTES:
            oldest = self._packed.popleft()
            self._packed_bytes -= oldest.held
            self._forget(oldest)

    def _pack(self, change: Change) -> None:
        last_packed = self._logs[change.collection].last_packed
        if change._previous is not None:
            change._previous = data = _packed(change._previous)
            change.held += len(data)
            if earlier := last_packed.pop(change.key, None):
                earlier._object = data
        if change.type == "DELETED":
            change._object = data = _packed(change._object)
            change.held += len(data)
        else:
            last_packed[change.key] = change
        self._packed.append(change)
        self._packed_bytes += change.held

    def _forget(self, change: Change) -> None:
        log = self._logs[change.collection]
        log.changes.popleft()
        log.compacted = change.revision
        if log.last_packed.get(change.key) is change:
            del log.last_packed[change.key]


def _packed(obj: Obj | bytes) -> bytes:
    return memoryview(_encode(obj)).tobytes()  # the encoder's own buffer has room to spare


def _unpacked(data: bytes) -> Obj:
    obj: Obj = msgspec.json.decode(data)
    return obj
