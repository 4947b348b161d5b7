"""What the workload controllers share: an owner, its dependents, and a sync that sees its own earlier writes.

A controller that counted pods in a stale cache would create or delete too many. So every write goes through an
`Expectations`, and an owner is synced again only once the caches show those writes. If a write's outcome is unknown,
or a cache takes too long, the server is asked what to wait for.
"""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from typing import Any, Generic, TypeVar

from kubette.api.errors import ApiError
from kubette.api.memo import by_identity
from kubette.api.objects import Key, Obj, key_of, labels_of, uid_of
from kubette.api.resource import Resource
from kubette.api.selectors import Selector
from kubette.controllers.base import Context, Controller
from kubette.controllers.indexes import by_controller
from kubette.controllers.workloads.expectations import Expectations

W = TypeVar("W", bound=Obj)
EXPECTATIONS_TIMEOUT = 30.0  # then the server is asked, since a relist can skip a write
WORK_PER_TURN = 32
_parsed_selector = by_identity(Selector.from_spec)


class Workload(Controller, Generic[W]):
    resource: Resource[W]

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.owners = Expectations(self.watch(self.resource, self.enqueue), self.queue.add)
        self.expected: list[Expectations[Any]] = [self.owners]
        self._waiting_since: dict[Key, float] = {}

    @abstractmethod
    async def sync(self, owner: W) -> None:
        """Called only once the caches show what earlier calls wrote for this owner."""

    def forget(self, key: Key) -> None:
        """The owner is gone."""
        self._waiting_since.pop(key, None)
        for expectations in self.expected:
            expectations.owner_gone(key)

    def selector_of(self, owner: W) -> Selector:
        return _parsed_selector(owner["spec"].get("selector"))

    async def reconcile(self, key: Key) -> None:
        self.queue.cancel_later(key)
        if key not in self.owners.cache.objects:
            self.forget(key)
        elif await self._caught_up(key) and (owner := self.owners.cache.get(*key)):
            await self.sync(owner)

    async def _caught_up(self, key: Key) -> bool:
        if not all(each.is_current(key) for each in self.expected):
            now = self.scope.now()
            overdue = now >= self._waiting_since.setdefault(key, now) + EXPECTATIONS_TIMEOUT
            for expectations in self.expected:
                if overdue or expectations.is_unconfirmed(key):
                    self._waiting_since[key] = now
                    await self._ask_server(expectations, key)
            if behind := next((each for each in self.expected if not each.is_current(key)), None):
                behind.wake_when_current(key)
                self.wake_at(key, self._waiting_since[key] + EXPECTATIONS_TIMEOUT)
                return False
        self._waiting_since.pop(key, None)
        return True

    async def _ask_server(self, expectations: Expectations[Any], key: Key) -> None:
        if expectations is self.owners:
            if live := await self.client.find(self.resource, *key):
                expectations.confirm(key, [live])
        elif owner := self.owners.cache.get(*key):
            selector = self.selector_of(owner)
            listed = await self.client.list(expectations.cache.resource, key[0], labels=str(selector))
            cached = expectations.cache.index(by_controller)[uid_of(owner)]
            # A deletion leaves no revision to wait for. Its event will bring the owner back here.
            if {uid_of(obj) for obj in cached if selector.matches(labels_of(obj))} <= set(map(uid_of, listed)):
                expectations.confirm(key, listed)

    def wake_at(self, key: Key, when: float | None) -> None:
        if when is not None:
            self.queue.add_after(key, when - self.scope.now())

    async def write_status(self, owner: W, status: Obj) -> W:
        if status == owner.get("status"):
            return owner
        return await self.owners.write(key_of(owner), self.client.update_status(self.resource, owner, status))

    async def yield_after(self, work: int) -> None:
        """Let other tasks run after a sync of this many objects, so that the next sync handles many changes."""
        for _ in range(work // WORK_PER_TURN):
            await asyncio.sleep(0)


def is_namespace_closing(error: ApiError) -> bool:
    return error.has_cause("NamespaceTerminating")
