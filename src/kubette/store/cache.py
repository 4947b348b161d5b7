"""The committed state of every collection, with enough recent history for watches and paged lists.

Every read is served from here, whatever the store. A store calls `commit` once a write is durable, in the order of the
revisions, and the cache then tells its observers, which include every open watch.
"""

from __future__ import annotations

import builtins
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import msgspec

from kubette.api import errors
from kubette.api.objects import EMPTY, Key, Obj, key_of, revision_of, uid_of
from kubette.store.history import Change, History
from kubette.store.labels import LabelIndex

LARGE_BYTES = 32 << 10  # of JSON; checking a dense object of this size takes some 20 ms
Observer = Callable[[Change], None]


class _Collection:
    __slots__ = ("labels", "large", "namespaces", "observers", "was_restored")

    def __init__(self) -> None:
        self.namespaces: dict[str, dict[str, Obj]] = {}
        self.labels: LabelIndex | None = None
        self.large: set[Key] = set()  # of the objects that were committed; those restored were never measured
        self.was_restored = False
        self.observers: tuple[Observer, ...] = ()


class Cache:
    """A collection is named for its resource, such as "deployments.apps"."""

    def __init__(self) -> None:
        self.revision = 1
        self._collections: defaultdict[str, _Collection] = defaultdict(_Collection)
        self._history = History()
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
        first_changes = {change.key: change for change in reversed(self.changes_since(collection, revision))}
        for (scope, name), change in first_changes.items():
            if namespace is None or scope == namespace:
                if scope not in copied:
                    copied.add(scope)
                    namespaces[scope] = dict(namespaces.get(scope, EMPTY))
                if (previous := change.previous) is None:
                    namespaces[scope].pop(name, None)
                else:
                    namespaces[scope][name] = previous
        ordered = (namespaces[scope] for scope in sorted(namespaces, key=lambda scope: scope + "/"))
        return [names[name] for names in ordered for name in sorted(names)]

    def sorted_with_label(
        self, collection: str, namespace: str | None, label: str, values: Iterable[str]
    ) -> builtins.list[Obj]:
        """The current objects whose label has one of these distinct values, in upstream's order."""
        found = self._collections[collection]
        if found.labels is None:
            found.labels = LabelIndex(found.namespaces)
        keys = [key for key in found.labels.find(label, values) if namespace is None or key[0] == namespace]
        return [found.namespaces[scope][name] for scope, name in sorted(keys, key="/".join)]

    def is_large(self, collection: str, key: Key) -> bool:
        found = self._collections[collection]
        if found.was_restored and (obj := self.get(collection, *key)) and revision_of(obj) <= self._restored_at:
            return self.size_of(obj) > LARGE_BYTES
        return key in found.large

    def changes_since(self, collection: str, revision: int) -> builtins.list[Change]:
        """The changes after a revision. Raises a 410 if the history no longer has them all."""
        if revision < (oldest := max(self._history.compacted_at(collection), self._restored_at)):
            raise errors.expired(f"too old resource version: {revision} ({oldest})")
        changes = []
        for change in reversed(self._history.of(collection)):
            if change.revision <= revision:
                break
            changes.append(change)
        return changes[::-1]

    def last_change(self, collection: str, namespace: str = "", name: str = "") -> Change | None:
        """The latest change in the history, limited to a namespace and a name if they are given."""
        changes = reversed(self._history.of(collection))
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
        if found.labels:
            found.labels.update(key, previous, None if deleted else obj)
        if size > LARGE_BYTES and not deleted:
            found.large.add(key)
        elif found.large:
            found.large.discard(key)
        event_type = "DELETED" if deleted else "ADDED" if previous is None else "MODIFIED"
        change = Change(event_type, obj, previous, collection, key, revision, size)
        self.revision = revision
        self._history.add(change)
        for observer in found.observers + self._observers_of_all:
            observer(change)

    def restore(self, objects: Iterator[tuple[str, Obj]], revision: int) -> None:
        """Fill a cache that nobody observes yet. History starts here."""
        for collection, obj in objects:
            metadata = obj["metadata"]
            found = self._collections[collection]
            found.namespaces.setdefault(metadata.get("namespace", ""), {})[metadata["name"]] = obj
            found.labels, found.was_restored = None, True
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
        self._history = History()
        self.revision = self._restored_at = revision

    def keep_short_history(self) -> None:
        """For a cluster whose clients are all in this process, and so never resume a watch from long ago."""
        self._history.packs = False

    def end_watches(self) -> None:
        """End every watch with a 410, so that its client lists again."""
        for on_gap in list(self.gap_listeners):
            on_gap()

    @staticmethod
    def size_of(obj: Obj) -> int:
        return len(msgspec.json.encode(obj))
