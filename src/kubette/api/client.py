"""`Client`: all that a component knows of the cluster, in this process or over HTTP."""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from kubette.api.errors import NotFound
from kubette.api.objects import EMPTY, Obj, key_of, namespace_of
from kubette.api.requests import APPLY_PATCH, MERGE_PATCH, Reply, Request, Watch
from kubette.api.resource import Resource

T = TypeVar("T", bound=Obj)
Options = Mapping[str, str]


class Client(ABC):
    """Objects are shared both ways: never mutate one that was passed in or handed out. Refusals raise `ApiError`."""

    @abstractmethod
    async def send(self, request: Request) -> Reply: ...

    @abstractmethod
    async def open_watch(self, request: Request) -> Watch: ...

    @abstractmethod
    async def discover(self) -> Sequence[Resource[Any]]:
        """Every served resource in every version, a group's preferred version first."""

    @abstractmethod
    def named(self, user_agent: str) -> Client:
        """The same connection under another name, which becomes the field manager of its writes."""

    async def call(
        self,
        verb: str,
        resource: Resource[Any],
        namespace: str = "",
        name: str = "",
        subresource: str = "",
        body: Any = None,
        options: Options = EMPTY,
        patch_type: str = "",
    ) -> Any:
        """The body of the reply to any request, such as a create of pods/binding."""
        request = Request(
            verb,
            resource.group,
            resource.version,
            resource.plural,
            namespace,
            name,
            subresource,
            body,
            options,
            patch_type,
        )
        return (await self.send(request)).body

    async def get(self, resource: Resource[T], namespace: str, name: str) -> T:
        obj: T = await self.call("get", resource, namespace, name)
        return obj

    async def find(self, resource: Resource[T], namespace: str, name: str) -> T | None:
        try:
            return await self.get(resource, namespace, name)
        except NotFound:
            return None

    async def list(
        self, resource: Resource[T], namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> builtins.list[T]:
        listing = await self.call("list", resource, namespace, options=selector_options(labels, fields))
        items: builtins.list[T] = listing["items"]
        return items

    async def watch(self, resource: Resource[Any], namespace: str = "", options: Options = EMPTY) -> Watch:
        request = Request("watch", resource.group, resource.version, resource.plural, namespace, options=options)
        return await self.open_watch(request)

    async def create(self, resource: Resource[T], obj: Obj, *, options: Options = EMPTY) -> T:
        created: T = await self.call("create", resource, namespace_of(obj), body=obj, options=options)
        return created

    async def update(self, resource: Resource[T], obj: Obj, *, subresource: str = "") -> T:
        updated: T = await self.call("update", resource, *key_of(obj), subresource, obj)
        return updated

    async def update_status(self, resource: Resource[T], obj: T, status: Obj) -> T:
        """Replace the status of this version of the object; a newer version gives `Conflict`."""
        return await self.update(resource, {**obj, "status": status}, subresource="status")

    async def patch(
        self,
        resource: Resource[T],
        namespace: str,
        name: str,
        patch: Any,
        *,
        patch_type: str = MERGE_PATCH,
        subresource: str = "",
    ) -> T:
        patched: T = await self.call("patch", resource, namespace, name, subresource, patch, patch_type=patch_type)
        return patched

    async def apply(self, resource: Resource[T], obj: Obj, *, manager: str, subresource: str = "") -> T:
        """Server-side apply, taking over any field that another manager owns."""
        options = {"fieldManager": manager, "force": "true"}
        applied: T = await self.call("patch", resource, *key_of(obj), subresource, obj, options, APPLY_PATCH)
        return applied

    async def delete(
        self,
        resource: Resource[Any],
        namespace: str,
        name: str,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
        grace_seconds: int | None = None,
        propagation: str | None = None,
    ) -> Obj:
        """`uid` and `resource_version` are preconditions. Returns the object or a Status, by kind."""
        preconditions = _present(uid=uid, resourceVersion=resource_version) or None
        options = _present(preconditions=preconditions, gracePeriodSeconds=grace_seconds, propagationPolicy=propagation)
        reply: Obj = await self.call("delete", resource, namespace, name, body=options)
        return reply


async def review(client: Client, resource: Resource[Any], spec: Obj) -> Obj:
    """The status with which the server answers a TokenReview or a SubjectAccessReview."""
    asked = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {}, "spec": spec}
    status: Obj = (await client.create(resource, asked)).get("status", EMPTY)
    return status


def selector_options(labels: str = "", fields: str = "") -> dict[str, str]:
    return _present(labelSelector=labels or None, fieldSelector=fields or None)


def _present(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
