"""Who owns whom, across every served resource, as far as the caches know."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from kubette.api.objects import EMPTY, Obj, namespace_of, uid_of
from kubette.api.resource import Resource
from kubette.api.resources import EVENTS
from kubette.api.types import OwnerReference
from kubette.client.informer import Handler, Informer
from kubette.controllers.base import Context
from kubette.controllers.discovery import group_kind

FOREGROUND, ORPHAN = "foregroundDeletion", "orphan"
SYNC_SECONDS = 30  # how long a resource that cannot be listed holds up foreground deletion


def owners_of(obj: Obj) -> Sequence[OwnerReference]:
    owners: Sequence[OwnerReference] = obj["metadata"].get("ownerReferences", ())
    return owners


def is_waiting(obj: Obj, finalizer: str) -> bool:
    """Whether the object is being deleted, and this finalizer holds it."""
    metadata = obj["metadata"]
    return "deletionTimestamp" in metadata and finalizer in metadata.get("finalizers", ())


def blocks(dependent: Obj, owner: Obj) -> bool:
    return any(each["uid"] == uid_of(owner) and each.get("blockOwnerDeletion") for each in owners_of(dependent))


class Graph:
    """Holds one dictionary entry for each owner reference, and nothing for other objects."""

    def __init__(self, context: Context, on_change: Handler[Any], on_resources: Callable[[list[Obj]], None]) -> None:
        """`on_resources` is called after each discovery, with the last known objects of the resources that went."""
        self.discovery = context.discovery
        self.informers: dict[str, Informer[Any]] = {}
        self._context, self._on_change, self._on_resources = context, on_change, on_resources
        self._dependents: dict[str, dict[str, Obj]] = {}
        self._sync_deadlines: dict[str, float] = {}
        self.discovery.subscribe(self._follow_discovery)

    def resource_of(self, reference: Obj) -> Resource[Any] | None:
        return self.discovery.by_kind.get(group_kind(reference))

    def cached_owner(self, reference: Obj, namespace: str) -> Obj | None:
        """`namespace` is the dependent's."""
        if (resource := self.resource_of(reference)) and (informer := self.informers.get(resource.qualified_name)):
            owner: Obj | None = informer.get(namespace if resource.namespaced else "", reference["name"])
            if owner and uid_of(owner) == reference["uid"]:
                return owner
        return None

    def dependents(self, owner: Obj) -> list[Obj]:
        namespace, found = namespace_of(owner), self._dependents.get(uid_of(owner), EMPTY)
        return [each for each in found.values() if not namespace or namespace_of(each) == namespace]

    def is_blocked(self, owner: Obj) -> bool:
        namespace, found = namespace_of(owner), self._dependents.get(uid_of(owner), EMPTY)
        return any(blocks(each, owner) and namespace in ("", namespace_of(each)) for each in found.values())

    def seconds_to_wait(self) -> float:
        """Above zero while a new cache may still bring dependents."""
        deadlines = self._sync_deadlines.items()
        self._sync_deadlines = {name: when for name, when in deadlines if not self.informers[name].has_synced}
        return max(self._sync_deadlines.values(), default=0) - self._context.scope.now()

    def _follow_discovery(self) -> None:
        discovery = self.discovery.by_name
        withdrawn: list[Obj] = []
        for name, informer in list(self.informers.items()):
            if discovery.get(name) != informer.resource:
                del self.informers[name]
                self._sync_deadlines.pop(name, None)
                withdrawn += informer.list()
        for obj in withdrawn:
            self._unlink(obj, ())
        deadline = self._context.scope.now() + SYNC_SECONDS
        for name, resource in discovery.items():
            if name not in self.informers and "watch" in resource.verbs and resource != EVENTS:
                self.informers[name] = informer = self._context.informers[resource]
                self._sync_deadlines[name] = deadline
                informer.subscribe(self._changed)
        self._on_resources(withdrawn)

    def _changed(self, old: Obj | None, new: Obj | None) -> None:
        owners = owners_of(new) if new else ()
        if old and owners_of(old) is not owners:
            self._unlink(old, owners)
        if new:
            for owner in owners:
                self._dependents.setdefault(owner["uid"], {})[new["metadata"]["uid"]] = new
        self._on_change(old, new)

    def _unlink(self, obj: Obj, kept: Sequence[OwnerReference]) -> None:
        for owner in owners_of(obj):
            if owner not in kept and (dependents := self._dependents.get(owner["uid"])):
                dependents.pop(uid_of(obj), None)
                if not dependents:
                    del self._dependents[owner["uid"]]
