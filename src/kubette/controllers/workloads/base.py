"""What the workload controllers share: an owner, its dependents, and a sync that sees its own earlier writes."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from typing import Any, Generic, TypeVar

from kubette.api.errors import ApiError
from kubette.api.memo import by_identity
from kubette.api.objects import (
    Key,
    Obj,
    key_of,
    labels_of,
    uid_of,
)
from kubette.api.resource import Resource
from kubette.api.selectors import Selector
from kubette.controllers.base import Context, Controller
from kubette.controllers.workloads.expectations import Expectations
from kubette.controllers.workloads.slots import by_controller

W = TypeVar("W", bound=Obj)
PATIENCE = 30.0  # seconds to wait for a cache before asking the server, since a relist can skip a write
WORK_PER_TURN = 32
_parsed_selector = by_identity(Selector.from_spec)


class Workload(Controller, Generic[W]):
    resource: Resource[W]

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.owners = Expectations(self.watch(self.resource, self.enqueue), self.queue.add)
        self.mirrors: list[Expectations[Any]] = [self.owners]
        self._waiting_since: dict[Key, float] = {}

    @abstractmethod
    async def sync(self, owner: W) -> None:
        """Called only once the caches show what earlier calls wrote for this owner."""

    def forget(self, key: Key) -> None:
        """The owner is gone."""
        self._waiting_since.pop(key, None)
        for mirror in self.mirrors:
            mirror.forget(key)

    def selector_of(self, owner: W) -> Selector:
        return _parsed_selector(owner["spec"].get("selector"))

    async def reconcile(self, key: Key) -> None:
        self.queue.cancel_later(key)
        if key not in self.owners.cache.objects:
            self.forget(key)
        elif await self._caught_up(key) and (owner := self.owners.cache.get(*key)):
            await self.sync(owner)

    async def _caught_up(self, key: Key) -> bool:
        if not all(mirror.is_current(key) for mirror in self.mirrors):
            now = self.scope.now()
            overdue = now >= self._waiting_since.setdefault(key, now) + PATIENCE
            for mirror in self.mirrors:
                if overdue or mirror.in_doubt(key):
                    self._waiting_since[key] = now
                    await self._ask_server(mirror, key)
            if behind := next((mirror for mirror in self.mirrors if not mirror.is_current(key)), None):
                behind.wake_when_current(key)
                self.wake_at(key, self._waiting_since[key] + PATIENCE)
                return False
        self._waiting_since.pop(key, None)
        return True

    async def _ask_server(self, mirror: Expectations[Any], key: Key) -> None:
        if mirror is self.owners:
            if live := await self.client.find(self.resource, *key):
                mirror.confirm(key, [live])
        elif owner := self.owners.cache.get(*key):
            selector = self.selector_of(owner)
            listed = await self.client.list(mirror.cache.resource, key[0], labels=str(selector))
            cached = mirror.cache.index(by_controller)[uid_of(owner)]
            # A deletion leaves no revision to wait for. Its event will bring the owner back here.
            if {uid_of(obj) for obj in cached if selector.matches(labels_of(obj))} <= set(map(uid_of, listed)):
                mirror.confirm(key, listed)

    def wake_at(self, key: Key, when: float | None) -> None:
        if when is not None:
            self.queue.add_after(key, when - self.scope.now())

    async def write_status(self, owner: W, status: Obj) -> W:
        if status == owner.get("status"):
            return owner
        return await self.owners.write(key_of(owner), self.client.update_status(self.resource, owner, status))

    async def cool_down(self, work: int) -> None:
        """After a sync that walked this many objects, let changes pile up, so that each costs a fixed share."""
        for _ in range(work // WORK_PER_TURN):
            await asyncio.sleep(0)


def is_namespace_closing(error: ApiError) -> bool:
    return error.has_cause("NamespaceTerminating")


def present(**fields: Any) -> dict[str, Any]:
    """Without zero and empty values, as the server stores optional fields."""
    return {key: value for key, value in fields.items() if value}


def scaled(amount: int | str, total: int, *, round_up: bool) -> int:
    """A count, or a percentage of the total."""
    if isinstance(amount, int):
        return amount
    hundredths = int(amount.removesuffix("%")) * total
    return -(-hundredths // 100) if round_up else hundredths // 100
