"""Writes allocations and reservations to ResourceClaims."""

from __future__ import annotations

import asyncio
import weakref

from kubette.api.client import Client
from kubette.api.errors import ApiError, Conflict
from kubette.api.objects import finalizers_of, is_terminating, key_of, key_text, uid_of, with_metadata
from kubette.api.requests import STRATEGIC_PATCH
from kubette.api.resource_claims import FINALIZER, allocation_of, is_reserved_for, reservations_with
from kubette.api.resources import RESOURCE_CLAIMS
from kubette.api.types import AllocationResult, Pod, ResourceClaim
from kubette.scheduler.plugins.base import PluginError
from kubette.tasks import Scope
from kubette.telemetry.logs import Logger, Ref

TRIES = 8

log = Logger("scheduler")


class ClaimBinder:
    def __init__(self, client: Client, scope: Scope) -> None:
        self._client, self._scope = client, scope
        # The pods that share a claim take turns, since each write would make the others conflict.
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def _lock(self, claim: ResourceClaim) -> asyncio.Lock:
        return self._locks.setdefault(uid_of(claim), asyncio.Lock())

    async def reserve(self, seen: ResourceClaim, pod: Pod, allocation: AllocationResult | None) -> ResourceClaim:
        """With the allocation, if the claim had none. Raises `ApiError` or `PluginError`."""
        async with self._lock(seen):
            # A cached reservation may be one that a failed attempt has since taken back.
            claim, failures = None if is_reserved_for(seen, pod) else seen, 0
            while True:
                try:
                    claim = claim or await self._client.get(RESOURCE_CLAIMS, *key_of(seen))
                    return await self._write(seen, claim, pod, allocation)
                except ApiError as error:
                    # A write whose reply was lost may have landed, and its devices must then not be given away.
                    claim, failures = None, failures + 1
                    if failures == TRIES or not (isinstance(error, Conflict) or error.code >= 500):
                        raise
                    if error.code >= 500:
                        await self._scope.sleep(0.01 * 2**failures, "retry")

    async def _write(
        self, seen: ResourceClaim, claim: ResourceClaim, pod: Pod, allocation: AllocationResult | None
    ) -> ResourceClaim:
        if uid_of(claim) != uid_of(seen) or is_terminating(claim):
            raise _failure(claim, "got deleted")
        expected = [allocation_of(seen)] if allocation is None else [None, allocation]
        if _devices(allocation_of(claim)) not in map(_devices, expected):
            raise _failure(claim, "got deallocated" if allocation_of(claim) is None else "got allocated elsewhere")
        if is_reserved_for(claim, pod):
            return claim
        status = {**claim.get("status", {}), "reservedFor": reservations_with(claim, pod)}
        if allocation is not None:
            status["allocation"] = allocation
            if FINALIZER not in finalizers_of(claim):
                protected = with_metadata(claim, finalizers=[*finalizers_of(claim), FINALIZER])
                claim = await self._client.update(RESOURCE_CLAIMS, protected)
        return await self._client.update_status(RESOURCE_CLAIMS, claim, status)

    async def unreserve(self, claim: ResourceClaim, pod: Pod) -> None:
        """The allocation stays, as upstream's does. The pod's next attempt can use it or give it up."""
        removal = {"$patch": "delete", "uid": uid_of(pod)}
        patch = {"metadata": {"uid": uid_of(claim)}, "status": {"reservedFor": [removal]}}
        async with self._lock(claim):
            try:
                await self._client.patch(
                    RESOURCE_CLAIMS, *key_of(claim), patch, patch_type=STRATEGIC_PATCH, subresource="status"
                )
            except ApiError as error:
                log.info(2, "Could not end a reservation", claim=Ref(claim), err=error.message)

    async def deallocate(self, claim: ResourceClaim) -> bool:
        try:
            await self._client.update_status(RESOURCE_CLAIMS, claim, {})
        except ApiError as error:
            log.info(2, "Could not deallocate", claim=Ref(claim), err=error.message)
            return False
        return True


def _devices(allocation: AllocationResult | None) -> object:
    if allocation is None:
        return None
    return [(each["driver"], each["pool"], each["device"]) for each in allocation.get("devices", {}).get("results", ())]


def _failure(claim: ResourceClaim, what: str) -> PluginError:
    message = f"claim {key_text(key_of(claim))} {what} in the meantime"
    return PluginError(f'running PreBind plugin "DynamicResources": {message}')
