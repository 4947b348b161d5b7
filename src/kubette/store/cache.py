"""The committed state of every collection, with enough recent history for watches and paged lists."""

from __future__ import annotations

import builtins
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from kubette.api import errors
from kubette.api.objects import EMPTY, Key, Obj, key_of, revision_of, uid_of
from kubette.api.requests import WatchEvent

HISTORY_BYTES = 64 << 20


@dataclass(slots=True, eq=False)
class Change(WatchEvent):
    """For a deletion, `object` is the last state under the deletion's revision."""

    previous: Obj | None
    collection: str
    key: Key
    revision: int
    size: int


Observer = Callable[[Change], None]


class _Collection:
    __slots__ = ("compacted", "history", "namespaces", "observers")

    def __init__(self) -> None:
        self.namespaces: dict[str, dict[str, Obj]] = {}
        self.history: deque[Change] = deque()
        self.compacted = 0  # every change after this revision is in the history
        self.observers: tuple[Observer, ...] = ()


class Cache:
    """A collection is named for its resource, such as "deployments.apps"."""

    def __init__(self, history_bytes: int = HISTORY_BYTES) -> None:
        self.revision = 1
        self._collections: defaultdict[str, _Collection] = defaultdict(_Collection)
        self._history: deque[Change] = deque()
        self._history_room = history_bytes
        self._restored_at = 0
        self.gap_listeners: dict[Callable[[], None], None] = {}
        self._observers_of_all: tuple[Observer, ...] = ()

    def get(self, collection: str, namespace: str, name: str) -> Obj | None:
        found: Obj | None = self._collections[collection].namespaces.get(namespace, EMPTY).get(name)
        return found

    def in_namespace(self, collection: str, namespace: str = "") -> Mapping[str, Obj]:
        """By name, without copying; cluster-scoped objects are in namespace "". Do not hold it across an await."""
        return self._collections[collection].namespaces.get(namespace, EMPTY)

    def list(self, collection: str) -> builtins.list[Obj]:
        return [obj for names in self._collections[collection].namespaces.values() for obj in names.values()]

    def count(self) -> int:
        return sum(len(names) for each in self._collections.values() for names in each.namespaces.values())

    def has_any(self, collection: str) -> bool:
        return bool(self._collections[collection].namespaces)

    def collections(self) -> builtins.list[str]:
        return [name for name, collection in self._collections.items() if collection.namespaces]

    def sorted_at(self, collection: str, namespace: str | None, revision: int) -> builtins.list[Obj]:
        """The objects of one namespace or all, as they were at a revision, in upstream's order."""
        current = self._collections[collection].namespaces
        namespaces = dict(current) if namespace is None else {namespace: current.get(namespace, {})}
        copied: set[str] = set()
        for change in reversed(self.changes_since(collection, revision)):
            scope, name = change.key
            if namespace is None or scope == namespace:
                if scope not in copied:
                    copied.add(scope)
                    namespaces[scope] = dict(namespaces.get(scope, EMPTY))
                if change.previous is None:
                    del namespaces[scope][name]
                else:
                    namespaces[scope][name] = change.previous
        ordered = (namespaces[scope] for scope in sorted(namespaces, key=lambda scope: scope + "/"))
        return [names[name] for names in ordered for name in sorted(names)]

    def changes_since(self, collection: str, revision: int) -> builtins.list[Change]:
        """The changes after a revision. Raises a 410 if the history no longer has them all."""
        found = self._collections[collection]
        if revision < (oldest := max(found.compacted, self._restored_at)):
            raise errors.expired(f"too old resource version: {revision} ({oldest})")
        changes = []
        for change in reversed(found.history):
            if change.revision <= revision:
                break
            changes.append(change)
        return changes[::-1]

    def last_change(self, collection: str, namespace: str = "", name: str = "") -> Change | None:
        """The latest change in the history, limited to a namespace and a name if they are given."""
        changes = reversed(self._collections[collection].history)
        return next((each for each in changes if namespace in ("", each.key[0]) and name in ("", each.key[1])), None)

    def observe(self, collection: str | None, observer: Observer) -> None:
        """Call the observer inside every later commit to one collection, or to any. It must not write or raise."""
        if collection is None:
            self._observers_of_all += (observer,)
        else:
            self._collections[collection].observers += (observer,)

    def unobserve(self, collection: str | None, observer: Observer) -> None:
        if collection is None:
            self._observers_of_all = tuple(other for other in self._observers_of_all if other != observer)
        else:
            found = self._collections[collection]
            found.observers = tuple(other for other in found.observers if other != observer)

    def commit(self, collection: str, key: Key, obj: Obj, revision: int, size: int, *, deleted: bool) -> None:
        found = self._collections[collection]
        namespace, name = key
        names = found.namespaces.setdefault(namespace, {})
        previous = names.get(name)
        if deleted:
            del names[name]
            if not names:
                del found.namespaces[namespace]
        else:
            names[name] = obj
        event_type = "DELETED" if deleted else "ADDED" if previous is None else "MODIFIED"
        change = Change(event_type, obj, previous, collection, key, revision, size)
        self.revision = revision
        found.history.append(change)
        self._history.append(change)
        self._history_room -= size
        while self._history_room < 0:
            self._forget_oldest()
        for observer in found.observers + self._observers_of_all:
            observer(change)

    def restore(self, objects: Iterator[tuple[str, Obj]], revision: int) -> None:
        """Fill a cache that nobody observes yet. History starts here."""
        for collection, obj in objects:
            metadata = obj["metadata"]
            names = self._collections[collection].namespaces.setdefault(metadata.get("namespace", ""), {})
            names[metadata["name"]] = obj
        self.revision = self._restored_at = revision

    def jump_to(self, objects: Sequence[tuple[str, Obj]], revision: int) -> None:
        """Skip to a later state whose history is unknown. Watches end, and observers get the differences."""
        self.end_watches()
        present = {(collection, key_of(obj)): obj for collection, obj in objects}
        for collection in self.collections():
            for old in self.list(collection):
                if (new := present.get((collection, key_of(old)))) is None or uid_of(new) != uid_of(old):
                    self.commit(collection, key_of(old), old, revision, 0, deleted=True)
        for (collection, key), obj in present.items():
            if (known := self.get(collection, *key)) is None or revision_of(known) != revision_of(obj):
                self.commit(collection, key, obj, revision, 0, deleted=False)
        while self._history:
            self._forget_oldest()
        self.revision = self._restored_at = revision

    def end_watches(self) -> None:
        """End every watch with a 410, so that its client lists again."""
        for on_gap in list(self.gap_listeners):
            on_gap()

    @staticmethod
    def size_of(obj: Obj) -> int:
        return len(msgspec.json.encode(obj))

    def _forget_oldest(self) -> None:
        oldest = self._history.popleft()
        collection = self._collections[oldest.collection]
        collection.history.popleft()
        collection.compacted = oldest.revision
        self._history_room += oldest.size
