"""What the workload controllers share: an owner, its dependents, and a sync that sees its own earlier writes."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from kubette.api.client import Client
from kubette.api.errors import ApiError, NotFound
from kubette.api.memo import by_identity
from kubette.api.objects import (
    Key,
    Obj,
    controller_of,
    controller_reference,
    is_terminating,
    key_of,
    labels_of,
    namespace_of,
    uid_of,
)
from kubette.api.requests import STRATEGIC_PATCH
from kubette.api.resource import Resource
from kubette.api.selectors import Selector
from kubette.client.workqueue import Retry
from kubette.controllers.base import Context, Controller
from kubette.controllers.workloads.mirror import Mirror

W = TypeVar("W", bound=Obj)
T = TypeVar("T", bound=Obj)
PATIENCE = 30.0  # seconds to wait for a cache before asking the server, since a relist can skip a write
WORK_PER_TURN = 32
_parsed_selector = by_identity(Selector.from_spec)


class Workload(Controller, Generic[W]):
    resource: Resource[W]

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.owners = Mirror(self.watch(self.resource, self.enqueue))
        self.mirrors: list[Mirror[Any]] = [self.owners]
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
            now = self.runtime.now()
            overdue = now >= self._waiting_since.setdefault(key, now) + PATIENCE
            for mirror in self.mirrors:
                if overdue or mirror.in_doubt(key):
                    self._waiting_since[key] = now
                    await self._ask_server(mirror, key)
            if not all(mirror.is_current(key) for mirror in self.mirrors):
                self.wake_at(key, self._waiting_since[key] + PATIENCE)
                return False
        self._waiting_since.pop(key, None)
        return True

    def is_waiting(self, key: Key) -> bool:
        return key in self._waiting_since

    async def _ask_server(self, mirror: Mirror[Any], key: Key) -> None:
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
            self.queue.add_after(key, when - self.runtime.now())

    async def write_status(self, owner: W, status: Obj) -> W:
        if status == owner.get("status"):
            return owner
        return await self.owners.write(key_of(owner), self.client.update_status(self.resource, owner, status))

    async def cool_down(self, work: int) -> None:
        """After a sync that walked this many objects, let changes pile up, so that each costs a fixed share."""
        for _ in range(work // WORK_PER_TURN):
            await asyncio.sleep(0)


def by_controller(obj: Obj) -> Sequence[Hashable]:
    """An index by the controller's uid. An orphan is under its namespace, alone and with each of its labels."""
    if owner := controller_of(obj):
        return (owner["uid"],)
    return label_slots(obj)


def label_slots(obj: Obj) -> list[Hashable]:
    namespace = namespace_of(obj)
    return [(namespace,), *((namespace, *label) for label in labels_of(obj).items())]


def selector_slots(namespace: str, selector: Selector) -> list[Hashable]:
    """Whatever the selector matches has one of these among its `label_slots`."""
    for requirement in selector.requirements:
        if requirement.operator == "In":
            return [(namespace, requirement.key, value) for value in dict.fromkeys(requirement.values)]
    return [(namespace,)]


