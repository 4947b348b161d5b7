"""What all profiles of a scheduler know of claims, classes and slices.

It starts with the first pod that has a ResourceClaim, so a scheduler that meets none needs no access to them.
"""

from __future__ import annotations

from kubette.api.objects import Obj, key_of, revision_of, uid_of
from kubette.api.resource_claims import allocation_of, claim_keys, reservations_of
from kubette.api.resources import DEVICE_CLASSES, PODS, RESOURCE_CLAIMS, RESOURCE_SLICES
from kubette.api.types import AllocationResult, DeviceClass, ResourceClaim, ResourceSlice
from kubette.client.informer import Informers
from kubette.scheduler.queue import DEVICES, Change, Queue
from kubette.scheduler.state.cache import Cache
from kubette.scheduler.state.devices import Inventory
from kubette.tasks import Scope


class DeviceTracker:
    def __init__(self, scope: Scope, informers: Informers, cache: Cache, queue: Queue) -> None:
        self.inventory = Inventory(cache)
        self.claims = informers[RESOURCE_CLAIMS]
        self.ready = scope.signal()
        self._classes, self._slices = informers[DEVICE_CLASSES], informers[RESOURCE_SLICES]
        self._queue = queue
        self._users = informers[PODS].index(claim_keys)
        # Allocations that are decided but not yet in the informer, by the claim's uid, and the revision of each write.
        self._assumed: dict[str, AllocationResult] = {}
        self._written: dict[str, int] = {}
        scope.spawn(self._start(), "listing devices")

    async def _start(self) -> None:
        for informer in (self.claims, self._classes, self._slices):
            await informer.synced()
        self.claims.subscribe(self._on_claim)
        self._slices.subscribe(self._on_slice)
        self._classes.subscribe(self._on_class)
        self.ready.set()
        self._wake_all()

    def find_class(self, name: str) -> DeviceClass | None:
        return self._classes.get("", name)

    def is_being_allocated(self, claim: ResourceClaim) -> bool:
        return uid_of(claim) in self._assumed

    def assume(self, claim: ResourceClaim, allocation: AllocationResult) -> None:
        self._assumed[uid_of(claim)] = allocation
        self.inventory.take(allocation)

    def confirm(self, written: ResourceClaim) -> None:
        """The assumed allocation is stored. Its devices stay taken until the informer has caught up."""
        cached = self.claims.get(*key_of(written))
        if cached is None or uid_of(cached) != uid_of(written) or revision_of(cached) >= revision_of(written):
            self.forget(written)
        else:
            self._written[uid_of(written)] = revision_of(written)

    def forget(self, claim: ResourceClaim) -> None:
        self._written.pop(uid_of(claim), None)
        if (allocation := self._assumed.pop(uid_of(claim), None)) is not None:
            if self.inventory.release(allocation):
                self._wake_all()
            self._wake_users(claim)

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        before, after = allocation_of(old) if old else None, allocation_of(new) if new else None
        if before != after:
            if after is not None:
                self.inventory.take(after)
            if before is not None and self.inventory.release(before):
                self._wake_all()
        claim = new or old
        assert claim is not None
        if uid_of(claim) in self._written and (new is None or revision_of(new) >= self._written[uid_of(claim)]):
            self.forget(claim)
        if new and (old is None or before != after or _has_eased(old, new)):
            self._wake_users(new)

    def _on_slice(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if old and new and old["spec"] == new["spec"]:
            return
        if old:
            self.inventory.remove_slice(old)
        if new:
            self.inventory.add_slice(new)
        self._wake_all()

    def _on_class(self, old: Obj | None, new: Obj | None) -> None:
        if new:
            self._wake_all()

    def _wake_all(self) -> None:
        if self.ready.is_set:
            self._queue.notify(Change(DEVICES, "update", None, None))

    def _wake_users(self, claim: ResourceClaim) -> None:
        """By an index, since asking a hint of every waiting pod about every claim would be quadratic."""
        for pod in self._users[key_of(claim)]:
            self._queue.wake(uid_of(pod))


def _has_eased(old: ResourceClaim, new: ResourceClaim) -> bool:
    owners_differ = old["metadata"].get("ownerReferences") != new["metadata"].get("ownerReferences")
    return owners_differ or len(reservations_of(new)) < len(reservations_of(old))
