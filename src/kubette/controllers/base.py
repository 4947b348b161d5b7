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
from kubette.controllers.names import queue_name
from kubette.controllers.served import Served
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
    served: Served


class Controller(ABC):
    """The constructor says what to watch. Keys queue up until those caches are filled."""

    component: ClassVar[str]  # the source of its events, such as "deployment-controller"

    def __init__(self, context: Context) -> None:
        self.client, self.scope, self.settings = context.client, context.scope, context.settings
        self.informers = context.informers
        self.events = EventRecorder(self.client, self.scope, self.component)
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
