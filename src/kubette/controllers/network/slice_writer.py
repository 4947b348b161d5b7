"""Turns the endpoints that a Service should have into writes of EndpointSlices.

Endpoints with one address type and one set of ports can share a slice. An endpoint stays in the slice that it is in,
and new ones fill slices that change anyway, so that most changes cost one write. Slices have generated names, so a
stale cache would make them twice: until the cache shows the last write, the slices are listed live.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubette.api.client import Client
from kubette.api.errors import ApiError
from kubette.api.objects import (
    Key,
    Obj,
    annotations_of,
    controller_of,
    controller_reference,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    revision_of,
    with_metadata,
)
from kubette.api.resources import ENDPOINT_SLICES
from kubette.api.types import Endpoint, EndpointSlice
from kubette.controllers.base import Controller
from kubette.controllers.edits import delete_same
from kubette.controllers.network.backends import TRIGGER_ANNOTATION

SERVICE_LABEL, MANAGED_BY = "kubernetes.io/service-name", "endpointslice.kubernetes.io/managed-by"
SliceType = tuple[str, frozenset[frozenset[tuple[str, Any]]]]  # an address type and ports


def slice_type_of(address_type: str, ports: Sequence[Obj] | None) -> SliceType:
    return address_type, frozenset(frozenset(port.items()) for port in ports or ())


def _identity(endpoint: Endpoint) -> tuple[str, str]:
    return "".join(endpoint["addresses"][:1]), endpoint.get("targetRef", {}).get("name", "")


@dataclass
class DesiredSlices:
    """The slices that one Service should have. A type with no endpoints still gets one slice."""

    metadata: Obj
    limit: int
    ports: dict[SliceType, Sequence[Obj]] = field(default_factory=dict)
    endpoints: dict[SliceType, dict[tuple[str, str], Endpoint]] = field(default_factory=dict)

    def add(self, address_type: str, ports: Sequence[Obj], endpoint: Endpoint | None) -> None:
        ports = [{"name": "", **port} for port in ports]
        if (slice_type := slice_type_of(address_type, ports)) not in self.ports:
            self.ports[slice_type], self.endpoints[slice_type] = ports, {}
        if endpoint:
            self.endpoints[slice_type][_identity(endpoint)] = endpoint


def pack(desired: DesiredSlices, existing: Sequence[EndpointSlice]) -> tuple[list[Obj], list[EndpointSlice]]:
    """The slices to write (those without a name are new), and those to delete."""
    by_type: dict[SliceType, list[EndpointSlice]] = {}
    deletes = []
    for old in sorted((each for each in existing if not is_terminating(each)), key=name_of):
        if controller_of(old) == desired.metadata["ownerReferences"][0]:
            by_type.setdefault(slice_type_of(old["addressType"], old.get("ports")), []).append(old)
        else:
            deletes.append(old)
    filled: list[tuple[SliceType, EndpointSlice | None, list[Endpoint]]] = []
    spare = []
    for slice_type, endpoints in desired.endpoints.items():
        olds = by_type.pop(slice_type, [])
        contents = _distribute(dict(endpoints), olds, desired.limit)
        for index, content in enumerate(contents):
            old_slice = olds[index] if index < len(olds) else None
            if content or (index == 0 and not endpoints):
                filled.append((slice_type, old_slice, content))
            elif old_slice:
                spare.append(old_slice)
    spare += [old for olds in by_type.values() for old in olds]
    writes = []
    for slice_type, base, content in filled:
        # Rewriting a slice that would be deleted leaves no moment without one.
        if base is None and (base := next((each for each in spare if each["addressType"] == slice_type[0]), None)):
            spare.remove(base)
        if base is None or _differs(base, desired, slice_type, content):
            writes.append(_written(base, desired, slice_type, content))
    return writes, deletes + spare


def _distribute(
    unplaced: dict[tuple[str, str], Endpoint], olds: Sequence[EndpointSlice], limit: int
) -> list[list[Endpoint]]:
    """The content of each old slice, and then of new ones. An endpoint stays in the slice that it is in."""
    contents = [
        [unplaced.pop(each) for each in map(_identity, old.get("endpoints") or ()) if each in unplaced] for old in olds
    ]
    rest = list(unplaced.values())
    for old, content in zip(olds, contents, strict=True):
        if content != (old.get("endpoints") or []) or not content:
            room = max(limit - len(content), 0)
            content += rest[:room]
            del rest[:room]
    whole = len(rest) - len(rest) % limit
    fitting = [content for content in contents if len(content) + len(rest) - whole <= limit]
    if fitting:
        max(fitting, key=len).extend(rest[whole:])
        del rest[whole:]
    return [*contents, *(rest[start : start + limit] for start in range(0, len(rest), limit))] or [[]]


def _differs(old: EndpointSlice, desired: DesiredSlices, slice_type: SliceType, content: Sequence[Endpoint]) -> bool:
    annotations = desired.metadata["annotations"].items()
    return (
        (old.get("endpoints") or []) != content
        or slice_type_of(slice_type[0], old.get("ports")) != slice_type
        or labels_of(old) != desired.metadata["labels"]
        or any(annotations_of(old).get(name) != value for name, value in annotations if name != TRIGGER_ANNOTATION)
    )


def _written(
    old: EndpointSlice | None, desired: DesiredSlices, slice_type: SliceType, content: Sequence[Endpoint]
) -> Obj:
    fields = {"addressType": slice_type[0], "ports": desired.ports[slice_type] or None, "endpoints": content or None}
    if old is None:
        return {
            "apiVersion": ENDPOINT_SLICES.api_version,
            "kind": "EndpointSlice",
            "metadata": desired.metadata,
            **fields,
        }
    annotations = {name: value for name, value in annotations_of(old).items() if name != TRIGGER_ANNOTATION}
    annotations |= desired.metadata["annotations"]
    return with_metadata({**old, **fields}, labels=desired.metadata["labels"], annotations=annotations)


def _by_manager(endpoint_slice: EndpointSlice) -> tuple[tuple[str, str, str]]:
    labels = labels_of(endpoint_slice)
    return ((labels.get(MANAGED_BY, ""), namespace_of(endpoint_slice), labels.get(SERVICE_LABEL, "")),)


class SliceWriter:
    """The slices that one controller manages. A change to one reconciles its Service."""

    def __init__(self, controller: Controller, manager: str) -> None:
        self._client: Client = controller.client
        self._queue, self._manager = controller.queue, manager
        self._seen = 0
        self._awaited: dict[Key, float] = {}  # the revision of the last write; infinite if its outcome is unknown
        self._last_write: dict[Key, int] = {}  # its watch event needs no reconcile
        self._slices = controller.watch(ENDPOINT_SLICES, self._changed).index(_by_manager)

    def metadata(self, owner: Obj, labels: Mapping[str, str], annotations: Obj) -> dict[str, Any]:
        return {
            "generateName": f"{name_of(owner)}-",
            "namespace": namespace_of(owner),
            "labels": {**labels, SERVICE_LABEL: name_of(owner), MANAGED_BY: self._manager},
            "annotations": annotations,
            "ownerReferences": [controller_reference(owner)],
        }

    def _changed(self, old: EndpointSlice | None, new: EndpointSlice | None) -> None:
        for endpoint_slice in filter(None, (old, new)):
            self._seen = max(self._seen, revision_of(endpoint_slice))
            manager, namespace, service = _by_manager(endpoint_slice)[0]
            own_write = new and self._last_write.get((namespace, service)) == revision_of(new)
            if manager == self._manager and service and not own_write:
                self._queue.add((namespace, service))

    async def write(self, key: Key, desired: DesiredSlices | None) -> None:
        """None deletes every slice."""
        self._last_write.pop(key, None)
        existing: Sequence[EndpointSlice] = self._slices[self._manager, *key]
        if self._awaited.get(key, 0) > self._seen:
            selector = f"{MANAGED_BY}={self._manager},{SERVICE_LABEL}={key[1]}"
            existing = await self._client.list(ENDPOINT_SLICES, key[0], labels=selector)
            self._awaited[key] = max(map(revision_of, existing), default=0)
        else:
            self._awaited.pop(key, None)
        writes, deletes = (
            pack(desired, existing) if desired else ([], [each for each in existing if not is_terminating(each)])
        )
        for endpoint_slice in writes:
            self._awaited[key] = float("inf")
            try:
                send = self._client.update if name_of(endpoint_slice) else self._client.create
                self._awaited[key] = self._last_write[key] = revision_of(await send(ENDPOINT_SLICES, endpoint_slice))
            except ApiError as error:
                if not error.has_cause("NamespaceTerminating"):
                    raise
        for endpoint_slice in deletes:
            await delete_same(self._client, ENDPOINT_SLICES, endpoint_slice)

    def forget(self, key: Key) -> None:
        self._last_write.pop(key, None)
        self._awaited.pop(key, None)
