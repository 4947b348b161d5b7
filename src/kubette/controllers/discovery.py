"""Which resources the cluster serves now. Discovery runs again when a CRD or an APIService changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kubette.api.client import Client
from kubette.api.objects import Obj, dig, has_condition, name_of
from kubette.api.resource import Resource, split_api_version
from kubette.api.resources import API_SERVICES, CUSTOM_RESOURCE_DEFINITIONS, EVENTS_EVENTS
from kubette.api.types import APIService, CustomResourceDefinition
from kubette.client.informer import Informers
from kubette.client.workqueue import Retry, WorkQueue
from kubette.tasks import Scope

GroupKind = tuple[str, str]


def group_kind(reference: Obj) -> GroupKind:
    """Of an object, or of a reference to one."""
    return split_api_version(reference["apiVersion"])[0], reference["kind"]


async def stored_resources(client: Client) -> dict[str, Resource[Any]]:
    """The preferred version of each resource whose objects can be listed and deleted, by qualified name."""
    found: dict[str, Resource[Any]] = {}
    for resource in await client.discover():
        if "list" in resource.verbs and "delete" in resource.verbs:
            found.setdefault(resource.qualified_name, resource)
    found.pop(EVENTS_EVENTS.qualified_name, None)  # another view of the core group's Events
    return found


class Discovery:
    """Shared by all controllers, and idle until one subscribes. It stops the informers of resources that go."""

    def __init__(self, client: Client, scope: Scope, informers: Informers) -> None:
        self.by_name: dict[str, Resource[Any]] = {}
        self.by_kind: dict[GroupKind, Resource[Any]] = {}
        self._client, self._informers = client, informers
        self._listeners: list[Callable[[], None]] = []
        self._unconfirmed: dict[str, None] = {}  # CRDs that changed, until discovery agrees with them
        self._queue: WorkQueue[str] = WorkQueue(scope, "discovery", self._discover)

    def subscribe(self, listener: Callable[[], None]) -> None:
        """The listener is called after each discovery."""
        if not self._listeners:
            self._informers[CUSTOM_RESOURCE_DEFINITIONS].subscribe(self._definition_changed)
            self._informers[API_SERVICES].subscribe(self._api_service_changed)
            self._queue.start()
        self._listeners.append(listener)
        self._queue.add("")

    def _definition_changed(self, old: CustomResourceDefinition | None, new: CustomResourceDefinition | None) -> None:
        if definition := new or old:
            self._unconfirmed[name_of(definition)] = None
            self._queue.add("")

    def _api_service_changed(self, old: APIService | None, new: APIService | None) -> None:
        if dig(new or old, "spec", "service"):
            self._queue.add("")

    async def _discover(self, _: str) -> None:
        found = await stored_resources(self._client)
        for name, resource in self.by_name.items():
            if found.get(name) != resource:
                self._informers.drop(resource)
        self.by_name = found
        self.by_kind = {(resource.group, resource.kind): resource for resource in found.values()}
        for listener in self._listeners:
            listener()
        self._unconfirmed = {name: None for name in self._unconfirmed if not self._agrees_with_definition(name)}
        if self._unconfirmed:
            raise Retry(f"discovery is behind on {', '.join(self._unconfirmed)}")

    def _agrees_with_definition(self, name: str) -> bool:
        definition, resource = self._informers[CUSTOM_RESOURCE_DEFINITIONS].get("", name), self.by_name.get(name)
        if definition is None:
            return resource is None
        versions = [version["name"] for version in definition["spec"]["versions"] if version.get("served")]
        if resource is None:
            return not (versions and has_condition(definition, "Established"))
        return resource.version in versions
