"""What every controller is: things that it watches, and a level-based `reconcile(key)`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from kubette.api.client import Client
from kubette.api.objects import Key, Obj, key_of
from kubette.api.resource import Resource
from kubette.client.events import EventRecorder
from kubette.client.informer import Handler, Informer, Informers
from kubette.client.workqueue import WorkQueue
from kubette.controllers.discovery import Discovery
from kubette.controllers.names import queue_name
from kubette.controllers.settings import Settings
from kubette.tasks import Scope

T = TypeVar("T", bound=Obj)


class CannotStart(Exception):
    """Raised by a constructor, before it watches anything, when the controller lacks something it needs."""


@dataclass(frozen=True)
class Context:
    client: Client
    scope: Scope
    informers: Informers  # shared by all controllers
    settings: Settings
    discovery: Discovery


class Controller(ABC):
    """The constructor says what to watch. Keys queue up until those caches are filled."""

    component: ClassVar[str]  # the source of its events, such as "deployment-controller"

    def __init__(self, context: Context) -> None:
        self.client, self.scope, self.settings = context.client, context.scope, context.settings
        self.informers = context.informers
        self.events = EventRecorder(self.client, self.scope, self.component, enabled=self.settings.events)
        self.queue: WorkQueue[Key] = WorkQueue(
            self.scope, self.component, self.reconcile, metric_name=queue_name(self.component)
        )
        self._needed: list[Informer[Any]] = []

    @abstractmethod
    async def reconcile(self, key: Key) -> None:
        """Bring one object closer to its spec. An `ApiError` or `Retry` runs it again, with backoff."""

    async def start(self) -> None:
        for informer in self._needed:
            await informer.synced()
        self.queue.start()

    def watch(self, resource: Resource[T], handler: Handler[T] | None = None) -> Informer[T]:
        informer = self.informers[resource]
        self._needed.append(informer)
        if handler:
            informer.subscribe(handler)
        return informer

    def enqueue(self, old: Obj | None, new: Obj | None) -> None:
        """A handler that reconciles the object that changed."""
        if obj := new or old:
            self.queue.add(key_of(obj))


SMALL, SECONDS_PER_OBJECT = 50, 0.0005


class UpdateBatcher:
    """Delays the reconcile of a key with many pods, such as a large Service, so that one handles many changes.

    The delay grows with the number of pods, as the cost of a reconcile does, so the total cost stays linear.
    """

    def __init__(self, scope: Scope, queue: WorkQueue[Key]) -> None:
        self._scope, self._queue = scope, queue
        self._sizes: dict[Key, int] = {}
        self._waiting: set[Key] = set()
        self._own_writes: dict[Key, str] = {}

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
        self._own_writes.pop(key, None)  # this reconcile may read a cache that lacks the last write
        if size > SMALL:
            self._sizes[key] = size
        else:
            self._sizes.pop(key, None)

    def wrote(self, obj: Obj) -> None:
        self._own_writes[key_of(obj)] = obj["metadata"]["resourceVersion"]

    def enqueue(self, old: Obj | None, new: Obj | None) -> None:
        """A handler that reconciles the object that changed, unless the last reconcile made the change."""
        if obj := new or old:
            own_write = self._own_writes.pop(key_of(obj), None)
            if new is None or own_write != new["metadata"]["resourceVersion"]:
                self._queue.add(key_of(obj))
