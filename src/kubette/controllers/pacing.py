"""Spares reconciles whose cost grows with the number of pods behind a key."""

from __future__ import annotations

from kubette.api.objects import Key, Obj, key_of
from kubette.client.workqueue import WorkQueue
from kubette.tasks import Scope

SMALL, SECONDS_PER_OBJECT = 50, 0.0005


class Pacer:
    """Gathers the changes of a large key for a moment, so that all of them together cost linear time."""

    def __init__(self, scope: Scope, queue: WorkQueue[Key]) -> None:
        self._scope, self._queue = scope, queue
        self._sizes: dict[Key, int] = {}
        self._waiting: set[Key] = set()
        self._echoes: dict[Key, str] = {}

    def add(self, key: Key) -> None:
        if key not in self._sizes:
            self._queue.add(key)
        elif key not in self._waiting:
            self._waiting.add(key)
            # As a retry, so that `settle()` does not wait for the clock.
            self._scope.call_later(self._sizes[key] * SECONDS_PER_OBJECT, lambda: self._release(key), "retry")

    def _release(self, key: Key) -> None:
        self._waiting.discard(key)
        self._queue.add(key)

    def reconciling(self, key: Key, size: int) -> None:
        """Call at each reconcile, with the number of objects that it reads."""
        self._echoes.pop(key, None)  # a cache from before the last write may mislead this one
        if size > SMALL:
            self._sizes[key] = size
        else:
            self._sizes.pop(key, None)

    def wrote(self, obj: Obj) -> None:
        self._echoes[key_of(obj)] = obj["metadata"]["resourceVersion"]

    def enqueue(self, old: Obj | None, new: Obj | None) -> None:
        """A handler that reconciles the object that changed, unless the change is the last reconcile's own."""
        if obj := new or old:
            echo = self._echoes.pop(key_of(obj), None)
            if new is None or echo != new["metadata"]["resourceVersion"]:
                self._queue.add(key_of(obj))
