"""What the API server itself does for CRDs: serve them, keep their status, and empty them before they go.

Every server on a store does all of this. The writes are conditional, so it does not matter who wins.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from kubette.api.client import Client
from kubette.api.errors import AlreadyExists, ApiError, Conflict, NotFound
from kubette.api.objects import Obj, finalizers_of, has_condition, is_terminating, key_of, with_metadata
from kubette.api.requests import Request
from kubette.api.resource import Resource, built_ins
from kubette.api.resources import API_SERVICES, CUSTOM_RESOURCE_DEFINITIONS
from kubette.api.times import timestamp
from kubette.crds import AUTOMANAGED, is_for_crds, status
from kubette.crds.custom_resource import served_versions, storage_version
from kubette.registry.call import Call
from kubette.registry.catalog import Catalog
from kubette.registry.reader import Reader
from kubette.registry.strategy import Strategy
from kubette.registry.verbs import deletes
from kubette.registry.webhooks import WebhookClient
from kubette.store import Change, Store
from kubette.tasks import Scope

DEFINITIONS = CUSTOM_RESOURCE_DEFINITIONS.qualified_name
FIRST_BACKOFF, LAST_BACKOFF = 0.01, 300.0
DELETIONS_PER_TURN = 64


class Definitions:
    def __init__(
        self,
        store: Store,
        scope: Scope,
        catalog: Catalog,
        loopback: Client,
        webhooks: WebhookClient,
        call: Callable[[Strategy, Request], Call],
    ) -> None:
        self._store, self._cache, self._scope = store, store.cache, scope
        self._catalog, self._loopback, self._webhooks, self._call = catalog, loopback, webhooks, call
        self._groups: dict[str, dict[str, Obj]] = {}
        self._served: dict[str, object] = {}  # by name, what the catalog's strategies were built from
        self._backoffs: dict[str, float] = {}
        self._dirty: dict[str, None] = {}
        self._withdrawn: set[str] = set()  # names of APIServices that may have lost their last CRD
        self._working = False

    def start(self) -> None:
        self._cache.observe(DEFINITIONS, self._changed)
        for name, crd in self._cache.in_namespace(DEFINITIONS).items():
            self._record(name, crd)
        # A server may have stopped between the removal of a CRD and that of its APIService.
        for name, service in self._cache.in_namespace(API_SERVICES.qualified_name).items():
            if is_for_crds(service):
                self._withdrawn.add(name)
                self._groups.setdefault(name.partition(".")[2], {})
                self._enqueue(name)  # like a CRD's name, it ends in the group

    def _changed(self, change: Change) -> None:
        if change.previous:
            self._withdrawn.update(_api_services(change.previous))
        self._record(change.key[1], None if change.type == "DELETED" else change.object)

    def _record(self, name: str, crd: Obj | None) -> None:
        group = self._groups.setdefault(name.partition(".")[2], {})
        if crd:
            group[name] = crd
        else:
            group.pop(name, None)
            self._cache.unobserve(name, self._instance_changed)
        self._serve(name, crd if crd and has_condition(crd, "Established") else None)
        self._enqueue(name)
        for other, definition in group.items():
            if not has_condition(definition, "NamesAccepted"):
                self._enqueue(other)  # the name that it waits for may be free now

    def _serve(self, name: str, crd: Obj | None) -> None:
        basis = crd and (crd["metadata"].get("uid"), crd["spec"], crd["status"]["acceptedNames"])
        if basis != self._served.pop(name, None):
            versions = served_versions(crd, Reader(self._store), self._webhooks, self._scope) if crd else ()
            self._catalog.define(name, versions)
        if basis:
            self._served[name] = basis

    def _enqueue(self, name: str) -> None:
        self._dirty[name] = None
        if not self._working and not self._scope.stopped:
            self._working = True
            self._scope.spawn(self._work(), "custom resource definitions")

    async def _work(self) -> None:
        try:
            while self._dirty:
                del self._dirty[name := next(iter(self._dirty))]
                try:
                    await self._reconcile(name)
                    self._backoffs.pop(name, None)
                except ApiError:
                    self._retry(name)
        finally:
            self._working = False

    def _retry(self, name: str) -> None:
        delay = self._backoffs[name] = min(2 * self._backoffs.get(name, FIRST_BACKOFF), LAST_BACKOFF)
        self._scope.call_later(delay, lambda: self._enqueue(name), "retry", f"CRD {name}")

    async def _reconcile(self, name: str) -> None:
        group = name.partition(".")[2]
        crd = self._groups[group].get(name)
        # A conflict means a newer version, which queues the name again when it reaches the cache.
        with contextlib.suppress(Conflict, NotFound):
            if crd and is_terminating(crd):
                if status.CLEANUP_FINALIZER in finalizers_of(crd):
                    await self._finalize(name, crd)
            elif crd:
                others = (other for key, other in self._groups[group].items() if key != name)
                await self._write(crd, status.wanted_status(crd, others, self._now()))
        await self._register(group)

    def _now(self) -> str:
        return timestamp(self._scope.now())

    async def _write(self, crd: Obj, wanted: Obj, finalizers: Sequence[str] | None = None) -> Obj:
        changed = crd if finalizers is None else with_metadata(crd, finalizers=finalizers or None)
        if changed is crd and wanted == crd.get("status"):
            return crd
        return await self._loopback.update_status(CUSTOM_RESOURCE_DEFINITIONS, changed, wanted)

    async def _finalize(self, name: str, crd: Obj) -> None:
        def reporting(holds: bool, reason: str, message: str) -> Obj:
            terminating = status.condition("Terminating", holds, reason, message)
            return status.with_conditions(crd["status"], [terminating], self._now())

        # A CRD that shadows a built-in resource has no instances: those objects are not its own.
        if all(resource.qualified_name != name for resource in built_ins().values()):
            progress = reporting(True, "InstanceDeletionInProgress", "CustomResource deletion is in progress")
            crd = await self._write(crd, progress)
            self._cache.unobserve(name, self._instance_changed)
            await self._delete_instances(name, crd)
            if name in self._cache.collections():
                self._cache.observe(name, self._instance_changed)
                return
        remaining = [each for each in finalizers_of(crd) if each != status.CLEANUP_FINALIZER]
        await self._write(crd, reporting(False, "InstanceDeletionCompleted", "removed all instances"), remaining)

    async def _delete_instances(self, name: str, crd: Obj) -> None:
        """As they are stored, so that neither admission nor a conversion webhook can stand in the way."""
        spec, plural = crd["spec"], name.partition(".")[0]
        resource = Resource[Any](
            spec["group"], storage_version(crd), plural, spec["names"]["kind"], spec["scope"] == "Namespaced"
        )
        strategy = Strategy(resource)

        async def delete(obj: Obj) -> None:
            request = Request("delete", resource.group, resource.version, plural, *key_of(obj))
            with contextlib.suppress(NotFound):
                await deletes.delete_object(self._call(strategy, request), {}, admit=False)

        await self._store.barrier()
        while remaining := [obj for obj in self._cache.list(name) if not is_terminating(obj)]:
            for start in range(0, len(remaining), DELETIONS_PER_TURN):
                batch = map(delete, remaining[start : start + DELETIONS_PER_TURN])
                for failure in filter(None, await self._scope.gather(batch, f"CRD {name}")):
                    raise failure
                await asyncio.sleep(0)

    def _instance_changed(self, change: Change) -> None:
        if change.type == "ADDED" or change.collection not in self._cache.collections():
            self._enqueue(change.collection)

    async def _register(self, group: str) -> None:
        """Keep one local APIService for each version that the group serves."""
        client, existing = self._loopback, API_SERVICES.qualified_name
        wanted = {name for crd in self._groups[group].values() for name in _api_services(crd)}
        for name in sorted(wanted):
            if self._cache.get(existing, "", name) is None:
                version = name.partition(".")[0]
                spec = {"group": group, "version": version, "groupPriorityMinimum": 1000, "versionPriority": 100}
                with contextlib.suppress(AlreadyExists):
                    metadata = {"name": name, "labels": {AUTOMANAGED: "true"}}
                    await client.create(API_SERVICES, {"metadata": metadata, "spec": spec})
        for name in sorted(name for name in self._withdrawn - wanted if name.partition(".")[2] == group):
            if (service := self._cache.get(existing, "", name)) and is_for_crds(service):
                with contextlib.suppress(NotFound):
                    await client.delete(API_SERVICES, "", name)
            self._withdrawn.discard(name)


def _api_services(crd: Obj) -> list[str]:
    return [f"{version['name']}.{crd['spec']['group']}" for version in crd["spec"]["versions"] if version["served"]]
