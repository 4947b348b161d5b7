"""Orphan deletion: strips an owner from its dependents, and then lets it go."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from kubette.api.client import Client
from kubette.api.errors import ApiError
from kubette.api.objects import Obj, key_of, namespace_of, uid_of
from kubette.api.resource import Resource
from kubette.api.resources import EVENTS
from kubette.client.workqueue import WorkQueue
from kubette.controllers.discovery import stored_resources
from kubette.controllers.edits import for_each, patch_seen, remove_finalizer
from kubette.controllers.garbage.graph import ORPHAN, Graph, is_waiting, owners_of
from kubette.tasks import Scope


async def drop_owners(client: Client, resource: Resource[Any], obj: Obj, uids: Container[str]) -> None:
    kept = [owner for owner in owners_of(obj) if owner["uid"] not in uids]
    await patch_seen(client, resource, obj, {"metadata": {"ownerReferences": kept or None}})


class Orphaning:
    """Lists dependents live, once for all owners in a namespace, since one that a cache missed would be deleted."""

    def __init__(self, client: Client, scope: Scope, graph: Graph) -> None:
        self._client, self._scope, self._graph = client, scope, graph
        self._owners: dict[str, dict[str, Obj]] = {}
        self.queue: WorkQueue[str] = WorkQueue(scope, "orphaning", self._orphan_in)

    def changed(self, obj: Obj, *, gone: bool) -> None:
        namespace = namespace_of(obj)
        if not gone and is_waiting(obj, ORPHAN):
            self._owners.setdefault(namespace, {})[uid_of(obj)] = obj
            self.queue.add(namespace)
        elif (owners := self._owners.get(namespace)) and owners.pop(uid_of(obj), None) and not owners:
            del self._owners[namespace]

    async def _orphan_in(self, namespace: str) -> None:
        if not (owners := dict(self._owners.get(namespace, {}))):
            return
        found: dict[str, list[tuple[Resource[Any], Obj]]] = {uid: [] for uid in owners}
        for resource in (await stored_resources(self._client)).values():
            if resource != EVENTS and (resource.namespaced or not namespace):
                for obj in await self._objects(resource, namespace):
                    for uid in (owner["uid"] for owner in owners_of(obj) if owner["uid"] in owners):
                        found[uid].append((resource, obj))

        async def release(uid: str) -> None:
            await for_each(self._scope, found[uid], lambda each: drop_owners(self._client, *each, (uid,)))
            if resource := self._graph.resource_of(owners[uid]):
                owner = await self._client.get(resource, *key_of(owners[uid]))
                if uid_of(owner) == uid:
                    await remove_finalizer(self._client, resource, owner, ORPHAN)

        await for_each(self._scope, list(owners), release)

    async def _objects(self, resource: Resource[Any], namespace: str) -> list[Any]:
        try:
            return await self._client.list(resource, namespace)
        except ApiError:
            # A broken extension must not hold up every deletion, so its cached objects are used.
            if resource.schema_name:
                raise
            informer = self._graph.informers.get(resource.qualified_name)
            return informer.list(namespace or None) if informer else []
