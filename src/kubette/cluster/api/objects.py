"""`Client`: a user's way to objects. Plain dicts are copied in and out, and kinds go by kubectl's names."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Literal, overload

from kubette.api import client as api
from kubette.api.errors import InputError
from kubette.api.objects import deep_copy, namespace_of, with_metadata
from kubette.api.requests import JSON_PATCH, MERGE_PATCH
from kubette.api.resource import Resource
from kubette.cluster.api.bridge import LoopBridge
from kubette.cluster.api.lookup import resource_named, resource_of
from kubette.cluster.api.manifests import Source, apply_documents, copied, documents_of
from kubette.tasks import Scope

Object = dict[str, Any]
Labels = str | Mapping[str, str]


class Client:
    """Reads and writes objects as plain dicts. A refused request raises `kubette.ApiError` or a subclass."""

    def __init__(self, bridge: LoopBridge, client: api.Client, scope: Scope, manager: str) -> None:
        self._bridge, self._client, self._scope, self._manager = bridge, client, scope, manager

    @overload
    async def apply(self, source: Mapping[str, Any], *, namespace: str = "default") -> Object: ...  # type: ignore[overload-overlap]
    @overload
    async def apply(
        self, source: Source | Iterable[Source], *, namespace: str = "default"
    ) -> builtins.list[Object]: ...

    async def apply(self, source: Source | Iterable[Source], *, namespace: str = "default") -> Any:
        """Server-side apply of a dict, YAML text, a file, a folder, or a list of those.

        One object as a dict gives one dict back, and anything else a list.
        """
        documents = documents_of(source)
        work = apply_documents(self._client, documents, rest=self._rest, namespace=namespace, manager=self._manager)
        applied = deep_copy(await self._bridge.run(work))
        return applied[0] if isinstance(source, Mapping) and not str(source["kind"]).endswith("List") else applied

    async def create(self, obj: Mapping[str, Any], *, namespace: str = "default") -> Object:
        """Create the object, and return it as stored. Raises `AlreadyExists` if the name is taken."""
        return await self._write("create", obj, namespace, "")

    async def update(self, obj: Mapping[str, Any], *, subresource: str = "") -> Object:
        """Replace the object. Raises `Conflict` if its resourceVersion is not the latest."""
        return await self._write("update", obj, "default", subresource)

    async def get(self, kind: str, name: str, *, namespace: str = "default") -> Object:
        """The object, as a dict. Raises `NotFound`."""
        found: Object = await self._call("get", kind, namespace, name)
        return found

    async def list(
        self, kind: str, *, namespace: str | None = "default", labels: Labels = "", fields: str = ""
    ) -> builtins.list[Object]:
        """The objects of a kind, in every namespace if `namespace` is None."""
        listing = await self._call("list", kind, namespace, options=selector_options(labels, fields))
        items: builtins.list[Object] = listing["items"]
        return items

    async def patch(
        self,
        kind: str,
        name: str,
        patch: Mapping[str, Any] | builtins.list[Any],
        *,
        namespace: str = "default",
        subresource: str = "",
    ) -> Object:
        """Patch the object: a dict is a merge patch, and a list is a JSON Patch."""
        patch_type = MERGE_PATCH if isinstance(patch, Mapping) else JSON_PATCH
        patched: Object = await self._call(
            "patch", kind, namespace, name, subresource=subresource, body=copied(patch), patch_type=patch_type
        )
        return patched

    async def delete(
        self,
        kind: str,
        name: str,
        *,
        namespace: str = "default",
        cascade: Literal["background", "foreground", "orphan"] = "background",
        grace_seconds: int | None = None,
    ) -> None:
        """Delete the object. This returns once that is accepted, which may be before the object has gone."""
        body = {"propagationPolicy": cascade.title(), "gracePeriodSeconds": grace_seconds}
        await self._call("delete", kind, namespace, name, body=body)

    async def watch(
        self, kind: str, *, namespace: str | None = "default", labels: Labels = "", fields: str = ""
    ) -> AsyncIterator[tuple[str, Object]]:
        """("ADDED", "MODIFIED" or "DELETED", object), starting with what exists. Like any watch, it may end."""
        resource = await self._bridge.run(self._resource(kind))
        opening = self._client.watch(resource, scope_of(resource, namespace), selector_options(labels, fields))
        watch = await self._bridge.run(opening)
        try:
            while events := await self._bridge.run(watch.next_events()):
                for event in events:
                    yield event.type, deep_copy(dict(event.object))
        finally:
            if not self._bridge.loop.is_closed():
                self._bridge.call(watch.close)

    async def _rest(self) -> None:
        """Runs after a Namespace or CRD is applied."""

    async def _resource(self, kind: str) -> Resource[Any]:
        return resource_named(await self._client.discover(), kind)

    async def _call(self, verb: str, kind: str, namespace: str | None, name: str = "", **details: Any) -> Any:
        async def call() -> Any:
            resource = await self._resource(kind)
            return await self._client.call(verb, resource, scope_of(resource, namespace), name, **details)

        return deep_copy(await self._bridge.run(call()))

    async def _write(self, verb: str, given: Mapping[str, Any], namespace: str, subresource: str) -> Object:
        if not isinstance(given, Mapping):
            raise InputError(f"expected a dict, not {type(given).__name__}")
        obj = documents_of(given)[0].value

        async def write() -> Any:
            resource = resource_of(await self._client.discover(), obj)
            placed = with_metadata(obj, namespace=scope_of(resource, namespace_of(obj) or namespace) or None)
            if verb == "create":
                return await self._client.create(resource, placed)
            return await self._client.update(resource, placed, subresource=subresource)

        written: Object = deep_copy(await self._bridge.run(write()))
        return written


def scope_of(resource: Resource[Any], namespace: str | None) -> str:
    return namespace or "" if resource.namespaced else ""


def selector_options(labels: Labels, fields: str) -> dict[str, str]:
    text = labels if isinstance(labels, str) else ",".join(f"{key}={value}" for key, value in labels.items())
    return api.selector_options(text, fields)