class Dependents(Mirror[T]):
    """The objects of one resource that a workload's owners control, or may adopt."""

    def __init__(
        self, workload: Workload[Any], resource: Resource[T], *, matters: Callable[[T, T], bool] | None = None
    ) -> None:
        """`matters` says whether a change from the old to the new object, with its metadata kept, needs a sync."""
        super().__init__(workload.watch(resource))
        self._workload, self._client, self._resource, self._matters = workload, workload.client, resource, matters
        self._owners = workload.owners.cache
        self._seekers = self._owners.index(
            lambda owner: selector_slots(namespace_of(owner), workload.selector_of(owner))
        )
        workload.mirrors.append(self)
        self.cache.subscribe(self._changed)

    def _changed(self, old: T | None, new: T | None) -> None:
        if not self._owners.objects:
            return
        if old and new and _claim_facts(old) == _claim_facts(new):
            key = self._controller_key(new)
            if key and (not self._matters or self._matters(old, new) or self._workload.is_waiting(key)):
                self._workload.queue.add(key)
            return
        for obj in (old, new):
            if obj and (key := self._controller_key(obj)):
                self._workload.queue.add(key)
        if new and not controller_of(new):
            for slot in label_slots(new):
                for owner in self._seekers[slot]:
                    if self._workload.selector_of(owner).matches(labels_of(new)):
                        self._workload.queue.add(key_of(owner))

    def _controller_key(self, obj: T) -> Key | None:
        owner = controller_of(obj)
        return (namespace_of(obj), owner["name"]) if owner and owner["kind"] == self._workload.resource.kind else None

    def of(self, owner: Obj) -> list[T]:
        namespace = namespace_of(owner)
        owned = self.cache.index(by_controller)[uid_of(owner)]
        return [obj for obj in owned if obj["metadata"]["namespace"] == namespace]

    async def claim(
        self, owner: Obj, *, belongs: Callable[[T], bool] | None = None, finalizers: Sequence[str] = ()
    ) -> list[T]:
        """The owner's dependents, after releasing those that it no longer selects and adopting orphans that it does."""
        selector, leaving = self._workload.selector_of(owner), is_terminating(owner)

        def selected(obj: T) -> bool:
            return selector.matches(labels_of(obj)) and (belongs is None or belongs(obj))

        index = self.cache.index(by_controller)
        candidates = (obj for slot in selector_slots(namespace_of(owner), selector) for obj in index[slot])
        orphans = [] if leaving else [obj for obj in candidates if not is_terminating(obj) and selected(obj)]
        claimed = []
        for obj in self.of(owner):
            if selected(obj):
                claimed.append(obj)
            elif not leaving:
                await self._release(owner, obj, finalizers)
        if orphans:
            # Adopting for an owner that is gone would hand the orphans to the garbage collector.
            live = await self._client.find(self._workload.resource, *key_of(owner))
            if live is None or uid_of(live) != uid_of(owner) or is_terminating(live):
                raise Retry("the owner was deleted, so it adopts nothing")
            for orphan in orphans:
                metadata = {"ownerReferences": [controller_reference(owner)], "finalizers": list(finalizers)}
                if adopted := await self.patch_metadata(owner, orphan, metadata):
                    claimed.append(adopted)
        return claimed

    async def _release(self, owner: Obj, obj: T, finalizers: Sequence[str]) -> None:
        reference = {"$patch": "delete", "uid": uid_of(owner)}
        metadata = {"ownerReferences": [reference], "$deleteFromPrimitiveList/finalizers": list(finalizers)}
        await self.patch_metadata(owner, obj, metadata)

    async def patch_metadata(self, owner: Obj, obj: T, metadata: Obj) -> T | None:
        return await self.write(key_of(owner), patch_metadata(self._client, self._resource, obj, metadata))

    async def create(self, owner: Obj, obj: Obj) -> T:
        return await self.write(key_of(owner), self._client.create(self._resource, obj))

    async def update(self, owner: Obj, obj: T) -> T:
        return await self.write(key_of(owner), self._client.update(self._resource, obj))

    async def delete(self, owner: Obj, obj: Obj, **options: Any) -> bool:
        """False if it was gone already."""
        try:
            call = self._client.delete(self._resource, *key_of(obj), uid=uid_of(obj), **options)
            await self.write(key_of(owner), call)
        except NotFound:
            return False
        return True


async def patch_metadata(client: Client, resource: Resource[T], obj: T, metadata: Obj) -> T | None:
    """A strategic patch of this very object, not of a later one with its name. None if it is gone."""
    patch = {"metadata": {**present(**metadata), "uid": uid_of(obj)}}
    try:
        return await client.patch(resource, *key_of(obj), patch, patch_type=STRATEGIC_PATCH)
    except NotFound:
        return None


def _claim_facts(obj: Obj) -> tuple[object, ...]:
    metadata = obj["metadata"]
    return metadata.get("ownerReferences"), metadata.get("labels"), "deletionTimestamp" in metadata


def dependent_of(owner: Obj, resource: Resource[Any], metadata: Obj, **fields: Any) -> dict[str, Any]:
    """A new object that the owner controls. Empty metadata fields are left out."""
    placed = {"namespace": namespace_of(owner), "ownerReferences": [controller_reference(owner)]}
    present = {key: value for key, value in metadata.items() if value}
    return {"kind": resource.kind, "apiVersion": resource.api_version, "metadata": present | placed, **fields}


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
