"""The objects that a workload controls: found by index, adopted, released and written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from kubette.api.client import Client
from kubette.api.errors import NotFound
from kubette.api.objects import (
    Key,
    Obj,
    controller_of,
    controller_reference,
    finalizers_of,
    is_terminating,
    key_of,
    labels_of,
    namespace_of,
    uid_of,
)
from kubette.api.requests import STRATEGIC_PATCH
from kubette.api.resource import Resource
from kubette.client.workqueue import Retry
from kubette.controllers.edits import present
from kubette.controllers.indexes import IndexFunction, by_controller, label_keys, selector_keys
from kubette.controllers.workloads.base import Workload
from kubette.controllers.workloads.expectations import Expectations

T = TypeVar("T", bound=Obj)


class Dependents(Expectations[T]):
    """The objects of one resource that a workload's owners control, or may adopt."""

    def __init__(
        self, workload: Workload[Any], resource: Resource[T], *, matters: Callable[[T, T], bool] | None = None
    ) -> None:
        """`matters` says whether a change from the old to the new object, with its metadata kept, needs a sync."""
        super().__init__(workload.watch(resource), workload.queue.add)
        self._workload, self._client, self._resource, self._matters = workload, workload.client, resource, matters
        self._owners, self._kind = workload.owners.cache, workload.resource.kind
        self._by_selector = self._owners.index(
            lambda owner: selector_keys(namespace_of(owner), workload.selector_of(owner))
        )
        workload.expected.append(self)
        self.cache.subscribe(self._changed)

    def _changed(self, old: T | None, new: T | None) -> None:
        if not self._owners.objects or (self._is_another_kinds(old) and self._is_another_kinds(new)):
            return
        if old and new and _ownership_fields(old) == _ownership_fields(new):
            if (key := self._controller_key(new)) and (not self._matters or self._matters(old, new)):
                self._workload.queue.add(key)
            return
        for obj in (old, new):
            if obj and (key := self._controller_key(obj)):
                self._workload.queue.add(key)
        if new and not controller_of(new):
            for index_key in label_keys(new):
                for owner in self._by_selector[index_key]:
                    if self._workload.selector_of(owner).matches(labels_of(new)):
                        self._workload.queue.add(key_of(owner))

    def _is_another_kinds(self, obj: T | None) -> bool:
        """Every workload controller hears of every pod, and most pods are not its own."""
        return obj is None or ((owner := controller_of(obj)) is not None and owner["kind"] != self._kind)

    def _controller_key(self, obj: T) -> Key | None:
        owner = controller_of(obj)
        return (namespace_of(obj), owner["name"]) if owner and owner["kind"] == self._kind else None

    def of(self, owner: Obj, among: IndexFunction = by_controller) -> list[T]:
        namespace = namespace_of(owner)
        owned = self.cache.index(among)[uid_of(owner)]
        return [obj for obj in owned if obj["metadata"]["namespace"] == namespace]

    async def claim(
        self,
        owner: Obj,
        *,
        belongs: Callable[[T], bool] | None = None,
        finalizers: Sequence[str] = (),
        among: Sequence[T] | None = None,
    ) -> list[T]:
        """The owner's dependents, after releasing those that it no longer selects and adopting orphans that it does.

        With `among`, only those of its present dependents are looked at.
        """
        selector, leaving = self._workload.selector_of(owner), is_terminating(owner)

        def selected(obj: T) -> bool:
            return selector.matches(labels_of(obj)) and (belongs is None or belongs(obj))

        index = self.cache.index(by_controller)
        candidates = (obj for index_key in selector_keys(namespace_of(owner), selector) for obj in index[index_key])
        orphans = [] if leaving else [obj for obj in candidates if not is_terminating(obj) and selected(obj)]
        claimed = []
        for obj in self.of(owner) if among is None else among:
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
        patched = await self.write(key_of(owner), patch_metadata(self._client, self._resource, obj, metadata))
        self._note_removal(owner, obj, patched)
        return patched

    def _note_removal(self, owner: Obj, obj: Obj, reply: Obj | None) -> None:
        if reply is None or reply.get("kind") == "Status" or _is_removed(reply):
            self.expect_gone(key_of(owner), obj)

    async def create(self, owner: Obj, obj: Obj) -> T:
        return await self.write(key_of(owner), self._client.create(self._resource, obj))

    async def update(self, owner: Obj, obj: T) -> T:
        return await self.write(key_of(owner), self._client.update(self._resource, obj))

    async def delete(self, owner: Obj, obj: Obj, **options: Any) -> bool:
        """False if it was gone already."""
        try:
            call = self._client.delete(self._resource, *key_of(obj), uid=uid_of(obj), **options)
            reply: Obj | None = await self.write(key_of(owner), call)
        except NotFound:
            reply = None
        self._note_removal(owner, obj, reply)
        return reply is not None


async def patch_metadata(client: Client, resource: Resource[T], obj: T, metadata: Obj) -> T | None:
    """A strategic patch of this very object, not of a later one with its name. None if it is gone."""
    patch = {"metadata": {**present(**metadata), "uid": uid_of(obj)}}
    try:
        return await client.patch(resource, *key_of(obj), patch, patch_type=STRATEGIC_PATCH)
    except NotFound:
        return None


def _is_removed(obj: Obj) -> bool:
    return is_terminating(obj) and not finalizers_of(obj) and not obj["metadata"].get("deletionGracePeriodSeconds")


def _ownership_fields(obj: Obj) -> tuple[object, ...]:
    metadata = obj["metadata"]
    return metadata.get("ownerReferences"), metadata.get("labels"), "deletionTimestamp" in metadata


def dependent_of(owner: Obj, resource: Resource[Any], metadata: Obj, **fields: Any) -> dict[str, Any]:
    """A new object that the owner controls. Empty metadata fields are left out."""
    placed = {"namespace": namespace_of(owner), "ownerReferences": [controller_reference(owner)]}
    present = {key: value for key, value in metadata.items() if value}
    return {"kind": resource.kind, "apiVersion": resource.api_version, "metadata": present | placed, **fields}
